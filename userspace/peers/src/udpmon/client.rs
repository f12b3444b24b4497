//! The client's commands to a responder.

use wirepace_core::findings::Error;
use wirepace_core::time::{SECOND, Stamp};
use wirepace_core::{Failure, Result};
use wirepace_engine::coordinator::Undisturbed;
use wirepace_engine::now;

use super::blocks::{
    FIRST_BIN_AT, INPUT_ERRORS_AT, LOSS_BINS, LOSS_HISTOGRAM, OUT_OF_BUFFER_AT, OVERFLOW_BIN_AT, SNAPSHOTS_AT,
    TEXT_BYTES, parse_input_errors, sum_of_counters,
};
use super::message::{COMMAND_BYTES, LEAST_ECHO_BYTES, Message, VERSION, code};
use crate::bytes::field;
use crate::peer::{Answer, Echo, Peer, TRIES};

/// Small enough for any IPv6 path.
const SLICE_BYTES: usize = 1200;

#[derive(Default)]
pub struct Client;

impl Echo for Client {
    const FAR_END: &str = "UDPmon responder";
    const LEAST_BYTES: u32 = LEAST_ECHO_BYTES as u32;
    const LEAST_GAP_NS: i64 = 0;
    const WRONG_SIZE_HINT: &str = "`wirepace serve` sends more than it got only to a host that is named with --allow";

    fn write_request(&self, packet: &mut [u8], sequence: u32, reply_bytes: u32, _sent: Stamp) {
        Message { frame: sequence.into(), reply_bytes: reply_bytes as i32, ..Message::of(code::ECHO) }.write(packet);
    }

    fn parse_reply(&self, packet: &[u8]) -> Option<Answer> {
        let reply = Message::parse(packet).filter(|reply| reply.code == code::ECHO_REPLY)?;
        Some(Answer { sequence: reply.frame.try_into().ok()?, held_ns: None, reflected: None })
    }
}

/// What the far host dropped during a test.
#[derive(Clone, Copy, Default)]
pub(super) struct FarDrops {
    /// By the responder's socket.
    pub own: u64,
    /// By all of its host's UDP sockets.
    pub udp: u64,
    /// Few responders tell.
    pub nic: Option<u64>,
}

impl Peer<Client> {
    /// Sends `command` until `accept` takes a reply. Returns that, and whether the command was repeated.
    fn ask<T>(&mut self, command: Message, accept: impl Fn(&[u8]) -> Option<T>) -> Result<(T, bool)> {
        // Replies don't say what they answer, so none may be left over.
        self.receive(now(), &Undisturbed, |_, _, _| None::<()>)?;
        for tries in 0..TRIES {
            self.send(&command.to_command())?;
            if let Some(reply) = self.receive(now() + SECOND, &Undisturbed, |_, packet, _| accept(packet))? {
                return Ok((reply, tries > 0));
            }
        }
        Err(self.silence())
    }

    pub(super) fn begin_test(&mut self) -> Result<()> {
        let reset = Message { bin_width: 1, ..Message::of(code::RESET) };
        let verdict =
            |packet: &[u8]| Message::parse(packet).filter(|reply| [code::OK, code::IN_USE].contains(&reply.code));
        let (mut reply, was_repeated) = self.ask(reset, verdict)?;
        // UDPmon's responder says "in use" to the address that holds its lock, as ours does if a reply was lost.
        if reply.code == code::IN_USE && was_repeated {
            self.end_test();
            (reply, _) = self.ask(reset, verdict)?;
        }
        let far_end = self.far_end();
        if reply.version != VERSION {
            return Err(Failure::of(Error::UdpmonVersion {
                far_end,
                theirs: reply.version.into(),
                ours: VERSION.into(),
            }));
        }
        if reply.code == code::IN_USE {
            return Err(Failure::of(Error::PeerBusy { far_end }));
        }
        Ok(())
    }

    pub(super) fn end_test(&mut self) {
        // If this fails, the responder's lock times out.
        let _ =
            self.ask(Message::of(code::END), |packet| field(packet, 0).filter(|code| *code == code::OK.to_le_bytes()));
    }

    pub(super) fn counters(&mut self) -> Result<Message> {
        // UDPmon's responder leaves the code random.
        let counters = |packet: &[u8]| {
            Message::parse(packet)
                .filter(|reply| packet.len() == COMMAND_BYTES && ![code::OK, code::IN_USE].contains(&reply.code))
        };
        self.ask(Message::of(code::GET_COUNTERS), counters).map(|(counters, _)| counters)
    }

    /// Only its length tells one slice from another, so callers never ask for the same length twice running.
    fn slice(&mut self, command: Message, start: usize, bytes: usize) -> Option<Vec<u8>> {
        let command = Message { index: start as i32, reply_bytes: bytes as i32, ..command };
        self.ask(command, |packet| (packet.len() == bytes).then(|| packet.to_vec())).ok().map(|(slice, _)| slice)
    }

    /// How many times frame numbers jumped.
    pub(super) fn jumps(&mut self) -> Option<u64> {
        let command = Message { low_limit: LOSS_HISTOGRAM, ..Message::of(code::GET_HISTOGRAM) };
        // UDPmon's responder picks the histogram only when asked for its start.
        let front = self.slice(command, 0, FIRST_BIN_AT + 8 * (LOSS_BINS as usize + 1))?;
        let overflow = self.slice(command, OVERFLOW_BIN_AT, 8)?;
        sum_of_counters(&front[FIRST_BIN_AT..])?.checked_add(sum_of_counters(&overflow)?)
    }

    pub(super) fn far_drops(&mut self, largest_payload: usize) -> Option<FarDrops> {
        let command = Message::of(code::GET_HOST_COUNTERS);
        let has_text = self.slice(command, 0, 16)?.iter().any(|byte| *byte != 0);
        if !has_text {
            return sum_of_counters(&self.slice(command, INPUT_ERRORS_AT, 8)?)
                .map(|own| FarDrops { own, ..FarDrops::default() });
        }
        let file_at = if self.address.is_ipv6() { 2 * TEXT_BYTES } else { TEXT_BYTES };
        let mut lengths = (0..16).map(|less| SLICE_BYTES.min(largest_payload) - less).cycle();
        let [before, after] = SNAPSHOTS_AT.map(|snapshot_at| {
            let mut text = Vec::new();
            while text.len() < TEXT_BYTES && !text.contains(&0) {
                text.extend(self.slice(command, snapshot_at + file_at + text.len(), lengths.next()?)?);
            }
            parse_input_errors(&text)
        });
        let nic = self.slice(Message::of(code::GET_NIC_COUNTERS), OUT_OF_BUFFER_AT, 8)?;
        Some(FarDrops { own: 0, udp: after?.checked_sub(before?)?, nic: sum_of_counters(&nic) })
    }
}
