//! Turns a test's specification into a Wirepace command. What can't be honoured is refused.

use jiff::{Span, SpanRelativeTo};
use serde_json::{Map, Value};
use wirepace_core::packet::probe::{LARGEST_PAYLOAD, PROBE_BYTES, SERVER_PORT};
use wirepace_core::time::{MILLISECOND, SECOND};
use wirepace_core::trial::{LONGEST_WAIT_NS, MOST_FLOWS};
use wirepace_core::units::LONGEST_DURATION_NS;

/// For starting the server, checking the path, relating the clocks and draining.
const SET_UP_NS: i64 = 12 * SECOND;
const SET_UP_ROUND_TRIPS: i64 = 40;
/// Fits a 1500-byte MTU over either IP version, and a tunnel's header.
const USUAL_UDP_BYTES: u64 = 1400;
const USUAL_UDP_BPS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tcp,
    Udp,
    Latency { bucket_seconds: f64 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub kind: Kind,
    /// The far end, and the address that the specification gives the near one.
    pub host: String,
    pub near: Option<String>,
    pub ip_version: Option<u64>,
    /// The port of a server that is always running. Without one, the second participant starts its own.
    pub standing_port: Option<u16>,
    pub options: Vec<String>,
    pub server_options: Vec<String>,
    sending_ns: i64,
    round_trip_ns: i64,
}

/// ISO 8601, without months or years.
pub fn parse_duration_ns(text: &str) -> Option<i64> {
    let span: Span = text.parse().ok().filter(|_| text.starts_with('P'))?;
    let ns = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_nanos();
    i64::try_from(ns).ok().filter(|ns| (0..=LONGEST_DURATION_NS).contains(ns))
}

/// Takes keys out of a specification, so that those left over are the unsupported ones.
struct Reader {
    spec: Map<String, Value>,
    options: Vec<String>,
    reasons: Vec<String>,
}

impl Reader {
    fn take<T>(&mut self, key: &str, wanted: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        let value = read(&self.spec.remove(key)?);
        if value.is_none() {
            self.reasons.push(format!("'{key}' must be {wanted}"));
        }
        value
    }

    fn whole(&mut self, key: &str, least: u64, most: u64) -> Option<u64> {
        let wanted = format!("a whole number from {least} to {most}");
        self.take(key, &wanted, |value| value.as_u64().filter(|number| (least..=most).contains(number)))
    }

    fn flag(&mut self, key: &str) -> bool {
        self.take(key, "true or false", Value::as_bool).unwrap_or(false)
    }

    fn text(&mut self, key: &str) -> Option<String> {
        self.take(key, "text", |value| value.as_str().filter(|text| !text.is_empty()).map(String::from))
    }

    fn duration_ns(&mut self, key: &str, least_ms: i64) -> Option<i64> {
        let wanted = format!("an ISO 8601 duration from {least_ms} ms to 366 days");
        self.take(key, &wanted, |value| parse_duration_ns(value.as_str()?).filter(|ns| *ns >= least_ms * MILLISECOND))
    }

    fn seconds(&mut self, key: &str, least: f64, most: f64) -> Option<f64> {
        let wanted = format!("from {least} to {most} seconds");
        self.take(key, &wanted, |value| value.as_f64().filter(|seconds| (least..=most).contains(seconds)))
    }

    fn port(&mut self, key: &str) -> u16 {
        self.whole(key, 1, u16::MAX.into()).map_or(SERVER_PORT, |port| port as u16)
    }

    /// Joined by `=`, so that no value is taken for an option.
    fn option(&mut self, name: &str, value: Option<impl std::fmt::Display>) {
        self.options.extend(value.map(|value| format!("--{name}={value}")));
    }

    fn switch(&mut self, name: &str, on: bool) {
        self.options.extend(on.then(|| format!("--{name}")));
    }

    fn throughput(&mut self, task: &mut Task) {
        task.sending_ns = self.duration_ns("duration", 10).unwrap_or(10 * SECOND);
        task.round_trip_ns = self.duration_ns("link-rtt", 0).unwrap_or(0);
        self.option("time", Some(format!("{}ns", task.sending_ns)));
        // pScheduler takes an interval of zero to mean none.
        let interval = self.duration_ns("interval", 0).map(|ns| if ns == 0 { task.sending_ns } else { ns });
        self.option("interval", interval.map(|ns| format!("{ns}ns")));
        let (flows, reverse) = (self.whole("parallel", 1, MOST_FLOWS as u64), self.flag("reverse"));
        self.option("flows", flows);
        self.switch("reverse", reverse);
        let cpu = self.whole("client-cpu-affinity", 0, 1023);
        self.option("cpus", cpu);
        self.take("omit", "zero: Wirepace leaves nothing out", |value| {
            parse_duration_ns(value.as_str()?).filter(|ns| *ns == 0)
        });
        // The test has one participant if the key is there at all.
        if self.take("single-ended", "true or false", Value::as_bool).is_some() {
            task.standing_port = Some(self.port("single-ended-port"));
        } else {
            task.server_options.extend(self.whole("server-cpu-affinity", 0, 1023).map(|cpu| format!("--cpus={cpu}")));
        }
        self.take("loopback", "left out", |_| None::<()>);

        if self.flag("udp") {
            task.kind = Kind::Udp;
            let bytes = self.whole("buffer-length", PROBE_BYTES as u64, LARGEST_PAYLOAD as u64);
            let bytes = bytes.unwrap_or(USUAL_UDP_BYTES);
            // The bandwidth is of payload, as iperf3's is, and --rate in bits would count headers too.
            let bps = self.whole("bandwidth", 100, 10_000_000_000_000).unwrap_or(USUAL_UDP_BPS);
            self.option("size", Some(bytes));
            self.option("rate", Some(format!("{}pps", bps as f64 / (8 * bytes) as f64)));
        } else {
            let (window, congestion) = (self.whole("window-size", 4096, 1 << 29), self.text("congestion"));
            let zero_copy = self.flag("zero-copy");
            self.option("window", window);
            self.option("congestion", congestion);
            self.switch("zero-copy", zero_copy);
        }
    }

