//! Flows on real workers, over loopback with kernel sockets, which needs no privileges.

#![allow(clippy::unwrap_used)]

use std::net::UdpSocket;
use std::thread;
use std::time::Duration;

use wirepace_core::Result;
use wirepace_core::trial::{Direction, EndChoice, Engine, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_datapath::Task;
use wirepace_datapath::{
    Datapath, HostOptions, Inbound, InboundReport, Nic, Outbound, PortSet, ReceiveOptions, Route, SendOptions, Wake,
    now,
};

struct Fault;

impl Task for Fault {
    fn poll(&mut self, _: &mut Wake) -> u64 {
        panic!("a fault that the test injected")
    }

    fn is_finished(&self) -> bool {
        false
    }
}

fn open(ports: &mut PortSet, count: u64) -> (Outbound, Inbound) {
    let [one, other] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let route = |socket: &UdpSocket, peer: &UdpSocket| {
        let (local, peer) = (socket.local_addr().unwrap(), peer.local_addr().unwrap());
        socket.connect(peer).unwrap();
        Route::of_socket(socket.try_clone().unwrap().into(), local, peer, Nic::named("lo").unwrap().link.index).unwrap()
    };
    let kernel = EndChoice { engine: Some(Engine::Kernel), ..EndChoice::default() };
    let settings = FlowSettings { sender: kernel, receiver: kernel, ..FlowSettings::default() };
    let flow = FlowSpec::new(Direction::Forward, 100, Pattern::Paced { gap_ns: 1e6 }, Limit::Count(count), settings);
    let inbound = ports.receive(&route(&other, &one), &flow, ReceiveOptions::default(), &|_| {}).unwrap();
    let mut outbound =
        ports.send(&mut route(&one, &other), &flow, inbound.token(), SendOptions::default(), &|_| {}).unwrap();
    outbound.start(now());
    (outbound, inbound)
}

/// The packets received.
fn finish((outbound, inbound): &mut (Outbound, Inbound)) -> Result<u64> {
    let mut received = 0;
    while inbound.totals().is_none() {
        thread::sleep(Duration::from_millis(1));
        if let Some(InboundReport::Interval(interval)) = inbound.poll()? {
            received += interval.tally.counts.received;
        }
        if outbound.poll().transpose()?.is_some() {
            inbound.drain(Some(outbound.sent()));
        }
    }
    Ok(received)
}

#[test]
fn a_worker_that_dies_fails_its_flows_and_is_replaced() {
    let cpu = wirepace_sys::cpu::allowed().unwrap()[0];
    let datapath = Datapath::new(HostOptions { cpus: Some(vec![cpu]), ..HostOptions::default() }).unwrap();
    let mut ports = PortSet::new(datapath.clone());
    let mut flow = open(&mut ports, 3_600_000);
    datapath.add_task(cpu, Fault).unwrap();
    let died = format!("the worker on CPU {cpu} died");
    assert_eq!(finish(&mut flow).unwrap_err().message, died);
    assert_eq!(flow.1.poll().err().unwrap().message, died);
    assert_eq!(finish(&mut open(&mut ports, 20)), Ok(20));
}
