//! Holds one direction's evidence against each possible cause.

use super::evidence::{Evidence, Transfer};
use super::finding::Finding;
use super::summary::{Cause, CauseCode};
use super::{hosts, path};

/// A rule is given the transfer with the remedies that worked. It returns `None` if no trial tested the cause.
type Rule = fn(&Evidence, &Transfer) -> Option<Finding>;

/// Of causes that allow the same rate, the earlier comes first.
const RULES: [(CauseCode, Rule); 14] = [
    (CauseCode::MtuBlackHole, path::black_hole),
    (CauseCode::TcpBufferLimit, hosts::buffer_limit),
    (CauseCode::CpuQuota, hosts::cpu_quota),
    (CauseCode::HostFirewall, hosts::firewall),
    (CauseCode::HostShaper, hosts::shaper),
    (CauseCode::NarrowSlot, hosts::narrow_slot),
    (CauseCode::BusyCpu, hosts::busy_cpu),
    (CauseCode::Policer, path::policer),
    (CauseCode::BadMember, path::bad_member),
    (CauseCode::RandomLoss, path::random_loss),
    (CauseCode::Reordering, path::reordering),
    (CauseCode::ShallowBuffer, path::shallow_buffer),
    (CauseCode::LinkFull, path::link_full),
    (CauseCode::Bufferbloat, path::bufferbloat),
];

#[derive(Default)]
pub struct Found {
    pub causes: Vec<Cause>,
    pub ruled_out: Vec<CauseCode>,
    pub untested: Vec<CauseCode>,
    pub remarks: Vec<String>,
}

pub fn find(evidence: &Evidence) -> Found {
    let mut found = Found::default();
    let Some(transfer) = evidence.mended() else { return found };
    for (code, rule) in RULES {
        let Some(finding) = rule(evidence, transfer) else {
            found.untested.push(code);
            continue;
        };
        match finding {
            Finding::Shown(claim) => found.causes.push(Cause {
                code,
                location: claim.location,
                directions: vec![evidence.common.direction],
                text: claim.text,
                evidence: claim.evidence,
                fix: claim.fix,
                allows_wire_bps: claim.allows_bps,
            }),
            Finding::RuledOut => found.ruled_out.push(code),
            Finding::Remark(remark) => found.remarks.push(remark),
        }
    }
    found.remarks.extend(path::size_in_doubt(evidence));
    found.remarks.extend(path::doubts(evidence));
    found.remarks.extend(path::unplaced_loss(evidence));
    let forgone = evidence.forgone.iter();
    found.remarks.extend(forgone.map(|(purpose, why)| format!("A trial ({purpose}) was left out: {why}.")));
    found
}
