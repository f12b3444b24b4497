//! What users type, save or are sent.

use std::io::{self, Write};

use wirepace_core::host::inspection::Inspection;
use wirepace_core::host::pci::Device;
use wirepace_core::host::pci_dump;
use wirepace_core::packet::probe::SERVER_PORT;
use wirepace_core::plan::Plan;
use wirepace_core::results::record::Record;
use wirepace_core::soak::timeline::Timeline;
use wirepace_report::compare::comparison;
use wirepace_report::export::csv::{CsvTable, CsvWriter};
use wirepace_report::export::metrics::Metrics;
use wirepace_report::page::{self, Detail, Run};
use wirepace_report::store::stored::Stored;
use wirepace_report::text::TrialText;
use wirepace_report::transcript;
use wirepace_report::views::View;
use wirepace_trace::{Options, analyze};

/// As a dump's text, and as configuration space itself.
pub fn pci(bytes: &[u8]) {
    let mut devices = pci_dump::parse(&String::from_utf8_lossy(bytes)).unwrap_or_default();
    devices.push(Device::decode("0000:ff:00.0".into(), &bytes[..bytes.len().min(4096)]));
    Inspection::of_dump(devices, Some(1e10)).details(&[], false);
}

/// CSV, pcap or pcapng.
pub fn traces(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let options = Options { wait_ns: None, remove_drift: bytes.len() % 2 == 1, port: SERVER_PORT };
    if let Ok(analysis) = analyze(file.path(), &options, || false) {
        for flow in &analysis.result.flows {
            let accounted = flow.receiver.packets + flow.corrupt.unwrap_or(0) + flow.lost.total;
            assert_eq!(flow.sender.packets, accounted);
        }
        TrialText::default().lines(&Record::Result { trial: 0, result: analysis.result });
    }
}

pub fn results(bytes: &[u8]) {
    let (mut detail, mut text, mut metrics) = (Detail::default(), TrialText::default(), Metrics::default());
    let tables = [CsvTable::Trials, CsvTable::Intervals, CsvTable::Histograms, CsvTable::Events];
    let mut sheet = CsvWriter::new(tables[bytes.len() % tables.len()], io::sink()).unwrap();
    let each = |record: &Record| {
        detail.add(record);
        text.lines(record);
        metrics.add(record);
        sheet.add("", record).unwrap();
    };
    if let Ok(stored) = Stored::read(String::new(), bytes, each) {
        transcript::lines(&stored);
        comparison::lines(&[&stored, &stored]);
        page::render(&[Run { stored, detail }]).unwrap();
    }
}

/// A soak's plan, or a task from pScheduler.
pub fn plans(bytes: &[u8]) {
    if let Ok(mut plan) = Plan::parse(&String::from_utf8_lossy(bytes)) {
        let start_ns = *plan.start_utc_ns.get_or_insert(0);
        assert!(plan.slots_after(start_ns).take(3).all(|slot| slot.start_ns < slot.end_ns));
        Timeline::new(plan).conclude();
    }
    if let Ok(task) = serde_json::from_slice(bytes) {
        wirepace_peers::pscheduler::can_run(&task);
        wirepace_peers::pscheduler::merged_results(&task);
        let _ = wirepace_peers::pscheduler::duration(&task);
    }
}
