//! What goes over the control connection: states, and JSON behind its length.

use std::io::{self, ErrorKind};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wirepace_datapath::now;

use super::datagram::Counter;
use crate::control::{Control, PATIENCE_NS};

/// 36 characters and a zero.
pub type Cookie = [u8; 37];

/// Of what a client sends.
pub const LARGEST_JSON_BYTES: usize = 256 << 10;
/// A server's results can hold its report, which has a line for each second of each stream.
pub const LARGEST_RESULTS_BYTES: usize = 64 << 20;

pub mod state {
    pub const TEST_START: u8 = 1;
    pub const TEST_RUNNING: u8 = 2;
    pub const TEST_END: u8 = 4;
    pub const PARAM_EXCHANGE: u8 = 9;
    pub const CREATE_STREAMS: u8 = 10;
    pub const SERVER_TERMINATE: u8 = 11;
    pub const CLIENT_TERMINATE: u8 = 12;
    pub const EXCHANGE_RESULTS: u8 = 13;
    pub const DISPLAY_RESULTS: u8 = 14;
    pub const DONE: u8 = 16;
    /// Two numbers follow: one of [`super::refusal`]'s kind, and an `errno`.
    pub const SERVER_ERROR: u8 = 0xfe;
    pub const BUSY: u8 = 0xff;
}

/// The numbers for which an iperf3 client has fitting words.
pub mod refusal {
    pub const DURATION: u32 = 5;
    pub const STREAMS: u32 = 6;
    pub const BLOCK_SIZE: u32 = 7;
    pub const WINDOW: u32 = 8;
    pub const UNIMPLEMENTED: u32 = 13;
    pub const RATE: u32 = 27;
    pub const AUTHENTICATION: u32 = 142;

    pub fn words(number: u32) -> String {
        match number {
            DURATION => "it is too long".into(),
            STREAMS => "it has too many streams".into(),
            BLOCK_SIZE => "its packets are too large or too small".into(),
            WINDOW => "its window is too large".into(),
            UNIMPLEMENTED => "it needs something that the server lacks".into(),
            RATE => "its rate is over the server's limit".into(),
            AUTHENTICATION => "the server wants a user name and password, which Wirepace can't give".into(),
            _ => format!("iperf3's error {number}, which its log explains"),
        }
    }
}

fn is_usual<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// iperf3 takes a flag as set if its key is there at all, so what is unset is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Parameters {
    #[serde(skip_serializing_if = "is_usual")]
    pub tcp: bool,
    #[serde(skip_serializing_if = "is_usual")]
    pub udp: bool,
    /// Seconds at the start that don't count, beside `time`.
    pub omit: u32,
    /// In seconds. 0 is until the client ends it.
    pub time: u32,
    /// Streams in each direction.
    pub parallel: u32,
    #[serde(skip_serializing_if = "is_usual")]
    pub reverse: bool,
    /// The client's sending streams come first.
    #[serde(skip_serializing_if = "is_usual")]
    pub bidirectional: bool,
    /// The bytes of a datagram, or of a write.
    pub len: u32,
    /// Each stream's payload, in bit/s. 0 is no limit.
    #[serde(skip_serializing_if = "is_usual")]
    pub bandwidth: u64,
    /// The same, kept by the kernel.
    #[serde(skip_serializing_if = "is_usual")]
    pub fqrate: u64,
    #[serde(skip_serializing_if = "is_usual")]
    pub burst: u32,
    #[serde(skip_serializing_if = "is_usual")]
    pub pacing_timer: u32,
    #[serde(skip_serializing_if = "is_usual")]
    pub window: u32,
    #[serde(skip_serializing_if = "is_usual")]
    pub nodelay: bool,
    #[serde(rename = "TOS", skip_serializing_if = "is_usual")]
    pub traffic_class: u8,
    #[serde(skip_serializing_if = "is_usual")]
    pub flowlabel: u32,
    #[serde(skip_serializing_if = "is_usual")]
    pub congestion: Option<String>,
    #[serde(skip_serializing_if = "is_usual")]
    pub udp_counters_64bit: u8,
    #[serde(skip_serializing_if = "is_usual")]
    pub dont_fragment: u8,
    /// Asks for what the server printed, with its results.
    #[serde(skip_serializing_if = "is_usual")]
    pub get_server_output: u8,
}

