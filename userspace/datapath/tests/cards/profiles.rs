//! What seven cards' drivers and two virtual functions' do, from their source in Linux 6.12 and 7.3. None of it was measured on a card.

use wirepace_core::host::port_plan::PortFacts;
use wirepace_core::host::{KernelVersion, XdpAbilities};
use wirepace_core::time::{MICROSECOND, SECOND};

#[derive(Clone, Copy)]
pub struct Profile {
    pub driver: &'static str,
    pub multi_buffer: bool,
    /// `xdp_zc_max_segs`, or 0 without zero-copy.
    pub zero_copy_segments: u32,
    pub rx_ring: usize,
    pub tx_ring: usize,
    /// The driver refills once so many receive descriptors are unused.
    pub refill_from: usize,
    /// How often sent frames are completed.
    pub completion_ns: i64,
    /// It completes nothing until the newest frame has left.
    pub completes_all_or_nothing: bool,
    /// It takes frames by itself while any are in flight, and is not woken then.
    pub clears_need_wakeup: bool,
    /// Where `ethtool -S` counts packets that found no buffer.
    pub no_buffer_counter: Option<&'static str>,
    /// Whether the link's `rx_missed_errors`, and its `rx_dropped`, count those too.
    pub link_counts: (bool, bool),
    /// Where it counts a failed refill, if the socket doesn't.
    pub refill_counter: Option<&'static str>,
    /// Where it counts `XDP_DROP`, if the link's `rx_dropped` has those too.
    pub xdp_drop_counter: Option<&'static str>,
    /// How old the counters of `ethtool -S`, and the link's, can be.
    pub lag_ns: (i64, i64),
    pub offloads: &'static [&'static str],
    /// It drops the carrier while it takes a zero-copy socket's buffers from a queue.
    pub release_drops_carrier: bool,
}

pub const IXGBE: Profile = Profile {
    driver: "ixgbe",
    multi_buffer: false,   // ixgbe_probe
    zero_copy_segments: 1, // ixgbe_probe
    rx_ring: 512,          // IXGBE_DEFAULT_RXD
    tx_ring: 512,
    refill_from: 16,                 // ixgbe_clean_rx_irq_zc
    completion_ns: 50 * MICROSECOND, // adaptive (ixgbe_sw_init), so this is a choice
    completes_all_or_nothing: false, // ixgbe_clean_xdp_tx_irq
    clears_need_wakeup: false,
    no_buffer_counter: Some("rx_missed_errors"), // ixgbe_update_stats, with pause frames on
    link_counts: (true, false),                  // ixgbe_get_stats64
    refill_counter: None,
    xdp_drop_counter: None,
    lag_ns: (0, 2 * SECOND), // ixgbe_get_ethtool_stats, ixgbe_service_timer
    offloads: &[],
    release_drops_carrier: false, // ixgbe_xsk_pool_disable
};

pub const I40E: Profile = Profile {
    driver: "i40e",
    multi_buffer: true,    // i40e_config_netdev
    zero_copy_segments: 8, // i40e_config_netdev
    refill_from: 32,       // i40e_clean_rx_irq_zc
    lag_ns: (0, SECOND),   // i40e_get_ethtool_stats, i40e_watchdog_subtask
    // As ixgbe's, by I40E_DEFAULT_NUM_DESCRIPTORS, I40E_ITR_TX_DEF and i40e_update_vsi_stats.
    ..IXGBE
};

pub const ICE: Profile = Profile {
    driver: "ice",
    rx_ring: 2048,                         // ICE_DFLT_NUM_RX_DESC
    tx_ring: 256,                          // ICE_DFLT_NUM_TX_DESC
    refill_from: 513,                      // ice_clean_rx_irq_zc
    completes_all_or_nothing: true,        // ice_clean_xdp_irq_zc
    no_buffer_counter: Some("rx_dropped"), // ice_update_eth_stats
    link_counts: (false, true),            // ice_update_vsi_stats, ice_get_stats64
    release_drops_carrier: true,           // ice_qp_dis
    // As i40e's, by ice_set_ops, ICE_DFLT_TX_ITR and ice_watchdog_subtask.
    ..I40E
};