    fn latency(&mut self, task: &mut Task) {
        task.kind = Kind::Latency { bucket_seconds: self.seconds("bucket-width", 1e-9, 1.0).unwrap_or(0.001) };
        task.standing_port = Some(self.port("ctrl-port"));
        let count = self.whole("packet-count", 1, 1 << 32).unwrap_or(100);
        let gap_ns = (self.seconds("packet-interval", 1e-6, 3600.0).unwrap_or(0.1) * 1e9).round();
        let padding = self.whole("packet-padding", 0, (LARGEST_PAYLOAD - PROBE_BYTES) as u64).unwrap_or(0);
        let wait = self.whole("packet-timeout", 0, (LONGEST_WAIT_NS / SECOND) as u64).filter(|seconds| *seconds > 0);
        task.sending_ns = (count as f64 * gap_ns + wait.unwrap_or(0) as f64 * 1e9) as i64;
        if task.sending_ns > LONGEST_DURATION_NS {
            self.reasons.push("the test must end within 366 days".into());
        }
        self.option("count", Some(count));
        self.option("spacing", Some(format!("{gap_ns}ns")));
        self.option("size", Some(PROBE_BYTES as u64 + padding));
        self.option("wait", wait.map(|seconds| format!("{seconds}s")));
        self.take("protocol", "'wirepace'", |value| (value == "wirepace").then_some(()));
        // The client opens every connection anyway.
        self.flag("traverse-nat");

        // With `flip`, the destination is the one that runs this.
        let (flip, reverse) = (self.flag("flip"), self.flag("reverse"));
        self.switch("reverse", flip != reverse);
        match task.near.take_if(|_| flip) {
            Some(source) => task.near = Some(std::mem::replace(&mut task.host, source)),
            None if flip => self.reasons.push("'flip' needs a 'source'".into()),
            None => {}
        }
    }
}

impl Task {
    /// As [`Self::parse`], with the reasons as one error.
    pub(super) fn of_test(test: &Value) -> wirepace_core::Result<Self> {
        Self::parse(test).map_err(|reasons| wirepace_core::Failure::input(reasons.join("; ")))
    }

    /// `test` has `type` and `spec`. An error lists every reason why it can't be run.
    pub fn parse(test: &Value) -> Result<Self, Vec<String>> {
        let spec = test["spec"].as_object().cloned().ok_or_else(|| vec!["the test has no specification".into()])?;
        let mut reader = Reader { spec, options: Vec::new(), reasons: Vec::new() };
        let host = reader.text("dest").ok_or_else(|| vec!["the test has no 'dest'".into()])?;
        let ip_version = reader.take("ip-version", "4 or 6", |value| value.as_u64().filter(|n| [4, 6].contains(n)));
        let dscp = reader.take("ip-tos", "a multiple of 4 below 256: the ECN bits can't be set", |value| {
            value.as_u64().filter(|tos| *tos < 256 && tos % 4 == 0).map(|tos| tos / 4)
        });
        reader.option("dscp", dscp);
        let mut task = Self {
            kind: Kind::Tcp,
            host,
            near: reader.text("source"),
            ip_version,
            standing_port: None,
            options: Vec::new(),
            server_options: Vec::new(),
            sending_ns: 0,
            round_trip_ns: 0,
        };
        match test["type"].as_str() {
            Some("throughput") => reader.throughput(&mut task),
            Some("latency") => reader.latency(&mut task),
            _ => return Err(vec!["Wirepace runs only throughput and latency tests".into()]),
        }
        let Reader { spec, options, mut reasons } = reader;
        let for_scheduler = ["schema", "source-node", "dest-node"];
        let unsupported = spec.iter().filter(|(key, value)| **value != false && !for_scheduler.contains(&key.as_str()));
        reasons.extend(unsupported.map(|(key, _)| format!("Wirepace doesn't support '{key}' in this test")));
        if reasons.is_empty() { Ok(Self { options, ..task }) } else { Err(reasons) }
    }

    pub fn command(&self) -> &'static str {
        if self.kind == Kind::Tcp { "tcp" } else { "run" }
    }

    /// With set-up and shutdown.
    pub fn whole_seconds(&self) -> u64 {
        ((self.sending_ns + SET_UP_NS + SET_UP_ROUND_TRIPS * self.round_trip_ns) as u64).div_ceil(SECOND as u64)
    }
}
