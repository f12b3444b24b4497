//! A namespace with a veth pair, and a shell in it.

use std::process::Command;

use wirepace_sys::namespace::Namespace;

pub fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `test` in a namespace of its own, whose `va` has the index 77.
pub fn with_veth(test: impl FnOnce() + Send) {
    let namespace = Namespace::create().expect("a namespace needs root; `cargo xtask test` arranges that");
    let work = || {
        sh("ip link add va index 77 numrxqueues 3 numtxqueues 2 type veth peer vb numrxqueues 2 numtxqueues 3
            ip link set lo up");
        test();
    };
    namespace.run(work).unwrap();
}
