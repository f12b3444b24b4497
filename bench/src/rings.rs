//! The sending and measuring loops on in-memory rings. This is all that is left of a packet's cost with zero-copy
//! hardware. The kernel's side is played between the calls that are timed or counted.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;
use wirepace_core::packet::frame::{Addressing, Encapsulation, build};
use wirepace_core::packet::probe::{Kind, PROBE_BYTES, Probe, pattern};
use wirepace_core::time::{ClockMap, Mono, SECOND, Stamp};
use wirepace_core::trial::{Direction, FlowSettings, FlowSpec, Limit, Pattern};
use wirepace_datapath::Wake;
use wirepace_datapath::receive::{self as receiver, Echo, Flows, Receive, Receiver, Setup};
use wirepace_datapath::send::{self as sender, MOST_IN_BATCH, Sender, Trigger};
use wirepace_datapath::xdp::{FlowFrames, QueueOut, SharedQueue};
use wirepace_sys::cpu;
use wirepace_sys::ebpf::{NOTE_BYTES, Note};
use wirepace_sys::xsk::Queue;
use wirepace_sys::xsk::model::{Model, Shape};

use crate::figures::{Rounds, print_table};

/// 64-byte frames at 10 Gbit/s.
const GAP_NS: f64 = 67.2;
const TOKEN: u32 = 7;
const PAYLOAD_AT: usize = 42;
pub const COUNTED_PACKETS: u64 = 1 << 18;
const TIMED_PACKETS: u64 = 1 << 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Loop {
    Send,
    Receive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Traffic {
    Plain,
    Imix,
    ManyPorts,
    Jumbo,
}

impl Traffic {
    fn title(self) -> &'static str {
        match self {
            Self::Plain => "64-byte frames",
            Self::Imix => "IMIX",
            Self::ManyPorts => "4096 ports",
            Self::Jumbo => "9018-byte frames",
        }
    }

    /// The packets a second that fill 100GbE.
    fn at_100g(self) -> Result<f64> {
        Ok(100e9 / self.spec()?.wire_bits(Encapsulation::default()))
    }

    /// Fewer of the frames that take long to make.
    fn timed_packets(self) -> u64 {
        if self == Self::Jumbo { TIMED_PACKETS / 32 } else { TIMED_PACKETS }
    }

    fn ports(self) -> Vec<u16> {
        (7230..).take(if self == Self::ManyPorts { 4096 } else { 1 }).collect()
    }

    fn spec(self) -> Result<FlowSpec> {
        let settings = FlowSettings {
            mix: (self == Self::Imix).then(|| "imix".parse()).transpose().map_err(anyhow::Error::msg)?,
            spread: (self == Self::ManyPorts).then(|| self.ports().len() as u32),
            ..FlowSettings::default()
        };
        let payload_bytes = match self {
            Self::Plain | Self::ManyPorts => PROBE_BYTES as u32,
            Self::Imix => 1472,
            Self::Jumbo => 8972,
        };
        let (pattern, limit) = (Pattern::Paced { gap_ns: GAP_NS }, Limit::TimeNs(60 * SECOND));
        Ok(FlowSpec::new(Direction::Forward, payload_bytes, pattern, limit, settings))
    }
}

/// One frame for each packet of the flow's cycle of sizes.
fn frames(spec: &FlowSpec) -> Result<Vec<Vec<u8>>> {
    let payloads = spec.settings.mix.map_or(vec![spec.payload_bytes], |mix| {
        let payloads = mix.payloads(spec.payload_bytes);
        mix.order().into_iter().map(|size| payloads[usize::from(size)]).collect()
    });
    payloads.into_iter().map(|bytes| Ok(build(&addressing(), &vec![0; bytes as usize])?)).collect()
}

fn addressing() -> Addressing {
    let [source, destination] = [1, 2].map(|host| ([198, 18, 0, host], 7230).into());
    Addressing { source_mac: [2; 6], next_hop_mac: [4; 6], vlan: None, source, destination, dscp: 0 }
}

fn queue() -> Result<SharedQueue<Model>> {
    Ok(Queue::in_memory(Shape { ring_size: 2048, first_index: 0, zero_copy: true, busy_poll: false }, pattern())?
        .into())
}

/// Callgrind finds these two by their names.
#[inline(never)]
fn counted_send(sender: &mut Sender, link: &mut QueueOut<'_, Model>, now: Mono) -> u64 {
    sender.poll(link, || now, &mut Wake::default())
}

#[inline(never)]
fn counted_receive(queue: &mut SharedQueue<Model>, flows: &mut Flows, now: Mono) -> u64 {
    let horizon = queue.receive(now, flows);
    flows.tick(horizon).0
}

/// Returns the time spent in the loop, which includes a reading of the clock for each batch, as a worker's does.
fn send(traffic: Traffic, packets: u64) -> Result<Duration> {
    let spec = traffic.spec()?;
    let (mut shared, mut frames) = (queue()?, FlowFrames::of_flow(&spec, &addressing(), &traffic.ports(), TOKEN)?);
    let (mut sender, mut handle) = Sender::new(spec, ClockMap::fixed(SECOND), Trigger::Schedule);
    ensure!(handle.orders.push(sender::Order::Start(Mono(0))).is_ok());
    let (mut sent, mut spent) = (0, Duration::ZERO);
    while sent < packets {
        shared.queue.kernel.state().complete_all();
        let (now, start) = (Mono(((sent + MOST_IN_BATCH as u64) as f64 * GAP_NS) as i64), Instant::now());
        sent += counted_send(&mut sender, &mut QueueOut { shared: &mut shared, frames: &mut frames }, now);
        spent += start.elapsed();
    }
    Ok(spent)
}

