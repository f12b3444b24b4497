//! One netlink request and its answers.

use std::convert::Infallible;
use std::io;

use netlink_packet_core::{
    NLA_HEADER_SIZE, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NetlinkSerializable, NlasIterator,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;

/// By rtnetlink.
pub(crate) fn request(message: RouteNetlinkMessage, flags: u16) -> io::Result<Vec<RouteNetlinkMessage>> {
    exchange(NETLINK_ROUTE, message, flags)
}

/// A request that asks for an acknowledgement.
pub(crate) fn serialise(message: impl NetlinkSerializable, flags: u16) -> Vec<u8> {
    let mut request = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(message));
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);
    bytes
}

pub(crate) fn exchange<M>(protocol: isize, message: M, flags: u16) -> io::Result<Vec<M>>
where
    M: NetlinkSerializable + NetlinkDeserializable,
{
    let socket = Socket::new(protocol)?;
    socket.send(&serialise(message, flags), 0)?;

    let mut answers = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let answer = NetlinkMessage::<M>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((answer.header.length as usize).next_multiple_of(4).max(4)..).unwrap_or_default();
            match answer.payload {
                NetlinkPayload::InnerMessage(message) => answers.push(message),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => return Ok(answers),
                _ => {}
            }
        }
    }
}

/// A message whose attributes the netlink crates don't parse.
struct Unparsed {
    message_type: u16,
    payload: Vec<u8>,
}

impl NetlinkSerializable for Unparsed {
    fn message_type(&self) -> u16 {
        self.message_type
    }

    fn buffer_len(&self) -> usize {
        self.payload.len()
    }

    fn serialize(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.payload);
    }
}

impl NetlinkDeserializable for Unparsed {
    type Error = Infallible;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        Ok(Self { message_type: header.message_type, payload: payload.into() })
    }
}

/// The payloads of a dump's answers. Each starts with a header like the request's, and has attributes after that.
pub(crate) fn dump(protocol: isize, message_type: u16, header: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    ask(protocol, message_type, header, NLM_F_DUMP)
}

/// The same for any request.
pub(crate) fn ask(protocol: isize, message_type: u16, payload: &[u8], flags: u16) -> io::Result<Vec<Vec<u8>>> {
    let answers = exchange(protocol, Unparsed { message_type, payload: payload.into() }, flags)?;
    Ok(answers.into_iter().map(|answer| answer.payload).collect())
}

/// A run of attributes, or the value of one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// Each attribute's type and value.
    pub fn iter(self) -> impl Iterator<Item = (u16, Self)> {
        NlasIterator::new(self.0).map_while(Result::ok).map(|attribute| {
            let (kind, length) = (attribute.kind(), usize::from(attribute.length()));
            (kind, Self(&attribute.into_inner()[NLA_HEADER_SIZE..length]))
        })
    }

    /// The value of the attribute of this type, which is empty if there is none.
    pub fn get(self, wanted: u16) -> Self {
        self.iter().find(|(kind, _)| *kind == wanted).map_or_else(Self::default, |(_, value)| value)
    }

    pub fn skip(self, bytes: usize) -> Self {
        Self(self.0.get(bytes..).unwrap_or_default())
    }

    pub fn text(self) -> &'a str {
        str::from_utf8(self.0).unwrap_or_default().trim_end_matches('\0')
    }

    pub fn u32(self) -> Option<u32> {
        self.0.first_chunk().copied().map(u32::from_ne_bytes)
    }

    pub fn u64(self) -> Option<u64> {
        self.0.first_chunk().copied().map(u64::from_ne_bytes)
    }

    pub fn big_endian_i32(self) -> Option<i32> {
        self.0.first_chunk().copied().map(i32::from_be_bytes)
    }
}
