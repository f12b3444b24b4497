//! Network interfaces: what they are, and the few changes that the lab and `--loop` make to them.

pub mod settings;

use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::address::AddressHeaderFlags;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, InfoVlan, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType, LinkMessage, LinkXdp,
    VlanProtocol,
};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage};

use crate::namespace::Namespace;
use crate::netlink::request;
use crate::route::family;

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    /// `None` unless it is Ethernet.
    pub mac: Option<[u8; 6]>,
    pub up: bool,
    pub carrier: bool,
    pub carrier_changes: u32,
    /// `veth`, `vlan`, `bond` and so on; `None` for hardware.
    pub kind: Option<String>,
    /// The 802.1Q tag, and the port that carries it if that is in this namespace.
    pub vlan: Option<(u16, Option<u32>)>,
    /// The bond or bridge that it is a member of.
    pub controller: Option<u32>,
    /// As allocated; fewer may be in use.
    pub receive_queues: u32,
    pub xdp_program: Option<u32>,
    pub counters: LinkCounters,
    pub fcs_errors: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LinkCounters {
    pub received: u64,
    pub sent: u64,
    /// By the device, for want of buffers.
    pub receive_missed: u64,
    pub receive_dropped: u64,
    pub send_dropped: u64,
}

impl Link {
    pub fn by_index(index: u32) -> io::Result<Self> {
        Self::get(addressed(index, Vec::new()))
    }

