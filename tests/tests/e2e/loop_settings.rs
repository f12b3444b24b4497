//! `--loop` leaves its ports as it found them, or refuses them.

use wirepace_tests::{Host, Scratch, wait_until};

use crate::BRIEF;

const ROUTED: &str = "--addresses 198.18.0.2/24,198.18.1.2/24 --gateways 198.18.0.1,198.18.1.1";

/// A host whose ports `out` and `in` have no addresses, and a router between them.
fn around_a_router() -> (Host, Host) {
    let (host, router) = (Host::default(), Host::default());
    for (network, port) in ["out", "in"].into_iter().enumerate() {
        host.cable(port, &router, &format!("r{network}"), 1);
        router.sh(&format!("ip addr add 198.18.{network}.1/24 dev r{network}"));
    }
    router.sh("echo 1 > /proc/sys/net/ipv4/ip_forward");
    (host, router)
}

fn with_a_cable() -> Host {
    let host = Host::default();
    host.sh("ip link add out type veth peer name in; ip link set dev out up; ip link set dev in up");
    host
}

/// What is set on the two ports. It is shorter while one is away.
fn settings(host: &Host) -> String {
    host.sh("cd /proc/sys/net; grep -rs . ipv[46]/conf/out ipv[46]/conf/in ipv[46]/neigh/out ipv[46]/neigh/in | sort
        tc qdisc show | sort; ip -4 route show table all; ip -6 route show proto boot; ip neigh show nud permanent; ip -o addr show | grep -o 'fe80::77/' || true")
}

#[test]
fn sysctls_routes_and_link_local_addresses_are_put_back_even_after_sigkill() {
    let ((routed, _router), scratch) = (around_a_router(), Scratch::default());
    for (number, (host, options)) in [(routed, ROUTED), (with_a_cable(), "--engine kernel")].iter().enumerate() {
        host.sh("cd /proc/sys/net; echo 2 > ipv4/conf/in/arp_announce; echo 1 > ipv6/conf/out/disable_ipv6
            echo 1234 > ipv4/neigh/in/retrans_time_ms; ip addr add fe80::77/64 dev in
            ip route add 198.19.7.0/24 dev in table 7; ip route add 2001:2:0:7::/64 dev in metric 9
            ip route add 2001:2:0:8::/64 via 2001:2:0:7::1 dev in");
        let before = settings(host);
        host.run(&format!("run --loop out,in {options} {BRIEF}")).document(0);
        assert_eq!(settings(host), before);

        let file = number.to_string();
        let load = format!("--rate 100pps --time 60s --interval 50ms --output {}", scratch.path(&file));
        let client = host.start(&format!("run --loop out,in {options} {load}"));
        scratch.await_intervals(&file, 1);
        drop(client);
        wait_until("the settings are back", || settings(host) == before);
    }
}

#[test]
fn a_port_that_would_lose_a_setting_is_refused() {
    for (setting, named) in [
        ("tc qdisc add dev in root tbf rate 1gbit burst 99000 limit 999000", "tbf"),
        ("ip route add 198.19.7.0/24 nexthop dev in nexthop dev out", "198.19.7.0/24"),
        ("ip route add 2001:2:0:7::/64 dev in expires 999", "2001:2:0:7::/64"),
        ("ip neigh add 198.19.7.1 lladdr 02:00:00:00:00:07 dev in", "198.19.7.1"),
        ("echo 1400 > /proc/sys/net/ipv6/conf/in/mtu", "1400"),
    ] {
        let host = with_a_cable();
        host.sh(setting);
        let before = settings(&host);
        for options in [ROUTED, "--engine kernel"] {
            host.run(&format!("run --loop out,in {options} {BRIEF}")).assert_refused(3, &["port-has-settings", named]);
        }
        assert_eq!(settings(&host), before);
    }
    // OUT stays where it is, and Linux would drop its routes with the address that it got for the run.
    let host = with_a_cable();
    host.sh("ip route add 198.19.7.0/24 dev out");
    host.run(&format!("run --loop out,in --engine kernel {BRIEF}")).assert_refused(3, &["198.19.7.0/24"]);
}
