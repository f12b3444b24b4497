//! Wirepace beside its peers and beside the least that the kernel allows. Machines differ, so what counts is the ratios
//! within one run. `docs/performance.md` has the method.

mod bare;
mod demo;
mod figures;
mod instructions;
mod link;
mod ours;
mod peers;
mod planted;
mod rates;
mod rings;
mod timing;
mod variety;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use link::Link;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// How often the demo reaches 10 Gbit/s, and 80% of the flat-out rate
    Demo,
    /// Packets received a second, flat out
    Rates,
    /// The same with IMIX, and with 4096 ports
    Variety,
    /// Gaps, round trips and the noise floor
    Timing,
    /// The loops' speed on in-memory rings
    Rings,
    /// The same loops' instructions, which fails if they have grown
    Instructions,
    /// How often diagnose names a fault that was planted in the lab; it runs only when named
    Planted,
}

#[derive(Parser)]
#[command(name = "cargo xtask bench", bin_name = "cargo xtask bench")]
struct Arguments {
    /// [default: all]
    parts: Vec<Part>,
    /// Two ports with no addresses, joined by a cable, in place of a veth pair
    #[arg(long = "loop", value_name = "OUT,IN")]
    ports: Option<String>,
    /// How often each contender runs
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Ethernet frame sizes, for the rates
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "9018,1518,64", value_parser = clap::value_parser!(u32).range(64..=9018))]
    frames: Vec<u32>,
    /// The sender's CPU and the receiver's
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "0,1")]
    cpus: Vec<usize>,
    /// An earlier build of wirepace, to hold this one's rate and gaps against
    #[arg(long, value_name = "BINARY")]
    baseline: Option<String>,
    /// What the planted faults are drawn from; --rounds is the number of paths
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// What callgrind runs
    #[arg(long, hide = true)]
    counted: Option<rings::Loop>,
    #[arg(long, hide = true, default_value = "plain")]
    counted_traffic: rings::Traffic,
}

fn run(arguments: &Arguments) -> Result<()> {
    if let Some(counted) = arguments.counted {
        return rings::run_counted(counted, arguments.counted_traffic);
    }
    let cpus = arguments.cpus[..].try_into().map_err(|_| anyhow::anyhow!("--cpus takes two, like 2,4"))?;
    let (wants, rounds) =
        (|part| arguments.parts.is_empty() || arguments.parts.contains(&part), arguments.rounds.into());
    if wants(Part::Demo) {
        demo::run()?;
    }
    if wants(Part::Rates) || wants(Part::Variety) || wants(Part::Timing) {
        let link = Link::new(arguments.ports.as_deref(), cpus)?;
        println!("{}", link.describe());
        if wants(Part::Rates) {
            rates::compare(&link, &arguments.frames, rounds, arguments.baseline.as_deref())?;
        }
        if wants(Part::Variety) {
            variety::compare(&link, rounds)?;
        }
        if wants(Part::Timing) {
            timing::compare(&link, rounds, arguments.baseline.as_deref())?;
        }
    }
    if arguments.parts.contains(&Part::Planted) {
        planted::run(rounds, arguments.seed)?;
    }
    if wants(Part::Rings) {
        rings::time(cpus, rounds)?;
    }
    if wants(Part::Instructions) { instructions::count() } else { Ok(()) }
}

fn main() -> ExitCode {
    run(&Arguments::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
