//! Flows that carry VDIF frames.

use super::path::PathFacts;
use super::pattern::Pattern;
use super::spec::FlowSpec;
use crate::findings::Result;
use crate::packet::vdif::{Framer, LEAD_BYTES, USUAL_SAMPLE_BYTES, Vdif};

impl Vdif {
    /// `flow` as VDIF frames. With no `payload_bytes` they hold 8000 bytes of samples, or as many fewer as it takes to
    /// fit the path and fill each second.
    pub fn flow(self, flow: FlowSpec, path: &PathFacts, payload_bytes: Option<u32>) -> Result<FlowSpec> {
        let most = path.largest_payload.min(USUAL_SAMPLE_BYTES + LEAD_BYTES as u32);
        let payload_bytes = payload_bytes.or_else(|| self.largest_payload(most)).unwrap_or(most);
        let pattern = Pattern::Paced { gap_ns: self.gap_ns(payload_bytes)? };
        path.check_size(payload_bytes)?;
        Ok(FlowSpec { payload_bytes, pattern, reply_bytes: None, vdif: Some(self), ..flow })
    }
}

impl Framer {
    /// `None` unless `flow` is a valid VDIF flow. Frames are marked invalid until the framer is started, for path checks.
    pub fn new(flow: &FlowSpec) -> Option<Self> {
        Self::with_payload(flow.vdif?, flow.payload_bytes)
    }
}
