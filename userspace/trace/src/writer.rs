//! Writes the per-packet CSV.

use std::io::{self, BufWriter, Write};

use wirepace_core::results::record::TraceRow;

const HEADER: &str = "sequence,send_ns,receive_ns,flow,bytes,wire_bytes,corrupt";

pub struct TracedFlow {
    /// One of Wirepace's own names, which need no quoting.
    pub name: String,
    pub payload_bytes: u32,
    pub wire_bytes: u32,
    /// Whether its payloads are verified. If not, the `corrupt` column is empty.
    pub verified: bool,
}

pub struct TraceWriter<W: Write> {
    out: BufWriter<W>,
    flows: Vec<TracedFlow>,
    has_subflows: bool,
}

impl<W: Write> TraceWriter<W> {
    pub fn new(out: W, flows: Vec<TracedFlow>) -> io::Result<Self> {
        Self::begin(out, flows, false)
    }

    /// For a trial with a spread flow: adds the `subflow` column.
    pub fn with_subflows(out: W, flows: Vec<TracedFlow>) -> io::Result<Self> {
        Self::begin(out, flows, true)
    }

    fn begin(out: W, flows: Vec<TracedFlow>, has_subflows: bool) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(1 << 18, out);
        writeln!(out, "{HEADER}{}", if has_subflows { ",subflow" } else { "" })?;
        Ok(Self { out, flows, has_subflows })
    }

    pub fn add(&mut self, flow: usize, rows: &[TraceRow]) -> io::Result<()> {
        self.add_subflow(flow, 0, rows)
    }

    pub fn add_subflow(&mut self, flow: usize, subflow: usize, rows: &[TraceRow]) -> io::Result<()> {
        let subflow = if self.has_subflows { format!(",{subflow}") } else { String::new() };
        let Some(flow) = self.flows.get(flow) else { return Ok(()) };
        let common = format!("{},{},{}", flow.name, flow.payload_bytes, flow.wire_bytes);
        let intact = if flow.verified { "0" } else { "" };
        for row in rows {
            let (sequence, sent, delay, corrupt) = match *row {
                TraceRow::Received(sequence, sent, delay) => (sequence, sent, delay, intact),
                TraceRow::Corrupt(sequence, sent, delay) => (sequence, sent, delay, "1"),
                TraceRow::Lost(first, packets) => {
                    // The receiver never learns when these were sent.
                    (first..first.saturating_add(packets))
                        .try_for_each(|sequence| writeln!(self.out, "{sequence},,,{common},{subflow}"))?;
                    continue;
                }
            };
            writeln!(self.out, "{sequence},{sent},{},{common},{corrupt}{subflow}", sent.wrapping_add(delay))?;
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<W> {
        self.out.into_inner().map_err(io::IntoInnerError::into_error)
    }
}