/// The delays vary over 4 µs, and the receiver's clock drifts, so that every part of the measurement has work to do.
fn receive(traffic: Traffic, packets: u64) -> Result<Duration> {
    let spec = traffic.spec()?;
    let (mut queue, mut frames, mut random) = (queue()?, frames(&spec)?, fastrand::Rng::with_seed(1));
    let (receiver, mut handle) = Receiver::new(Setup {
        token: TOKEN,
        spec,
        interval_ns: SECOND,
        round_trip_ns: 0,
        peak_pps: 1e9 / GAP_NS,
        buffered_packets: 2048,
        busy_poll: false,
        trace_rows: None,
        echo: Echo::None,
    });
    ensure!(
        handle.orders.push(receiver::Order::Steer { sender: ClockMap::drifting(Mono(0), 0, 1e-5), nic: None }).is_ok()
    );
    let mut flows = Flows::new(0);
    flows.add(Box::new(receiver));
    flows.tick(Mono(0));
    let (mut received, mut spent, mut arrived) = (0, Duration::ZERO, 0);
    while received < packets {
        for sequence in received..received + MOST_IN_BATCH as u64 {
            let sent = Stamp((sequence as f64 * GAP_NS) as i64);
            arrived = (sent.0 + 10_000 + random.i64(0..4000)).max(arrived + 1);
            let place = sequence as usize % frames.len();
            let frame = &mut frames[place];
            let (frame_bytes, payload_at, payload_bytes) =
                (frame.len() as u32, PAYLOAD_AT as u8, (frame.len() - PAYLOAD_AT) as u16);
            frame[..NOTE_BYTES].copy_from_slice(
                &Note { arrived, frame_bytes, payload_at, payload_bytes, ttl: 64, ..Note::default() }.to_bytes(),
            );
            frame[PAYLOAD_AT..][..PROBE_BYTES]
                .copy_from_slice(&Probe { token: TOKEN, kind: Kind::DATA, sequence, sent }.to_bytes());
            ensure!(queue.queue.kernel.state().deliver(frame, &[]));
        }
        let (start, delivered) = (Instant::now(), received + MOST_IN_BATCH as u64);
        // Jumbo frames have several descriptors each, and so take several calls.
        while received < delivered {
            let more = counted_receive(&mut queue, &mut flows, Mono(arrived));
            ensure!(more > 0, "the receiving loop missed a frame");
            received += more;
        }
        spent += start.elapsed();
    }
    Ok(spent)
}

fn run(which: Loop, traffic: Traffic, packets: u64) -> Result<Duration> {
    if which == Loop::Send { send(traffic, packets) } else { receive(traffic, packets) }
}

pub fn run_counted(which: Loop, traffic: Traffic) -> Result<()> {
    run(which, traffic, COUNTED_PACKETS).map(drop)
}

/// The sum over a worker on each of `cpus`, each with a queue of its own.
fn packets_per_second(which: Loop, traffic: Traffic, cpus: &[usize]) -> Result<f64> {
    let packets = traffic.timed_packets();
    let work = |cpu: usize| {
        cpu::become_worker(cpu)?;
        anyhow::Ok(packets as f64 / run(which, traffic, packets)?.as_secs_f64())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = cpus.iter().map(|cpu| scope.spawn(move || work(*cpu))).collect();
        workers.into_iter().map(|worker| worker.join().map_err(|_| anyhow!("a worker failed"))?).sum()
    })
}

pub fn time(cpus: [usize; 2], rounds: usize) -> Result<()> {
    let row = |(which, traffic): (Loop, Traffic)| {
        let [mut one, mut two, mut cores] = <[Rounds; 3]>::default();
        for _ in 0..rounds {
            let rate = packets_per_second(which, traffic, &cpus[..1])?;
            one.add(rate);
            cores.add(traffic.at_100g()? / rate);
            two.add(packets_per_second(which, traffic, &cpus)?);
        }
        Ok(vec![
            format!("{which:?}"),
            traffic.title().into(),
            one.spread(1e-6, 1),
            two.spread(1e-6, 1),
            two.over(&one).median(1.0, 2),
            cores.median(1.0, 2),
        ])
    };
    let cases = [Loop::Send, Loop::Receive].map(|which| {
        [Traffic::Plain, Traffic::Imix, Traffic::ManyPorts, Traffic::Jumbo].map(|traffic| (which, traffic))
    });
    let rows = cases.into_iter().flatten().map(row).collect::<Result<Vec<_>>>()?;
    print_table(
        "In-memory rings; 10GbE carries at most 14.88 Mpps",
        &["Loop", "Traffic", "One queue, Mpps", "Two queues", "Two ÷ one", "Cores for 100G, projected"],
        rows,
    );
    Ok(())
}