    pub fn by_name(name: &str) -> io::Result<Self> {
        if name.is_empty() || name.len() >= libc::IFNAMSIZ {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        Self::get(addressed(0, vec![LinkAttribute::IfName(name.into())]))
    }

    pub fn all() -> io::Result<Vec<Self>> {
        Ok(request(Message::GetLink(LinkMessage::default()), NLM_F_DUMP)?.into_iter().filter_map(Self::read).collect())
    }

    fn get(message: LinkMessage) -> io::Result<Self> {
        let found = request(Message::GetLink(message), 0)?.into_iter().find_map(Self::read);
        found.ok_or_else(|| io::Error::from_raw_os_error(libc::ENODEV))
    }

    fn read(message: Message) -> Option<Self> {
        let Message::NewLink(LinkMessage { header, attributes, .. }) = message else { return None };
        let mut link = Self {
            index: header.index,
            up: header.flags.contains(LinkFlags::Up),
            carrier: header.flags.contains(LinkFlags::LowerUp),
            ..Self::default()
        };
        let (mut parent, mut parent_is_here, mut tag) = (None, true, None);
        for attribute in attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Address(mac) if header.link_layer_type == LinkLayerType::Ether => {
                    link.mac = mac.try_into().ok();
                }
                LinkAttribute::CarrierChanges(changes) => link.carrier_changes = changes,
                LinkAttribute::Controller(index) => link.controller = Some(index),
                LinkAttribute::Link(index) => parent = Some(index),
                LinkAttribute::LinkNetNsId(_) => parent_is_here = false,
                LinkAttribute::NumRxQueues(queues) => link.receive_queues = queues,
                LinkAttribute::Xdp(xdp) => link.xdp_program = xdp.iter().find_map(program_id),
                LinkAttribute::Stats64(stats) => {
                    link.fcs_errors = stats.rx_crc_errors;
                    link.counters = LinkCounters {
                        received: stats.rx_packets,
                        sent: stats.tx_packets,
                        // Some drivers put one register in several of these.
                        receive_missed: stats.rx_missed_errors.max(stats.rx_fifo_errors).max(stats.rx_over_errors),
                        receive_dropped: stats.rx_dropped,
                        send_dropped: stats.tx_dropped,
                    };
                }
                LinkAttribute::LinkInfo(infos) => {
                    for info in infos {
                        match info {
                            LinkInfo::Kind(kind) => link.kind = Some(kind.to_string()),
                            LinkInfo::Data(InfoData::Vlan(vlan)) => tag = vlan_tag(&vlan),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        link.vlan = tag.map(|tag| (tag, parent.filter(|_| parent_is_here)));
        Some(link)
    }

    pub fn addresses(&self) -> io::Result<Vec<IpAddr>> {
        let address = |message| match message {
            Message::NewAddress(message) if message.header.index == self.index => {
                message.attributes.into_iter().find_map(|attribute| match attribute {
                    AddressAttribute::Address(address) => Some(address),
                    _ => None,
                })
            }
            _ => None,
        };
        Ok(request(Message::GetAddress(AddressMessage::default()), NLM_F_DUMP)?
            .into_iter()
            .filter_map(address)
            .collect())
    }

    /// Its link-local IPv6 addresses, but for the one that the kernel makes from its Ethernet address (RFC 4291).
    pub(crate) fn chosen_link_local_addresses(&self) -> io::Result<Vec<IpAddr>> {
        let made = self
            .mac
            .map(|[a, b, c, d, e, f]| Ipv6Addr::from([0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f]));
        let is_chosen =
            |address: &IpAddr| matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local() && Some(*v6) != made);
        Ok(self.addresses()?.into_iter().filter(is_chosen).collect())
    }

    /// Packets dropped by the root queueing discipline, modulo 2^32.
    pub fn qdisc_drops(&self) -> io::Result<u32> {
        self.drops_of_qdisc(TcHandle::ROOT)
    }

    /// Packets dropped by tc's ingress filters, and by the egress filters of `clsact`, modulo 2^32.
    pub fn filter_drops(&self) -> io::Result<u32> {
        self.drops_of_qdisc(TcHandle::INGRESS)
    }

    fn drops_of_qdisc(&self, parent: TcHandle) -> io::Result<u32> {
        let drops = |message| match message {
            Message::NewQueueDiscipline(TcMessage { header, attributes, .. })
                if header.index as u32 == self.index && header.parent == parent =>
            {
                attributes.into_iter().find_map(|attribute| match attribute {
                    TcAttribute::Stats(stats) => Some(stats.drops),
                    _ => None,
                })
            }
            _ => None,
        };
        let qdiscs = request(Message::GetQueueDiscipline(TcMessage::default()), NLM_F_DUMP)?;
        Ok(qdiscs.into_iter().find_map(drops).unwrap_or(0))
    }

    pub fn set_up(&self) -> io::Result<()> {
        request(Message::SetLink(brought_up(addressed(self.index, Vec::new()))), 0).map(drop)
    }

    /// It arrives down, with new sysctls, and without its addresses, routes, neighbours and qdiscs.
    pub fn move_to(&self, namespace: &Namespace) -> io::Result<()> {
        request(Message::SetLink(addressed(self.index, vec![inside(namespace)])), 0).map(drop)
    }

    pub fn add_address(&self, address: IpAddr, prefix_length: u8) -> io::Result<()> {
        request(Message::NewAddress(self.address(address, prefix_length)), NLM_F_CREATE | NLM_F_EXCL).map(drop)
    }

    pub fn remove_address(&self, address: IpAddr, prefix_length: u8) -> io::Result<()> {
        request(Message::DelAddress(self.address(address, prefix_length)), 0).map(drop)
    }

    pub(crate) fn address(&self, address: IpAddr, prefix_length: u8) -> AddressMessage {
        let mut message = AddressMessage::default();
        (message.header.family, message.header.prefix_len) = (family(address), prefix_length);
        message.header.index = self.index;
        // An IPv6 address would otherwise be unusable for its first seconds.
        message.header.flags = AddressHeaderFlags::Nodad;
        message.attributes = vec![AddressAttribute::Local(address), AddressAttribute::Address(address)];
        message
    }
}

/// Makes a veth pair with one queue each way, and each end in its own namespace.
pub fn add_veth_pair(ends: [(&str, &Namespace); 2], mtu: u32) -> io::Result<()> {
    add_veth_pair_with_queues(ends, mtu, 1)
}

/// A packet arrives on the queue with the number of the one that it was sent on.
pub fn add_veth_pair_with_queues(ends: [(&str, &Namespace); 2], mtu: u32, queues: u32) -> io::Result<()> {
    let [mut one, other] = ends.map(|(name, namespace)| {
        let sizes = [LinkAttribute::Mtu(mtu), LinkAttribute::NumRxQueues(queues), LinkAttribute::NumTxQueues(queues)];
        addressed(0, [LinkAttribute::IfName(name.into()), inside(namespace)].into_iter().chain(sizes).collect())
    });
    let peer = LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(other)));
    one.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), peer]));
    request(Message::NewLink(one), NLM_F_CREATE | NLM_F_EXCL).map(drop)
}

pub(crate) fn addressed(index: u32, attributes: Vec<LinkAttribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    (message.header.index, message.attributes) = (index, attributes);
    message
}

pub(crate) fn brought_up(mut message: LinkMessage) -> LinkMessage {
    message.header.flags = LinkFlags::Up;
    message.header.change_mask = LinkFlags::Up;
    message
}

pub(crate) fn inside(namespace: &Namespace) -> LinkAttribute {
    LinkAttribute::NetNsFd(namespace.as_fd().as_raw_fd())
}

fn program_id(xdp: &LinkXdp) -> Option<u32> {
    match xdp {
        LinkXdp::ProgId(id) | LinkXdp::DrvProgId(id) | LinkXdp::SkbProgId(id) => Some(*id),
        _ => None,
    }
}

fn vlan_tag(vlan: &[InfoVlan]) -> Option<u16> {
    let id = vlan.iter().find_map(|info| if let InfoVlan::Id(id) = info { Some(*id) } else { None });
    id.filter(|_| !vlan.contains(&InfoVlan::Protocol(VlanProtocol::Ieee8021Ad)))
}
