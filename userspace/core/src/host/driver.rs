//! What the drivers' source says, and no feature flag shows. Read in Linux 6.12 and 7.3.
//!

use super::kernel_version::KernelVersion;

/// The offloads that `generic_xdp_install` switches off, and detaching leaves off.
pub const COALESCING_OFFLOADS: [&str; 2] = ["rx-lro", "rx-gro-hw"];
/// The releases with `xsk_pool_get_tailroom`. Before it, `skb_shared_info` overwrites a chained zero-copy buffer's end.
pub const TAILROOM_FIXES: &[KernelVersion] = &[KernelVersion(6, 12, 83), KernelVersion(7, 2, 12)];

/// Whether attaching or detaching a native program may take the link down. An unknown driver is taken to.
pub fn native_attach_resets(driver: &str) -> bool {
    !["veth", "virtio_net", "sfc", "tun"].contains(&driver)
}

/// The largest MTU for native XDP without multi-buffer. With pages of over 4 KiB, Intel's buffers are smaller, and the
/// others' grow with the page.
pub fn single_buffer_mtu(driver: &str, has_large_pages: bool) -> Option<u32> {
    match driver {
        "ixgbe" if has_large_pages => Some(2026), // ixgbe_max_xdp_frame_size
        "igb" if has_large_pages => Some(2022),   // igb_rx_bufsz
        _ if has_large_pages => None,
        "ixgbe" => Some(3050),      // ixgbe_xdp_setup
        "igb" => Some(3046),        // igb_xdp_setup
        "ena" => Some(3498),        // ena_xdp_allowed
        "virtio_net" => Some(3506), // virtnet_xdp_set
        "sfc" => Some(3530),        // efx_xdp_max_mtu
        _ => None,
    }
}

/// Whether the driver refuses native XDP while this offload is on: `ixgbe_xdp_setup`, `mlx5e_xdp_allowed`.
pub fn refuses_native_with(driver: &str, offload: &str) -> bool {
    matches!((driver, offload), ("ixgbe", "rx-lro") | ("mlx5_core", "rx-lro" | "rx-gro-hw"))
}

/// The most possible CPUs with which the driver attaches natively: `ixgbe_xdp_setup`.
pub fn most_cpus(driver: &str) -> Option<u32> {
    (driver == "ixgbe").then_some(128)
}

/// For kernels before 6.3, which advertise nothing.
pub fn lacked_zero_copy(driver: &str) -> bool {
    ["bnxt_en", "sfc", "ena", "igb", "virtio_net"].contains(&driver)
}

/// The releases that mend `XDP_PASS` of a chained zero-copy frame, for the drivers that had it wrong:
/// `ice_construct_skb_zc` and `i40e_construct_skb_zc` copy from the `struct page`, and store an address as a page.
pub fn chained_pass_fixes(driver: &str) -> Option<&'static [KernelVersion]> {
    match driver {
        "ice" => Some(&[KernelVersion(7, 3, 7)]),
        "i40e" => Some(&[KernelVersion(6, 12, 120), KernelVersion(7, 3, 7)]),
        _ => None,
    }
}

/// Whether it is safe to ask the driver for transmit timestamps. The kernel's interface has been stable since 6.11.
/// Before 6.12.113 and 7.3, mlx5 follows a null pointer if it closes a queue while a timestamp is outstanding.
pub fn may_ask_for_transmit_stamps(driver: &str, kernel: KernelVersion) -> bool {
    let is_mended = driver != "mlx5_core" || kernel.has_fix(&[KernelVersion(6, 12, 113), KernelVersion(7, 3, 0)]);
    is_mended && kernel >= KernelVersion(6, 11, 0)
}

/// Whether a wake-up reaches another queue's vector. With more XDP rings than vectors, `ixgbe_alloc_q_vectors` puts
/// ring k on vector k - 1, and `ixgbe_xsk_wakeup` wakes the ring's.
pub fn wakes_wrong_vector(driver: &str, possible_cpus: u32, online_cpus: u32) -> bool {
    driver == "ixgbe" && possible_cpus.min(64) > online_cpus.min(63)
}

/// Whether an XDP program may bring queues with it, which `virtnet_xdp_set` adds one of for each CPU where there is room.
/// A zero-copy socket is released after they have gone, so `virtnet_xsk_pool_disable` refuses, and keeps freed buffers.
/// The queues in use don't come into this, since they rise while a program is attached.
pub fn adds_queues_for_xdp(driver: &str, most_queue_pairs: u32, possible_cpus: u32) -> bool {
    driver == "virtio_net" && most_queue_pairs > possible_cpus
}

/// Whether a zero-copy wake-up only raises an interrupt, which moderation holds back: `ixgbe_xsk_wakeup`,
/// `igc_xsk_wakeup`.
pub fn sends_by_interrupt(driver: &str) -> bool {
    ["ixgbe", "igc"].contains(&driver)
}

/// Whether the driver's Toeplitz hash is symmetric without its saying so: `mlx5e_tir_builder_build_rss`, before 6.15.
pub fn hashes_symmetrically(driver: &str, kernel: Option<KernelVersion>) -> bool {
    driver == "mlx5_core" && kernel.is_some_and(|kernel| kernel < KernelVersion(6, 15, 0))
}

/// The queue that an interrupt serves, from its name: `ice-eth2-TxRx-3`, `eth2-rx-3`, `mlx5_comp3@pci:0000:3b:00.0`.
pub fn queue_of_interrupt(name: &str) -> Option<u32> {
    let name = name.trim().split('@').next()?;
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_queue = ["-", "_comp", "-input.", "-output."].iter().any(|ending| stem.ends_with(ending));
    name[stem.len()..].parse().ok().filter(|_| is_queue)
}
