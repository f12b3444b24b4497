//! Plans as people write them, and their mistakes.

use wirepace_core::packet::vdif::Vdif;
use wirepace_core::plan::{Load, Plan, Slot};
use wirepace_core::time::SECOND;
use wirepace_core::units::Rate;

const FLOW: &str = "[[flow]]\nfrom = \"a.example.org\"\nto = \"b.example.org\"\nrate = \"1G\"\n";

#[test]
fn flows_take_defaults_and_hosts_their_keys() {
    let text = r#"duration = "2d"
start = 2030-01-01T00:00:00Z
key_file = "shared.key"
repeat = { every = "15min", for = "10s" }
[defaults]
to = "[2001:2::1]:7000"
rate = "1G"
max_loss = "0.1%"
[[host]]
name = "b.example.org"
key_file = "b.key"
[[flow]]
from = "a.example.org"
size = 1_472
[[flow]]
name = "b"
from = "b.example.org"
vdif = "512M"
station = "Jb"
"#;
    let plan = Plan::parse(text).unwrap();
    assert_eq!(Plan::parse(&text.replace('\n', "\r").replace(' ', "\u{a0}")).unwrap(), plan);
    let [a, b] = &plan.flows[..] else { panic!() };
    assert_eq!(
        (&*a.name, a.load, a.payload_bytes),
        ("a.example.org to 2001:2::1", Load::Rate(Rate::WireBps(1e9)), Some(1472))
    );
    assert_eq!(
        (b.to.port, b.load, b.thresholds.max_loss),
        (7000, Load::Vdif(Vdif { sample_bps: 512_000_000, station: 0x4a62 }), Some(0.001))
    );
    assert_eq!([&a.from, &b.from].map(|site| site.key_file.as_deref().unwrap()), ["shared.key", "b.key"]);

    // `date -ud 2030-01-01 +%s`
    let start = 1_893_456_000 * SECOND;
    assert_eq!(plan.slots_after(0).count(), 192);
    let slot = |from, to| Some(Slot { start_ns: start + from * SECOND, end_ns: start + to * SECOND });
    assert_eq!(plan.slots_after(start + 904 * SECOND).next(), slot(904, 910));
    assert_eq!(plan.slots_after(start + 910 * SECOND).next(), slot(1800, 1810));
}

#[test]
fn a_mistake_is_named_by_its_line() {
    let after = |more: &str| format!("duration = \"1h\"\n{FLOW}{more}\n");
    let before = |more: &str| format!("duration = \"1h\"\n{more}\n{FLOW}");
    for (text, words) in [
        (after("szie = 100"), &["line 6", "szie", "did you mean `size`"][..]),
        (after("max-loss = \"1%\""), &["line 6", "`max_loss`"]),
        (after("size = 17"), &["line 6", "18"]),
        (after("size = [1]"), &["line 6", "one value"]),
        (after("wait = 10"), &["line 6", "unit"]),
        (after("name = “x”"), &["line 6", "straight quotes"]),
        (after("rate = \"2G\""), &["line 6", "duplicate"]),
        (after(FLOW), &["line 6", "two flows"]),
        (after("[[flow]]\nfrom = \"a\"\nto = \"b\""), &["line 6", "no `rate`"]),
        (after("[[host]]\nname = \"a.exmaple.org\""), &["line 7", "did you mean a.example.org"]),
        (before("rate = \"1G\""), &["line 2", "[defaults]"]),
        (before("start = 2030-01-01T00:00:00"), &["line 2", "UTC"]),
        (before("start = 2030-01-01T00:00:00+02:00"), &["line 2", "UTC"]),
        (before("interval = \"1ms\""), &["line 2", "interval"]),
        (before("[repeat]\nevery = \"10s\"\nfor = \"10s\""), &["line 2", "5s"]),
        (before("[defaults]\nrate = \"max\""), &["line 3", "set rate"]),
        (before("").replace("[[flow]]", "[flow]"), &["line 3", "two brackets"]),
        (FLOW.into(), &["`duration` is missing"]),
        ("duration = \"1h\"".into(), &["no flows"]),
        (before(&FLOW.repeat(64)), &["line 259", "64 flows"]),
    ] {
        let failure = Plan::parse(&text).unwrap_err();
        assert!(
            failure.bad_input && words.iter().all(|word| failure.to_string().contains(word)),
            "{failure}: {words:?}"
        );
    }
}