pub const MLX5: Profile = Profile {
    driver: "mlx5_core",
    multi_buffer: true, // mlx5e_set_xdp_feature
    rx_ring: 1024,      // MLX5E_PARAMS_DEFAULT_LOG_RQ_SIZE
    tx_ring: 1024,
    refill_from: 64,                               // mlx5e_xsk_alloc_rx_mpwqe
    completion_ns: 16 * MICROSECOND,               // MLX5E_PARAMS_DEFAULT_TX_CQ_MODERATION_USEC
    clears_need_wakeup: true,                      // mlx5e_napi_xsk_post
    no_buffer_counter: Some("rx_out_of_buffer"),   // mlx5e_get_stats
    refill_counter: Some("rx_xsk_buff_alloc_err"), // mlx5e_xsk_alloc_rx_mpwqe
    lag_ns: (0, 0),                                // mlx5e_ethtool_get_ethtool_stats
    ..IXGBE
};

/// Before `mlx5e_get_stats` moved `rx_out_of_buffer` to the missed packets.
pub const OLDER_MLX5: Profile = Profile { link_counts: (false, true), ..MLX5 };

pub const BNXT: Profile = Profile {
    driver: "bnxt_en",
    multi_buffer: true,    // bnxt_init_one
    zero_copy_segments: 0, // bnxt_init_one
    rx_ring: 511,          // bnxt_get_ringparam
    tx_ring: 511,
    completion_ns: 28 * MICROSECOND,                   // bnxt_init_dflt_coal
    no_buffer_counter: Some("rx_total_ring_discards"), // bnxt_get_ring_stats
    lag_ns: (6 * SECOND / 5, 6 * SECOND / 5),          // bnxt_sync_ring_stats
    offloads: &["rx-gro-hw"],                          // bnxt_init_one
    ..IXGBE
};

pub const SFC: Profile = Profile {
    driver: "sfc",
    zero_copy_segments: 0, // efx_pci_probe_post_io
    rx_ring: 1024,         // EFX_DEFAULT_DMAQ_SIZE
    tx_ring: 1024,
    completion_ns: 150 * MICROSECOND,                // tx_irq_mod_usec
    no_buffer_counter: Some("port_rx_nodesc_drops"), // efx_ef10_update_stats_common
    link_counts: (false, true),                      // efx_ef10_update_stats_common
    lag_ns: (SECOND, SECOND),                        // efx_mcdi_mac_stats
    ..IXGBE
};

pub const ENA: Profile = Profile {
    driver: "ena",
    zero_copy_segments: 0, // ena_probe
    rx_ring: 1024,         // ENA_DEFAULT_RING_SIZE
    tx_ring: 1024,
    no_buffer_counter: None,                       // ena_get_stats64
    link_counts: (false, true),                    // ena_get_stats64
    xdp_drop_counter: Some("queue_0_rx_xdp_drop"), // ena_get_stats64
    lag_ns: (0, SECOND),                           // ena_keep_alive_wd, whose period is the device's
    ..IXGBE
};

pub const IAVF: Profile = Profile {
    driver: "iavf",
    zero_copy_segments: 0,
    no_buffer_counter: Some("rx_discards"), // iavf_virtchnl_completion
    link_counts: (false, true),             // iavf_virtchnl_completion
    lag_ns: (2 * SECOND, 2 * SECOND),       // iavf_watchdog_task
    ..IXGBE
};

pub const IXGBEVF: Profile = Profile {
    driver: "ixgbevf",
    zero_copy_segments: 0,
    no_buffer_counter: None,     // ixgbevf_update_stats
    link_counts: (false, false), // ixgbevf_get_stats
    ..IXGBE
};

pub const ALL: [Profile; 7] = [IXGBE, I40E, ICE, MLX5, BNXT, SFC, ENA];

impl Profile {
    /// On a host with 16 CPUs, under a kernel with every known fault mended.
    pub fn facts(&self, mtu: u32) -> PortFacts {
        PortFacts {
            name: "eth2".into(),
            driver: self.driver.into(),
            kernel: Some(KernelVersion(7, 3, 8)),
            is_ethernet: true,
            kind: None,
            mtu,
            rx_queues: 16,
            tx_queues: 16,
            most_queue_pairs: Some(64),
            rx_ring: Some(self.rx_ring as u32),
            xdp: Some(XdpAbilities {
                native: true,
                multi_buffer: self.multi_buffer,
                zero_copy: self.zero_copy_segments > 0,
                zero_copy_multi_buffer: self.zero_copy_segments > 1,
                timestamps: false,
            }),
            coalescing_offloads: self.offloads.iter().map(|offload| offload.to_string()).collect(),
            has_gro: true,
            is_moderated: true,
            has_large_pages: false,
            cpus: Some((16, 16)),
        }
    }
}