impl Parameters {
    pub fn counter(&self) -> Counter {
        if self.udp_counters_64bit == 0 { Counter::Bits32 } else { Counter::Bits64 }
    }

    pub fn streams(&self) -> usize {
        self.parallel as usize * (1 + usize::from(self.bidirectional))
    }

    pub fn server_sends(&self, stream: usize) -> bool {
        if self.bidirectional { stream >= self.parallel as usize } else { self.reverse }
    }
}

/// One end's totals for a stream. iperf3 writes large counts as floating-point numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamTotals {
    pub id: u32,
    pub bytes: f64,
    /// Negative if unknown.
    pub retransmits: f64,
    /// In seconds, as are the times.
    pub jitter: f64,
    /// A receiver's lost datagrams, of those up to `packets`.
    pub errors: f64,
    /// The highest count that was sent, or seen.
    pub packets: f64,
    /// The parts of those two that `--omit` leaves out. If they are missing, newer clients leave all loss out.
    #[serde(default)]
    pub omitted_errors: f64,
    #[serde(default)]
    pub omitted_packets: f64,
    #[serde(default)]
    pub start_time: f64,
    #[serde(default)]
    pub end_time: f64,
}

impl StreamTotals {
    /// iperf3 numbers its streams 1, 3, 4 and so on.
    pub fn of_stream(index: usize) -> Self {
        Self { id: if index == 0 { 1 } else { index as u32 + 2 }, retransmits: -1.0, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    /// In percent of one core.
    pub cpu_util_total: f64,
    pub cpu_util_user: f64,
    pub cpu_util_system: f64,
    /// 1 or 0, or -1 from an end that only receives. Some versions write -1 as 2^64 - 1, here and in `retransmits`.
    pub sender_has_retransmits: f64,
    #[serde(default, skip_serializing_if = "is_usual")]
    pub congestion_used: Option<String>,
    pub streams: Vec<StreamTotals>,
    /// What the server printed, in whichever form it was started with.
    #[serde(default, skip_serializing)]
    pub server_output_text: Option<String>,
    #[serde(default, skip_serializing)]
    pub server_output_json: Option<Value>,
}

impl Results {
    /// How many datagrams of all streams came late or twice. Only the server's own report has that.
    pub fn out_of_order(&self) -> Option<u64> {
        if let Some(streams) = self.server_output_json.as_ref().and_then(|json| json["end"]["streams"].as_array()) {
            let of_stream = |stream: &Value| stream["udp"]["out_of_order"].as_u64();
            return streams.iter().try_fold(0, |sum: u64, stream| Some(sum.saturating_add(of_stream(stream)?)));
        }
        // The summary has a line that ends in `receiver`, and mentions this count only if it isn't 0.
        let text =
            self.server_output_text.as_ref().filter(|text| text.lines().any(|line| line.ends_with("receiver")))?;
        let mut counts = text.lines().filter_map(|line| line.strip_suffix(" datagrams received out-of-order"));
        counts.try_fold(0, |sum: u64, start| Some(sum.saturating_add(start.rsplit(' ').next()?.parse().ok()?)))
    }

    pub fn stream(&self, index: usize) -> Option<&StreamTotals> {
        self.streams.iter().find(|stream| stream.id == StreamTotals::of_stream(index).id)
    }
}

impl Control {
    pub(super) fn write_json(&self, value: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(value)?;
        self.write(&[&(json.len() as u32).to_be_bytes()[..], &json].concat())
    }

    pub(super) fn read_json<T: DeserializeOwned>(&self, most_bytes: usize) -> io::Result<T> {
        let length = u32::from_be_bytes(self.message(&|| false)?) as usize;
        if length > most_bytes {
            return Err(io::Error::new(ErrorKind::InvalidData, "its message is too long"));
        }
        let mut json = vec![0; length];
        self.read(&mut json, now() + PATIENCE_NS, &|| false)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Without these keys, iperf3 3.22 shows a stream that lost 7 datagrams as having lost none.
    #[test]
    fn totals_say_that_no_loss_was_omitted() {
        let json = serde_json::to_value(StreamTotals { errors: 7.0, ..StreamTotals::of_stream(0) }).unwrap();
        assert_eq!([&json["omitted_errors"], &json["omitted_packets"]], [0.0, 0.0]);
    }
}
