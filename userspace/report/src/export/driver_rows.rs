//! Rows for the table of drivers in `docs/nics.md`, from a comparison that verified every payload.

use wirepace_core::experiment::compare;
use wirepace_core::host::HostRecord;
use wirepace_core::results::result::FlowResult;
use wirepace_core::show::{self, bps, count};
use wirepace_core::trial::Mode;
use wirepace_core::{Failure, Result};

use crate::store::stored::Stored;
use crate::views::Summary;

const MODES: [Mode; 6] = [Mode::ZeroCopy, Mode::Native, Mode::Generic, Mode::Offload, Mode::Batched, Mode::Plain];
const COMMAND: &str = "wirepace compare --loop OUT,IN --verify --sizes 64,1472,8972 --repeats 1 --output FILE";

fn markdown(cells: impl IntoIterator<Item = String>) -> String {
    let escape = |cell: String| show::printable(&cell).replace(['|', '<', '[', '`', '\\'], " ");
    format!("| {} |", cells.into_iter().map(escape).collect::<Vec<_>>().join(" | "))
}

/// The table's heading, and the line under it.
pub fn heading() -> [String; 2] {
    let names = ["Driver", "Firmware", "Linux", "MTU", "Payload"].map(String::from);
    let names: Vec<_> = names.into_iter().chain(MODES.map(|mode| mode.to_string())).collect();
    [markdown(names.clone()), format!("|{}", "---|".repeat(names.len()))]
}

/// One row for each size.
pub fn rows(Stored { document, summary, .. }: &Stored) -> Result<Vec<String>> {
    let unfit = |message: &str| Failure::input(message).hint(format!("make the file with `{COMMAND}`"));
    let Some(Summary::Compare(summary)) = summary else {
        return Err(unfit("it is no finished comparison"));
    };
    let flows: Vec<_> = document.trials.iter().flat_map(|trial| &trial.flows).collect();
    if flows.iter().any(|flow| flow.corrupt.is_none()) {
        return Err(unfit("its payloads were not verified"));
    }
    let hosts = document.trials.iter().find_map(|trial| trial.hosts.near.as_ref().zip(trial.hosts.far.as_ref()));
    let (near, far) = hosts.ok_or_else(|| unfit("it has no record of the ports"))?;
    let of_both = |fact: fn(&HostRecord) -> Option<String>| {
        let [near, far] = [near, far].map(|host| fact(host).filter(|text| !text.is_empty()).unwrap_or("-".into()));
        if near == far { near } else { format!("{near} and {far}") }
    };
    let ports = [
        of_both(|host| host.facts.nic.driver.clone()),
        of_both(|host| host.facts.nic.firmware.clone()),
        of_both(|host| host.facts.system.kernel.clone()),
        of_both(|host| Some(host.facts.nic.mtu.to_string())),
    ];

    let tried = summary.contenders.iter().map(|contender| contender.payload_bytes);
    let mut sizes: Vec<_> = tried.chain(summary.unavailable.iter().map(|one| one.payload_bytes)).collect();
    sizes.sort_unstable();
    sizes.dedup();
    let row = |size: u32| {
        let cells = MODES.map(|mode| cell(summary, &flows, size, mode));
        markdown(ports.iter().cloned().chain([size.to_string()]).chain(cells))
    };
    Ok(sizes.into_iter().map(row).collect())
}

fn cell(summary: &compare::Summary, flows: &[&FlowResult], size: u32, mode: Mode) -> String {
    if summary.unavailable.iter().any(|one| (one.payload_bytes, one.mode) == (size, mode)) {
        return "no".into();
    }
    let Some(contender) = summary.contenders.iter().find(|one| (one.payload_bytes, one.mode) == (size, mode)) else {
        return "not tried".into();
    };
    let is_own = |flow: &&&FlowResult| {
        flow.payload_bytes == Some(size) && flow.receiver.setup.as_ref().is_some_and(|setup| setup.mode == mode)
    };
    let corrupt = flows.iter().filter(is_own).filter_map(|flow| flow.corrupt).fold(0, u64::saturating_add);
    let mut parts = vec![contender.wire_bps.map_or("no rate".into(), |rate| bps(rate.median))];
    if contender.uncut_batches {
        parts.push("in batches that no wire would carry".into());
    }
    if corrupt > 0 {
        parts.push(format!("{} corrupt", count(corrupt)));
    }
    // Flat out, loss is usual. The paced trials run at half of what the slowest mode carried.
    if let Some(loss) = contender.paced_loss_ratio.filter(|loss| loss.high > 0.0) {
        parts.push(format!("{} lost when paced", show::percent(loss.high)));
    }
    parts.join(", ")
}
