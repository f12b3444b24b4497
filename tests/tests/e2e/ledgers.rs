//! The same faults through `run`, `soak`, `accept` and multicast, which must all give the same ledger.

use std::thread::{scope, sleep};
use std::time::Duration;

use serde_json::Value;
use wirepace_tests::{A, B, DATA, Process, Rig, Scratch, number, wait_until};

const FRAME_BYTES: u32 = 1046;
const SECONDS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Command {
    Run,
    Soak,
    Accept,
    Multicast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Loss,
    Stall,
    CatchUpAtPolicer,
    NewNextHop,
    Outage,
    OutageOfSpreadFlow,
}

/// Two hosts on a bridge, which counts the flow and what each rule drops of it.
struct Bridged {
    rig: Rig,
    scratch: Scratch,
}

impl Bridged {
    fn new() -> Self {
        let rig = Rig::shaped("pfifo");
        rig.middle.sh("ip link set dev hop type bridge mcast_snooping 0");
        rig.middle.sh(&format!(
            "nft 'table bridge t {{ chain gate {{ }}; chain drops {{ counter drop; }};
                  chain c {{ type filter hook forward priority 0; {DATA} counter jump gate; }}; }}'"
        ));
        rig.b.sh("echo 1 > /proc/sys/net/ipv4/conf/vb/arp_notify");
        Self { rig, scratch: Scratch::default() }
    }

    fn counted(&self, chain: &str) -> f64 {
        let rules = self.rig.middle.sh(&format!("nft list chain bridge t {chain}"));
        rules.split("counter packets ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    /// Drops the packets that match `rule`, while `meanwhile` lasts.
    fn drop_while(&self, rule: &str, meanwhile: impl FnOnce()) {
        self.rig.middle.sh(&format!("nft add rule bridge t gate {rule} jump drops"));
        meanwhile();
        self.rig.middle.sh("nft flush chain bridge t gate");
    }

    fn write(&self, name: &str, text: String) -> String {
        std::fs::write(self.scratch.path(name), text).unwrap();
        self.scratch.path(name)
    }

    /// Returns the process that gives the result, and the one that sends if that is another.
    fn start(&mut self, command: Command, pps: u32, spread: u32) -> (Process, Option<Process>) {
        let load = format!("--frame-size {FRAME_BYTES} --rate {pps}pps --time {SECONDS}s");
        match command {
            Command::Run => (self.rig.a.start(&format!("run {B} {load} --spread {spread} --interval 5s")), None),
            Command::Soak => {
                let flow = format!("from = '{A}'\nto = '{B}'\nsize = 1000\nrate = '{pps}pps'\nspread = {spread}");
                let plan =
                    self.write("plan.toml", format!("duration = '{SECONDS}s'\ninterval = '3s'\n[[flow]]\n{flow}"));
                let sender = self.rig.a.serve("");
                (self.rig.b.start(&format!("soak {plan}")), Some(sender))
            }
            Command::Accept => {
                let top = "circuit = 'LAB'\ndirection = 'forward'\nrates = 'frame'\nsteps = 1\nstep_time = '100ms'";
                let service = format!("name = 'data'\nframe_size = {FRAME_BYTES}\ncir = '{}'", 8 * FRAME_BYTES * pps);
                let file =
                    self.write("circuit.toml", format!("{top}\nhold_time = '{SECONDS}s'\n[[service]]\n{service}"));
                (self.rig.a.start(&format!("accept {B} --circuit {file} --spread {spread}")), None)
            }
            Command::Multicast => {
                self.rig.server = None;
                let group = "233.252.0.1:7230";
                let mut listener =
                    self.rig.b.start(&format!("listen {group} --format wirepace --interface vb --time 4s"));
                listener.await_text("listening to");
                (listener, Some(self.rig.a.start(&format!("run {group} --interface va {load}"))))
            }
        }
    }

    fn inject(&self, fault: Fault, sender: &Process) {
        let wait = |ms| sleep(Duration::from_millis(ms));
        let stall = |ms| {
            sender.signal("STOP");
            wait(ms);
            sender.signal("CONT");
        };
        match fault {
            Fault::Loss => self.drop_while("numgen inc mod 10 5", || wait(500)),
            Fault::Stall => stall(1200),
            Fault::CatchUpAtPolicer => self.drop_while("limit rate over 5100/second burst 15 packets", || {
                for _ in 0..6 {
                    stall(7);
                    wait(200);
                }
            }),
            Fault::NewNextHop => self.drop_while("", || {
                drop(self.rig.b.sh("sleep 0.2; ip link set dev vb address 02:00:00:00:09:01; sleep 0.2"))
            }),
            Fault::Outage | Fault::OutageOfSpreadFlow => self.drop_while("", || wait(1200)),
        }
    }
}

fn check(command: Command, fault: Fault) {
    let mut bridged = Bridged::new();
    let pps = if fault == Fault::CatchUpAtPolicer { 5000 } else { 400 };
    let (process, sender) = bridged.start(command, pps, if fault == Fault::OutageOfSpreadFlow { 4 } else { 1 });
    // `accept` first runs a short step, up to three times.
    wait_until("the load is running", || bridged.counted("c") > 0.35 * f64::from(pps));
    bridged.inject(fault, sender.as_ref().unwrap_or(&process));
    let finished = process.finish();
    let document = finished.document(finished.status.filter(|status| *status <= 1).unwrap_or(0));
    let flows = document["trials"].as_array().unwrap().iter().map(|trial| &trial["flows"][0]);
    let flow = flows.into_iter().find(|flow| number(flow, "sender.packets") > f64::from(pps) / 2.0).unwrap();

    let case = format!("{command:?}, {fault:?}: {flow}");
    let (dropped, lost) = (bridged.counted("drops"), |place: &str| number(flow, &format!("lost.{place}")));
    assert_eq!(dropped > 0.0, fault != Fault::Stall, "{case}");
    assert_eq!([lost("total"), lost("path") + lost("unattributed")], [dropped; 2], "{case}");
    if command == Command::Multicast {
        // A listener can't see the sender's port, so it proves only that the loss was not its own.
        return assert_eq!([lost("path"), number(flow, "lost_upstream")], [0.0, dropped], "{case}");
    }
    // A pause of this machine can put any loss just after it in doubt.
    let by_catching_up = flow["sender"]["catch_up_loss"].as_f64().unwrap_or(0.0);
    match fault {
        Fault::NewNextHop => assert_eq!(lost("path"), 0.0, "{case}"),
        Fault::CatchUpAtPolicer => assert!(by_catching_up > 0.0 && by_catching_up == lost("unattributed"), "{case}"),
        _ => assert_eq!(lost("path") + by_catching_up, dropped, "{case}"),
    }
    let outages: Vec<&Value> = flow["outages"].as_array().unwrap().iter().collect();
    match (fault, &outages[..]) {
        (Fault::Outage | Fault::OutageOfSpreadFlow, [outage]) => {
            let packets = number(outage, "duration_ns") / 1e9 * f64::from(pps);
            assert!((0.98 * dropped..1.3 * dropped).contains(&packets) && outage["place"] == "path", "{case}");
        }
        (Fault::Loss | Fault::Stall | Fault::CatchUpAtPolicer | Fault::NewNextHop, []) => {}
        _ => panic!("{case}"),
    }
}

#[test]
fn every_command_books_each_fault_alike() {
    let faults = [
        Fault::Loss,
        Fault::Stall,
        Fault::CatchUpAtPolicer,
        Fault::NewNextHop,
        Fault::Outage,
        Fault::OutageOfSpreadFlow,
    ];
    for fault in faults {
        scope(|scope| {
            for command in [Command::Run, Command::Soak, Command::Accept, Command::Multicast] {
                scope.spawn(move || check(command, fault));
            }
        });
    }
}
