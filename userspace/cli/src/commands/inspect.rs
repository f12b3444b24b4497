//! `wirepace inspect`: what this host, slot and NIC can do.

use std::path::{Path, PathBuf};

use anstream::adapter::strip_str;
use clap::Args;
use wirepace_core::Result;
use wirepace_core::host::inspection::Inspection;
use wirepace_core::host::pci_dump;
use wirepace_core::units::parse_bps;
use wirepace_engine::facts;
use wirepace_report::views::Summary;

use crate::console::Console;
use crate::input::read_text;

const LARGEST_DUMP: u64 = 64 << 20;

/// What can this host, slot and NIC do, and what is set wrongly?
#[derive(Args)]
#[command(
    after_help = "It changes nothing and sends nothing. Without root, some PCI settings can't be read.\n\nExamples:
  sudo wirepace inspect eth2
  wirepace inspect --pci-dump theirs.txt --line-rate 25G"
)]
pub struct Arguments {
    /// [default: every Ethernet port]
    interface: Option<String>,
    /// Read the output of `lspci -vv`, `-xxx` or `-xxxx`, in place of this host; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "interface")]
    pci_dump: Option<PathBuf>,
    /// The speed of the dump's network ports, to hold their slots against
    #[arg(long, value_name = "R", requires = "pci_dump", value_parser = parse_bps)]
    line_rate: Option<f64>,
    /// Print one JSON document, whatever happens
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let of_dump = |path: &Path| {
        let devices = read_text(path, LARGEST_DUMP)
            // A terminal's log, or `grep --color=always`, leaves colour codes in the text.
            .and_then(|text| pci_dump::parse(&strip_str(&text).to_string()))
            .map_err(|why| why.at(path.display()))?;
        Ok(Inspection::of_dump(devices, arguments.line_rate))
    };
    let of_host = || {
        let mut found = Inspection::of_host(facts::system(), facts::nics(arguments.interface.as_deref())?);
        if let Some(name) = &arguments.interface {
            found.plans = facts::plans(name)?.into();
        }
        Ok(found)
    };
    let found = arguments.pci_dump.as_deref().map_or_else(of_host, of_dump)?;
    console.summary = Some(Summary::Inspection(found.into()));
    Ok(())
}
