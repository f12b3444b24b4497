//! Qdiscs, firewalls and routing rules, as `tc`, `nft` and `ip` set them. Needs root.

#![allow(clippy::unwrap_used)]

mod rig;

use std::net::UdpSocket;

use wirepace_sys::firewall::{self, Traffic};
use wirepace_sys::link::Link;
use wirepace_sys::{qdisc, route};

use crate::rig::{sh, with_veth};

const ADDRESSED: &str = "sysctl -qw net.ipv6.conf.all.disable_ipv6=1; ip link set va up; ip link set vb up
    ip addr add 198.18.0.1/24 dev va; ip neigh add 198.18.0.2 lladdr 02:00:00:00:00:02 dev va";

#[test]
fn a_shaper_has_the_rate_that_was_set() {
    with_veth(|| {
        let classes = "handle 1: htb default 1; tc class add dev va parent 1: classid 1:1 htb rate 1mbit ceil 7mbit";
        for (qdisc, kind, rate_bps) in [
            ("pfifo", "pfifo", None),
            ("tbf rate 10mbit burst 20000 limit 60000", "tbf", Some(10e6)),
            ("tbf rate 40gbit burst 900000 limit 900000", "tbf", Some(40e9)),
            (classes, "htb", Some(7e6)),
        ] {
            sh(&format!("tc qdisc add dev va root {qdisc}"));
            let found = qdisc::of_interface(77).unwrap().remove(0);
            assert_eq!((found.kind.as_str(), found.shapes, found.rate_bps), (kind, rate_bps.is_some(), rate_bps));
            sh("tc qdisc del dev va root");
        }
    });
}

#[test]
fn a_shaper_counts_what_it_sent_holds_and_dropped() {
    with_veth(|| {
        // The bucket holds 2 frames of 1000 bytes, and the queue 3.
        sh(&format!("{ADDRESSED}; tc qdisc add dev va root tbf rate 800bit burst 2100 limit 3100"));
        let socket = UdpSocket::bind("198.18.0.1:0").unwrap();
        for _ in 0..9 {
            socket.send_to(&[0; 958], "198.18.0.2:9").unwrap();
        }
        let found = qdisc::of_interface(77).unwrap()[0].counters;
        assert_eq!((found.sent_packets, found.sent_bytes, found.backlog_bytes, found.drops), (2, 2000, 3000, 4));
        assert!(found.overlimits > 0);
    });
}

#[test]
fn only_a_chain_that_can_drop_the_hosts_own_udp_is_a_firewall() {
    with_veth(|| {
        let interface = &Link::by_index(77).unwrap();
        for (family, hook, rules, [incoming, outgoing]) in [
            ("inet", "input", "policy drop", [Some("base"), None]),
            ("ip", "output", "udp dport 9 reject", [None, Some("base")]),
            ("inet", "prerouting", "jump inner", [Some("inner"), None]),
            ("netdev", "egress device va", "limit rate over 9/second drop", [None, Some("base")]),
            ("netdev", "ingress device vb", "drop", [None, None]),
            ("inet", "forward", "policy drop", [None, None]),
            ("ip6", "input", "drop", [None, None]),
            ("inet", "input", "tcp dport 22 drop; counter accept", [None, None]),
        ] {
            let base = format!("chain base {{ type filter hook {hook} priority 0; {rules}; }}");
            sh(&format!("nft 'flush ruleset; table {family} t {{ chain inner {{ drop; }}; {base}; }}'"));
            for (is_outgoing, chain) in [(false, incoming), (true, outgoing)] {
                let found = firewall::dropping_chain(Traffic { interface, is_outgoing, is_ipv6: false }).unwrap();
                assert_eq!(found, chain.map(|chain| ("t".into(), chain.into())), "{family} {hook} {rules}");
            }
        }
    });
}

#[test]
fn a_rule_on_marks_counts_only_if_it_leads_elsewhere() {
    with_veth(|| {
        sh(&format!("{ADDRESSED}; ip route add 198.18.9.0/24 dev vb table 9; ip rule add fwmark 7 table 9"));
        let socket = UdpSocket::bind("198.18.0.1:0").unwrap();
        let (from, to) = (socket.local_addr().unwrap(), "198.18.0.2:9".parse().unwrap());
        let socket = socket.into();
        let marks = || route::by_marks(&socket, from, to).unwrap().iter().map(|(mark, _)| *mark).collect::<Vec<_>>();
        assert_eq!(marks(), [0]);
        sh("ip route add default dev vb table 9");
        assert_eq!(marks(), [0, 7]);
    });
}
