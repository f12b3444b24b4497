//! A network namespace to run things in.

use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;

use serde_json::Value;
use wirepace_sys::link::Link;
use wirepace_sys::namespace::Namespace;

use crate::process::{Finished, Process, binary};

const KEY: &str = "the key that the tests share";

pub struct Host(Namespace);

impl Default for Host {
    fn default() -> Self {
        let host = Self(Namespace::create().expect("making a namespace needs root; `cargo xtask test` arranges that"));
        host.sh("ip link set dev lo up");
        host
    }
}

impl Host {
    /// For a guest, whose own namespace has its NICs.
    pub fn current() -> Self {
        Self(Namespace::current().unwrap())
    }

    /// What `ip` takes after `netns`.
    pub fn handle(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_fd().as_raw_fd())
    }

    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.0.run(work).unwrap()
    }

    /// Starts a shell script, in which `$WIREPACE` is the binary.
    pub fn spawn(&self, script: &str) -> Process {
        self.inside(|| {
            Process::spawn(Command::new("sh").args(["-ec", script]).env("WIREPACE", binary()).env("WIREPACE_KEY", KEY))
        })
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let finished = self.spawn(script).finish();
        assert_eq!(finished.status, Some(0), "{script}: {}", finished.err);
        finished.out
    }

    /// Starts `wirepace ARGUMENTS --json`.
    pub fn start(&self, arguments: &str) -> Process {
        self.spawn(&format!("exec \"$WIREPACE\" {arguments} --json"))
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Finished {
        self.start(arguments).finish()
    }

    /// The summary of an experiment that must succeed.
    #[track_caller]
    pub fn summary(&self, arguments: &str) -> Value {
        self.run(arguments).document(0)["summary"].take()
    }

    pub fn serve(&self, options: &str) -> Process {
        self.serve_by("", options)
    }

    /// `launcher` is a command that runs the one after it.
    pub fn serve_by(&self, launcher: &str, options: &str) -> Process {
        let mut server = self.spawn(&format!("exec {launcher} \"$WIREPACE\" serve {options}"));
        server.await_text("Listening");
        server
    }

    /// Adds an nftables rule at a hook, such as `input`, `forward` or `output`.
    #[track_caller]
    pub fn filter(&self, hook: &str, rule: &str) {
        let chain = format!("add chain inet faults at_{hook} {{ type filter hook {hook} priority -150; }}");
        self.sh(&format!("nft 'add table inet faults; {chain}; add rule inet faults at_{hook} {rule}'"));
    }

    /// Removes what [`Self::filter`] added.
    pub fn clear_filters(&self) {
        self.sh("nft 'add table inet faults; delete table inet faults'");
    }

    /// The packets that the `counter` of each of those rules has counted.
    pub fn filtered(&self) -> Vec<u64> {
        let rules = self.sh("nft list ruleset");
        rules.split("counter packets ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap()).collect()
    }

    pub fn link(&self, name: &str) -> Option<Link> {
        self.inside(|| Link::by_name(name).ok())
    }

    pub fn has_xdp(&self, name: &str) -> bool {
        self.link(name).unwrap().xdp_program.is_some()
    }

    /// Joins an interface here to one of `other`, at MTU 9000.
    pub fn cable(&self, name: &str, other: &Self, other_name: &str, queues: u32) {
        let sizes = format!("mtu 9000 numtxqueues {queues} numrxqueues {queues}");
        self.sh(&format!(
            "ip link add name {name} {sizes} type veth peer name {other_name} netns {} {sizes}",
            other.handle()
        ));
        self.sh(&format!("ip link set dev {name} up"));
        other.sh(&format!("ip link set dev {other_name} up"));
    }
}
