//! The commands and structs of `linux/ethtool.h`.

use crate::sockopt::Plain;
use crate::sockopt::kernel_struct::kernel_struct;

pub(super) const SCOALESCE: u32 = 0x0f;
pub(super) const SRINGPARAM: u32 = 0x11;
pub(super) const SCHANNELS: u32 = 0x3d;
pub(super) const GSTRINGS: u32 = 0x1b;
pub(super) const GSTATS: u32 = 0x1d;
pub(super) const STATISTICS_NAMES: u32 = 1;
pub(super) const FEATURE_NAMES: u32 = 4;
pub(super) const NAME_BYTES: usize = 32;
/// Room for 256 features. The kernel has 64.
pub(super) const FEATURE_BLOCKS: usize = 8;

type Name = [u8; NAME_BYTES];

kernel_struct! {
    "linux/ethtool.h":

    struct LinkSettings = ethtool_cmd {
        cmd: u32,
        supported: u32,
        advertising: u32,
        speed: u16,
        duplex: u8,
        port: u8,
        phy_address: u8,
        transceiver: u8,
        autoneg: u8,
        mdio_support: u8,
        maxtxpkt: u32,
        maxrxpkt: u32,
        speed_hi: u16,
        eth_tp_mdix: u8,
        eth_tp_mdix_ctrl: u8,
        lp_advertising: u32,
        reserved: [u32; 2],
    }

    struct DriverInfo = ethtool_drvinfo {
        cmd: u32,
        driver: Name,
        version: Name,
        fw_version: Name,
        bus_info: Name,
        erom_version: Name,
        reserved2: [u8; 12],
        n_priv_flags: u32,
        n_stats: u32,
        testinfo_len: u32,
        eedump_len: u32,
        regdump_len: u32,
    }

    struct Coalesce = ethtool_coalesce {
        cmd: u32,
        rx_coalesce_usecs: u32,
        rx_max_coalesced_frames: u32,
        rx_coalesce_usecs_irq: u32,
        rx_max_coalesced_frames_irq: u32,
        tx_coalesce_usecs: u32,
        tx_max_coalesced_frames: u32,
        tx_coalesce_usecs_irq: u32,
        tx_max_coalesced_frames_irq: u32,
        stats_block_coalesce_usecs: u32,
        use_adaptive_rx_coalesce: u32,
        use_adaptive_tx_coalesce: u32,
        pkt_rate_low: u32,
        rx_coalesce_usecs_low: u32,
        rx_max_coalesced_frames_low: u32,
        tx_coalesce_usecs_low: u32,
        tx_max_coalesced_frames_low: u32,
        pkt_rate_high: u32,
        rx_coalesce_usecs_high: u32,
        rx_max_coalesced_frames_high: u32,
        tx_coalesce_usecs_high: u32,
        tx_max_coalesced_frames_high: u32,
        rate_sample_interval: u32,
    }

    struct Rings = ethtool_ringparam {
        cmd: u32,
        rx_max_pending: u32,
        rx_mini_max_pending: u32,
        rx_jumbo_max_pending: u32,
        tx_max_pending: u32,
        rx_pending: u32,
        rx_mini_pending: u32,
        rx_jumbo_pending: u32,
        tx_pending: u32,
    }

    struct Pause = ethtool_pauseparam {
        cmd: u32,
        autoneg: u32,
        rx_pause: u32,
        tx_pause: u32,
    }

    struct Channels = ethtool_channels {
        cmd: u32,
        max_rx: u32,
        max_tx: u32,
        max_other: u32,
        max_combined: u32,
        rx_count: u32,
        tx_count: u32,
        other_count: u32,
        combined_count: u32,
    }

    struct ReceiveFlows = ethtool_rxnfc {
        cmd: u32,
        flow_type: u32,
        data: u64,
        _rule: [u64; 22],
    }

    struct TimestampInfo = ethtool_ts_info {
        cmd: u32,
        so_timestamping: u32,
        phc_index: i32,
        tx_types: u32,
        tx_reserved: [u32; 3],
        rx_filters: u32,
        rx_reserved: [u32; 3],
    }

    /// The kernel writes one count for each bit of the mask, so there is room for all.
    struct StringSetInfo = ethtool_sset_info {
        cmd: u32,
        reserved: u32,
        sset_mask: u64,
        _counts: [u32; 64],
    }

    /// The state of 32 features.
    struct FeatureStates = ethtool_get_features_block {
        available: u32,
        requested: u32,
        active: u32,
        never_changed: u32,
    }

    struct GetFeatures = ethtool_gfeatures {
        cmd: u32,
        size: u32,
        _blocks: [FeatureStates; FEATURE_BLOCKS],
    }

    /// A change to those of 32 features that are `valid`.
    struct FeatureChanges = ethtool_set_features_block {
        valid: u32,
        requested: u32,
    }

    struct SetFeatures = ethtool_sfeatures {
        cmd: u32,
        size: u32,
        _blocks: [FeatureChanges; FEATURE_BLOCKS],
    }
}

/// A struct that goes with one command.
///
/// # Safety
/// It must be as large as what the kernel reads and writes for that command.
pub(super) unsafe trait Request: Plain {
    /// All zero but for the command.
    fn new() -> Self;
}

macro_rules! requests {
    ($($name:ident = $c_name:ident, $command:ident = $number:literal;)+) => {
        // SAFETY: the test below compares each size with the header's.
        $(unsafe impl Request for $name {
            fn new() -> Self {
                Self { cmd: $number, ..Plain::zeroed() }
            }
        })+

        #[test]
        fn commands_and_sizes_are_the_headers() {
            let conditions = [$(
                format!("{} == {}", stringify!($command), $number),
                format!("sizeof(struct {}) <= {}", stringify!($c_name), size_of::<$name>()),
            )+];
            crate::sockopt::kernel_struct::assert_in_c("linux/ethtool.h", &conditions);
        }
    };
}

requests! {
    LinkSettings = ethtool_cmd, ETHTOOL_GSET = 0x01;
    DriverInfo = ethtool_drvinfo, ETHTOOL_GDRVINFO = 0x03;
    Coalesce = ethtool_coalesce, ETHTOOL_GCOALESCE = 0x0e;
    Rings = ethtool_ringparam, ETHTOOL_GRINGPARAM = 0x10;
    Pause = ethtool_pauseparam, ETHTOOL_GPAUSEPARAM = 0x12;
    ReceiveFlows = ethtool_rxnfc, ETHTOOL_GRXRINGS = 0x2d;
    StringSetInfo = ethtool_sset_info, ETHTOOL_GSSET_INFO = 0x37;
    GetFeatures = ethtool_gfeatures, ETHTOOL_GFEATURES = 0x3a;
    SetFeatures = ethtool_sfeatures, ETHTOOL_SFEATURES = 0x3b;
    Channels = ethtool_channels, ETHTOOL_GCHANNELS = 0x3c;
    TimestampInfo = ethtool_ts_info, ETHTOOL_GET_TS_INFO = 0x41;
}

#[test]
fn the_commands_that_set_are_the_headers() {
    let commands = [("SCOALESCE", SCOALESCE), ("SRINGPARAM", SRINGPARAM), ("SCHANNELS", SCHANNELS)];
    let conditions = commands.map(|(name, number)| format!("ETHTOOL_{name} == {number}"));
    crate::sockopt::kernel_struct::assert_in_c("linux/ethtool.h", &conditions);
}
