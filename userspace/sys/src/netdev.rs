//! What a driver advertises of XDP, from the `netdev` family of generic netlink (Linux 6.3).

use netlink_packet_core::{
    DecodeError, DefaultNla, Emitable, NlasIterator, ParseableParametrized, parse_u32, parse_u64,
};
use netlink_packet_generic::ctrl::nlas::GenlCtrlAttrs;
use netlink_packet_generic::ctrl::{GenlCtrl, GenlCtrlCmd};
use netlink_packet_generic::{GenlFamily, GenlHeader, GenlMessage};
use netlink_sys::protocols::NETLINK_GENERIC;

use crate::netlink::exchange;

// From `linux/netdev.h`.
const CMD_DEV_GET: u8 = 1;
const A_DEV_IFINDEX: u16 = 1;
const A_DEV_XDP_FEATURES: u16 = 3;
const A_DEV_XDP_ZC_MAX_SEGS: u16 = 4;
const A_DEV_XDP_RX_METADATA_FEATURES: u16 = 5;
const A_DEV_XSK_FEATURES: u16 = 6;
const XSK_FLAGS_TX_TIMESTAMP: u64 = 1;
const XDP_ACT_REDIRECT: u64 = 2;
const XDP_ACT_XSK_ZEROCOPY: u64 = 8;
const XDP_ACT_RX_SG: u64 = 32;
const XDP_RX_METADATA_TIMESTAMP: u64 = 1;

#[derive(Clone, Copy, Debug)]
pub struct XdpFeatures {
    pub redirect: bool,
    pub multi_buffer: bool,
    pub zero_copy: bool,
    pub zero_copy_segments: u64,
    pub timestamps: bool,
    /// A zero-copy socket can ask when a frame left.
    pub transmit_timestamps: bool,
}

/// The request for one device, and its answer. Older kernels leave out the later attributes.
#[derive(Debug, Default)]
struct Device {
    index: u32,
    xdp_features: Option<u64>,
    zc_max_segs: Option<u32>,
    rx_metadata_features: Option<u64>,
    xsk_features: Option<u64>,
}

impl Device {
    fn index_attribute(&self) -> DefaultNla {
        DefaultNla::new(A_DEV_IFINDEX, self.index.to_ne_bytes().into())
    }
}

impl GenlFamily for Device {
    fn family_name() -> &'static str {
        "netdev"
    }

    fn command(&self) -> u8 {
        CMD_DEV_GET
    }

    fn version(&self) -> u8 {
        1
    }
}

impl Emitable for Device {
    fn buffer_len(&self) -> usize {
        self.index_attribute().buffer_len()
    }

    fn emit(&self, buffer: &mut [u8]) {
        self.index_attribute().emit(buffer);
    }
}

impl ParseableParametrized<[u8], GenlHeader> for Device {
    fn parse_with_param(attributes: &[u8], _: GenlHeader) -> Result<Self, DecodeError> {
        let mut device = Self::default();
        for attribute in NlasIterator::new(attributes) {
            let attribute = attribute?;
            let value = attribute.value();
            match attribute.kind() {
                A_DEV_IFINDEX => device.index = parse_u32(value)?,
                A_DEV_XDP_FEATURES => device.xdp_features = Some(parse_u64(value)?),
                A_DEV_XDP_ZC_MAX_SEGS => device.zc_max_segs = Some(parse_u32(value)?),
                A_DEV_XDP_RX_METADATA_FEATURES => device.rx_metadata_features = Some(parse_u64(value)?),
                A_DEV_XSK_FEATURES => device.xsk_features = Some(parse_u64(value)?),
                _ => {}
            }
        }
        Ok(device)
    }
}

/// The kernel numbers a family when it is registered.
pub(crate) fn family_named(name: &str) -> Option<u16> {
    let nlas = vec![GenlCtrlAttrs::FamilyName(name.into())];
    let request = GenlMessage::from_payload(GenlCtrl { cmd: GenlCtrlCmd::GetFamily, nlas });
    let family = exchange(NETLINK_GENERIC, request, 0).ok()?.pop()?.payload;
    family.nlas.into_iter().find_map(|attribute| match attribute {
        GenlCtrlAttrs::FamilyId(id) => Some(id),
        _ => None,
    })
}

pub fn xdp_features(interface: u32) -> Option<XdpFeatures> {
    let mut request = GenlMessage::from_payload(Device { index: interface, ..Device::default() });
    request.set_resolved_family_id(family_named(Device::family_name())?);
    let device = exchange(NETLINK_GENERIC, request, 0).ok()?.pop()?.payload;
    let features = device.xdp_features?;
    Some(XdpFeatures {
        redirect: features & XDP_ACT_REDIRECT != 0,
        zero_copy: features & XDP_ACT_XSK_ZEROCOPY != 0,
        multi_buffer: features & XDP_ACT_RX_SG != 0,
        zero_copy_segments: device.zc_max_segs.map_or(0, u64::from),
        timestamps: device.rx_metadata_features.is_some_and(|metadata| metadata & XDP_RX_METADATA_TIMESTAMP != 0),
        transmit_timestamps: device.xsk_features.is_some_and(|xsk| xsk & XSK_FLAGS_TX_TIMESTAMP != 0),
    })
}
