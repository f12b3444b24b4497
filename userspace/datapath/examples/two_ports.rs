//! Sends a second of 1518-byte frames at 100 Mbit/s from one port to another, and prints what arrived. As root:
//!
//!     two_ports OUT IN
//!
//! The ports must be up and joined by a cable. They need no addresses.

use std::{env, thread, time::Duration};

use wirepace_core::findings::Notice;
use wirepace_core::measure::tally::Tally;
use wirepace_core::time::SECOND;
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_core::{Failure, Result};
use wirepace_datapath::{Datapath, HostOptions, InboundReport, Nic, PortSet, ReceiveOptions, Route, SendOptions, now};

fn main() -> Result<()> {
    let interfaces: Vec<String> = env::args().skip(1).collect();
    let [out, input] = &interfaces[..] else { return Err(Failure::input("usage: two_ports OUT IN")) };
    let (out, input) = (Nic::named(out)?, Nic::named(input)?);
    let [out_mac, input_mac] = [&out, &input].map(|nic| nic.link.mac.unwrap_or_default());
    let (source, destination) = (([198, 18, 0, 1], 7230).into(), ([198, 18, 0, 2], 7230).into());
    let sending_route = Route::direct(out, source, destination, input_mac);
    let receiving_route = Route::direct(input, destination, source, out_mac);
    let pattern = Pattern::Paced { gap_ns: 123_040.0 };
    let flow = FlowSpec::new(Direction::Forward, 1472, pattern, Limit::TimeNs(SECOND), FlowSettings::default());

    let mut ports = PortSet::new(Datapath::new(HostOptions { interfaces, ..HostOptions::default() })?);
    let notify = |notice: Notice| eprintln!("{}", notice.text);
    let mut inbound = ports.receive(&receiving_route, &flow, ReceiveOptions::default(), &notify)?;
    let mut outbound = ports.send(&sending_route, &flow, inbound.token(), SendOptions::default(), &notify)?;

    let (mut total, deadline) = (Tally::default(), now() + 40 * SECOND);
    while inbound.totals().is_none() {
        match inbound.poll()? {
            Some(InboundReport::Checked { .. }) => outbound.start(now()),
            Some(InboundReport::Interval(interval)) => total.add(&interval.tally),
            None if now() > deadline => return Err(Failure::new("nothing gets through").hint("check the cable")),
            // A sender ignores this once its load has started.
            None => outbound.check(),
        }
        if let Some(outcome) = outbound.poll() {
            outcome?;
            inbound.drain(Some(outbound.sent()));
        }
        thread::sleep(Duration::from_millis(10));
    }
    println!("sent {}, received {}, lost {}", outbound.sent().packets, total.counts.received, total.counts.lost);
    if let Some(delay) = total.histograms.delay_ns {
        println!("median one-way delay {} ns", delay.stats().p50);
    }
    Ok(())
}
