//! Many trials, many clients and many idle connections.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;
use wirepace_tests::{B, Rig, expect, wait_until};

use crate::{BRIEF, holdings, status};

/// What a server holds at rest.
struct Rest {
    threads_and_descriptors: [usize; 2],
    memory_kib: u64,
}

fn memory_kib(rig: &Rig) -> u64 {
    status(&format!("/proc/{}", rig.server().id()), "RssAnon:").trim_end_matches(" kB").parse().unwrap()
}

impl Rest {
    /// With room for a worker on each of up to four CPUs, which stays once started, and for the C library's caches of
    /// stacks.
    fn of_fresh(rig: &Rig) -> Self {
        let ([threads, descriptors], cpus) =
            (holdings(rig.server()), std::thread::available_parallelism().unwrap().get());
        Self { threads_and_descriptors: [threads + cpus.min(4), descriptors], memory_kib: memory_kib(rig) + 4096 }
    }

    fn is_reached_again(&self, rig: &Rig, after: &str) {
        wait_until(&format!("the server has no more threads or descriptors after {after}"), || {
            holdings(rig.server()).into_iter().zip(self.threads_and_descriptors).all(|(now, then)| now <= then)
        });
        wait_until(&format!("its XDP program has gone after {after}"), || !rig.b.has_xdp("vb"));
        wait_until(&format!("it has under {} KiB after {after}", self.memory_kib), || {
            memory_kib(rig) < self.memory_kib
        });
        eprintln!("after {after}: {} KiB, threads and descriptors {:?}", memory_kib(rig), holdings(rig.server()));
    }
}

#[test]
fn a_thousand_trials_in_a_row_leave_nothing_behind() {
    let rig = Rig::direct();
    let rest = Rest::of_fresh(&rig);
    let choices = ["--engine xdp", "--engine kernel", "--engine xdp --reverse", "--engine kernel --reverse"];
    for total in [200, 400, 600, 800, 1000] {
        for options in choices {
            let document =
                rig.a.run(&format!("sweep {B} {options} --sizes 100..149:1 --spacings 100us --count 2")).document(0);
            let trials = document["trials"].as_array().unwrap();
            assert_eq!(trials.iter().filter(|trial| trial["flows"][0]["receiver"]["packets"] == 2).count(), 50);
        }
        rest.is_reached_again(&rig, &format!("{total} trials"));
    }
}

#[test]
fn thirty_two_clients_at_once_each_get_their_own_counts() {
    let rig = Rig::direct();
    let rest = Rest::of_fresh(&rig);
    for round in 1..=3 {
        let start = |number| {
            rig.a.start(&format!("run {B} --tx-engine kernel --size 1000 --rate 50pps --count {}", 200 + number))
        };
        for (number, client) in (0..32).map(start).collect::<Vec<_>>().into_iter().enumerate() {
            expect(
                &client.finish().flow(),
                json!({"receiver.packets": 200 + number, "receiver.engine": "xdp", "duplicates": 0}),
            );
        }
        rest.is_reached_again(&rig, &format!("round {round} of 32 clients"));
    }
}

#[test]
fn five_hundred_idle_or_slow_connections_keep_no_client_out() {
    let rig = Rig::direct();
    let rest = Rest::of_fresh(&rig);
    let connect = |number: usize| {
        let mut stream = TcpStream::connect((B, 7230)).unwrap();
        stream.write_all(&b"WIREPACE\x02\x00\x00"[..number % 12]).unwrap();
        stream
    };
    let _idle: Vec<_> = rig.a.inside(|| (0..500).map(connect).collect());
    expect(&rig.run(BRIEF).flow(), json!({"receiver.packets": 20}));
    rest.is_reached_again(&rig, "500 idle connections");
}
