//! `inspect`, on dumps of devices that the test makes up, with `lspci -F` as the oracle.

use serde_json::{Value, json};
use wirepace_tests::{Host, Rig, Scratch, expect};

struct Config(Vec<u8>);

impl Config {
    fn put(mut self, at: usize, value: u32, bytes: usize) -> Self {
        self.0[at..at + bytes].copy_from_slice(&value.to_le_bytes()[..bytes]);
        self
    }

    /// An Ethernet controller whose list holds power management, and then whatever is at 0x60.
    fn card() -> Self {
        Self(vec![0; 4096])
            .put(0, 0x10fb_8086, 4)
            .put(6, 0x10, 2)
            .put(0x0a, 0x0200, 2)
            .put(0x34, 0x40, 1)
            .put(0x40, 0x6001, 2)
    }

    /// Each pair is what it can do and what it does. Sizes and speeds are the registers' codes.
    fn express(self, port_type: u32, speed: [u32; 2], width: [u32; 2], mps: [u32; 2], mrrs: u32) -> Self {
        let device = self.put(0x60, 0x10, 2).put(0x62, port_type << 4 | 2, 2).put(0x64, mps[0], 4).put(
            0x68,
            mrrs << 12 | mps[1] << 5,
            2,
        );
        device.put(0x6c, 3 << 10 | width[0] << 4 | speed[0], 4).put(0x72, width[1] << 4 | speed[1], 2)
    }

    fn bridge_to(self, bus: u32) -> Self {
        self.put(0x0a, 0x0604, 2).put(0x0e, 1, 1).put(0x19, bus << 8 | bus, 2)
    }

    fn dump(&self, address: &str) -> String {
        let row = |(index, bytes): (usize, &[u8])| {
            format!("{:02x}:{}\n", index * 16, bytes.iter().map(|byte| format!(" {byte:02x}")).collect::<String>())
        };
        format!("{address} A device\n{}\n", self.0.chunks(16).enumerate().map(row).collect::<String>())
    }
}

fn inspect(dump: impl AsRef<[u8]>, options: &str) -> Value {
    let scratch = Scratch::default();
    std::fs::write(scratch.path("dump"), dump).unwrap();
    Host::default().summary(&format!("inspect --pci-dump {} {options}", scratch.path("dump")))
}

fn lspci(dump: &str, options: &str) -> String {
    let scratch = Scratch::default();
    std::fs::write(scratch.path("dump"), dump).unwrap();
    Host::default().sh(&format!("lspci -F {} {options}", scratch.path("dump")))
}

fn kinds(found: &Value) -> Vec<&str> {
    found["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[test]
fn every_field_reads_as_lspci_reads_it() {
    let express = (1..=5).map(|code| {
        Config::card().express(0, [5, code], [16, 1 << (code - 1)], [5, code - 1], 5 - code).put(0x70, code % 4, 2)
    });
    let pcix =
        (0..4).map(|code| Config::card().put(0x60, 7, 2).put(0x62, code << 2, 2).put(0x64, 3 << 21 | 3 << 16, 4));
    let dump: String =
        express.chain(pcix).enumerate().map(|(bus, config)| config.dump(&format!("{:02x}:00.0", bus + 1))).collect();
    let (found, decoded) = (inspect(&dump, ""), lspci(&dump, "-vv"));
    let pairs: Vec<_> = found["devices"].as_array().unwrap().iter().zip(decoded.split("\n\n")).collect();
    assert_eq!(pairs.len(), 9);
    for (device, theirs) in pairs {
        let (pcie, pcix, theirs) =
            (&device["pcie"], &device["pcix"], theirs.replace(" (downgraded)", "").replace(" (ok)", ""));
        let speed = |key: &str| pcie[key].as_f64().unwrap_or_default();
        let aspm = pcie["aspm"]
            .as_array()
            .map(|states| states.iter().map(|state| format!("{} ", state.as_str().unwrap())).collect::<String>());
        let phrases = match aspm {
            Some(aspm) => vec![
                format!("Port #0, Speed {}GT/s, Width x{},", speed("max_speed_gts"), pcie["max_width"]),
                format!("LnkSta:\tSpeed {}GT/s, Width x{}\n", speed("speed_gts"), pcie["width"]),
                format!("DevCap:\tMaxPayload {} bytes", pcie["max_mps"]),
                format!("MaxPayload {} bytes, MaxReadReq {} bytes", pcie["mps"], pcie["mrrs"]),
                format!("LnkCtl:\tASPM {aspm}{}", if aspm.is_empty() { "Disabled" } else { "Enabled" }),
            ],
            None => vec![
                format!("RBC={} ", pcix["mmrbc"]),
                format!("DMMRBC={} ", pcix["max_mmrbc"]),
                format!("{}bit+ {}MHz+", pcix["bus_bits"], pcix["max_mhz"]),
            ],
        };
        phrases.iter().for_each(|phrase| assert!(theirs.contains(phrase), "{phrase:?} is not in {theirs}"));
    }
}

/// A card for 5 GT/s x8 that trained at x2, with a receiver error logged, under a root port that can do more.
fn narrow_card() -> String {
    let card = Config::card().express(0, [2, 2], [8, 2], [2, 0], 2).put(0x100, 0x0001_0001, 4).put(0x110, 1, 4);
    Config::card().bridge_to(3).express(4, [3, 2], [16, 2], [1, 0], 2).dump("00:02.0") + &card.dump("03:00.0")
}

#[test]
fn a_narrow_link_is_found_however_the_dump_was_sent() {
    let dump = narrow_card();
    let found = inspect(&dump, "--line-rate 10G");
    assert_eq!(kinds(&found), ["link-downgraded", "below-line-rate", "link-errors", "small-mps"]);
    assert!(
        found["findings"][0]["evidence"].as_str().unwrap().contains("5 GT/s x2, and both ends can do 5 GT/s x8"),
        "{found}"
    );
    assert!(lspci(&dump, "-vv").contains("RxErr+"));

    let utf_16: Vec<u8> = format!("\u{feff}{dump}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let quoted =
        format!("Hello, here it is:\r\n{}", dump.lines().map(|line| format!("> {line} \r\n")).collect::<String>());
    for other in [
        utf_16,
        quoted.into(),
        dump.replace('\n', "\r").into(),
        dump.to_uppercase().into(),
        lspci(&dump, "-D -vvv -xxxx").into(),
    ] {
        let again = inspect(other, "--line-rate 10G");
        assert_eq!((&again["findings"], &again["ceilings"]), (&found["findings"], &found["ceilings"]));
    }
}

#[test]
fn a_virtual_functions_reserved_registers_give_no_finding() {
    let port = Config::card().bridge_to(3).express(4, [3, 3], [8, 8], [1, 1], 2).dump("00:02.0");
    let physical = Config::card().express(0, [3, 3], [8, 8], [2, 1], 2).dump("03:00.0");
    let function = |speed, width| Config::card().express(0, [3, speed], [8, width], [2, 0], 0);
    let (no_lanes, no_vendor) = (function(0, 0).dump("03:00.1"), function(3, 8).put(0, u32::MAX, 4).dump("03:00.2"));
    let named = function(3, 8).dump("03:00.3").replace("A device", "Ethernet controller: A card's Virtual Function");
    let as_text = lspci(&[&*port, &physical, &no_lanes].concat(), "-vv");
    for dump in [[port, physical, no_lanes, no_vendor, named].concat(), as_text] {
        let found = inspect(dump, "--line-rate 40G");
        assert_eq!(kinds(&found), [""; 0], "{found}");
        expect(&found, json!({"devices.2.is_virtual_function": true, "devices.2.pcie.mps": null, "ceilings.1": null}));
    }
}

#[test]
fn a_slot_is_judged_by_all_its_ports_and_only_by_what_they_can_do() {
    let card = |ports: u32, name: &str, speed, width| -> String {
        let function =
            |number| Config::card().express(0, [speed; 2], [width; 2], [1, 1], 2).dump(&format!("03:00.{number}"));
        (0..ports).map(function).collect::<String>().replace("A device", name)
    };
    // 8 GT/s x16 carries about 105 Gbit/s, 5 GT/s x4 about 13, and 2.5 GT/s x4 about 6.
    for (dump, rate, wanted) in [
        (card(1, "A card", 3, 16), "100G", &["below-line-rate-both-ways"][..]),
        (card(2, "A card", 3, 16), "100G", &["shared-link", "below-line-rate-both-ways", "below-line-rate-both-ways"]),
        (card(2, "A card", 3, 16), "40G", &[]),
        (card(4, "A Gigabit card", 2, 4), "10G", &[]),
        (card(2, "A card", 1, 4), "10G", &[]),
        (card(1, "A 10-Gigabit card", 1, 4), "10G", &["below-line-rate"]),
    ] {
        let found = inspect(dump, &format!("--line-rate {rate}"));
        assert_eq!(kinds(&found), wanted, "{}", found["findings"]);
    }
}

#[test]
fn a_damaged_dump_gets_a_message() {
    let good = || Config::card().express(0, [2, 2], [8, 8], [1, 1], 2);
    let rows = |config: Config, keep: &dyn Fn(usize) -> bool| {
        config
            .dump("01:00.0")
            .lines()
            .enumerate()
            .filter(|(line, _)| keep(*line))
            .map(|(_, line)| format!("{line}\n"))
            .collect::<String>()
    };
    for (dump, problem) in [
        (rows(good(), &|line| line <= 4), "beyond the 64 bytes"),
        (rows(good(), &|line| line <= 7), "cut short"),
        (rows(good(), &|line| line <= 2), "only 32 bytes"),
        (rows(good(), &|line| line != 6), "line 7 is at offset 0x60"),
        (rows(good().put(0x41, 0x40, 1), &|_| true), "loops at 0x40"),
        (rows(good().put(0x41, 0x08, 1), &|_| true), "into the header"),
        (rows(Config(vec![0xff; 256]), &|_| true), "off or gone"),
    ] {
        let device = &inspect(&dump, "")["devices"][0];
        assert!(device["problems"].to_string().contains(problem) && device["pcie"].is_null(), "{problem}: {device}");
    }
    expect(
        &inspect(rows(good().put(0x100, 0x1001_0002, 4), &|_| true), ""),
        json!({"devices.0.pcie.width": 8, "devices.0.problems.0": "a capability list loops at 0x100"}),
    );
    expect(
        &inspect(rows(good().put(6, 0, 2), &|_| true), ""),
        json!({"devices.0.pcie": null, "devices.0.problems": []}),
    );
    Host::default().run("inspect --pci-dump /etc/passwd").assert_refused(2, &["lspci -xxxx"]);
}

/// Every port type, speed, size and ASPM state, each error flag that `lspci` names, and PCI-X.
fn varied_devices() -> String {
    let express = (0..).zip([0, 1, 4, 5, 6, 7, 8, 9, 10]).map(|(n, port_type)| {
        let device = if (4..=8).contains(&port_type) { Config::card().bridge_to(n + 2) } else { Config::card() };
        device.express(port_type, [5, n % 5 + 1], [16, 1 << (n % 5)], [5, n % 6], 5 - n % 6).put(0x70, n % 4, 2)
    });
    let logged = |at, bit: u32| {
        Config::card().express(0, [3, 3], [8, 8], [1, 1], 2).put(0x100, 0x0001_0001, 4).put(at, 1 << bit, 4)
    };
    let uncorrectable = [4, 5].into_iter().chain(12..=21).map(|bit| logged(0x104, bit));
    let correctable = [0, 6, 7, 8, 12, 13].map(|bit| logged(0x110, bit));
    let pcix = (0..)
        .zip([0, 3 << 16, 1 << 30, 1 << 31])
        .map(|(code, status)| Config::card().put(0x60, 7, 2).put(0x62, code << 2, 2).put(0x64, 3 << 21 | status, 4));
    let all = express.chain(uncorrectable).chain(correctable).chain(pcix);
    all.enumerate().map(|(bus, config)| config.dump(&format!("{:02x}:00.0", bus + 1))).collect()
}

#[test]
fn decoded_text_reads_as_the_bytes_do() {
    let without = |mut found: Value, keys: &[&str]| {
        for device in found["devices"].as_array_mut().unwrap() {
            keys.iter().for_each(|key| device[key] = Value::Null);
        }
        found
    };
    let dump = varied_devices();
    let from_bytes = inspect(&dump, "--line-rate 10G");
    assert_eq!(from_bytes["devices"].as_array().unwrap().len(), 31);
    let text = lspci(&dump, "-vv");
    // As a mail program would, but for the lines with the addresses.
    let wrap = |line: &str| if line.starts_with('\t') { line.replace(' ', "\r\n>\u{a0}") } else { line.to_owned() };
    let mailed: String = text.lines().map(|line| format!("> {}\r\n", wrap(line))).collect();
    let coloured = text.replace("Lnk", "\x1b[01;31m\x1b[KLnk\x1b[m\x1b[K");
    let from_the_web = text.replace(' ', "\u{a0}");
    for text in [text.replace('\t', ""), text.to_uppercase(), mailed, coloured, from_the_web, text] {
        let keys = ["name", "id"];
        assert_eq!(without(inspect(text, "--line-rate 10G"), &keys), without(from_bytes.clone(), &keys));
    }
    for options in ["-vvv -nn -D", "-vv -n", "-vvx", "-vvxxx"] {
        let from_text = inspect(lspci(&dump, options), "--line-rate 10G");
        assert_eq!(without(from_text, &["name"]), without(from_bytes.clone(), &["name"]), "{options}");
    }
}

#[test]
fn older_and_newer_wordings_are_read() {
    let oldest = "05:00.0 Class 0200: 14c1:0008
        Capabilities: [5c] Express Endpoint IRQ 0
            Device: Supported: MaxPayload 2048 bytes, PhantFunc 0, ExtTag-
            Device: MaxPayload 256 bytes, MaxReadReq 1024 bytes
            Link: Supported Speed 2.5Gb/s, Width x8, ASPM L0s L1, Port 0
            Link: ASPM L0s Enabled RCB 64 bytes CommClk- ExtSynch-
            Link: Speed 2.5Gb/s, Width x4";
    expect(
        &inspect(oldest, "")["devices"][0],
        json!({"is_network": true, "id": "14c1:0008", "pcie.speed_gts": 2.5, "pcie.width": 4, "pcie.max_width": 8,
            "pcie.mps": 256, "pcie.max_mps": 2048, "pcie.mrrs": 1024, "pcie.aspm": ["L0s"]}),
    );
    let newest = "05:00.0 Infiniband controller: A card
        Capabilities: [60] Express (v2) Endpoint, IntMsgNum 0
            DevCap: MaxPayload 512 bytes, PhantFunc 0
            DevCtl: CorrErr+ NonFatalErr+ FatalErr+ UnsupReq-
                MaxPayload 512 bytes, MaxReadReq 4096 bytes
            LnkCap: Port #0, Speed 32GT/s, Width x16, ASPM not supported
            LnkCtl: ASPM Disabled; RCB 64 bytes, LnkDisable- CommClk+
            LnkSta: Speed 16GT/s (downgraded), Width x16 (ok)
            LnkCtl2: Target Link Speed: 32GT/s, EnterCompliance- SpeedDis-
        Capabilities: [100 v2] Advanced Error Reporting
            UESta: DLP- SDES- TLP- FCP- CmpltTO- CmpltAbrt- UnxCmplt- RxOF- MalfTLP-
                ECRC- UnsupReq+ ACSViol- UncorrIntErr+ BlockedTLP-
            UEMsk: DLP+
            CESta: RxErr- BadTLP+ BadDLLP- Rollover- Timeout- AdvNonFatalErr+";
    expect(
        &inspect(newest, "")["devices"][0],
        json!({"is_network": true, "pcie.speed_gts": 16.0, "pcie.max_speed_gts": 32.0, "pcie.width": 16, "pcie.mrrs": 4096,
            "aer_flags": ["bad TLP", "uncorrectable 0x400000"]}),
    );
    let problems = |text: &str| inspect(text, "")["devices"][0]["problems"].to_string();
    assert!(problems(&newest.replace("16GT/s", "unknown")).contains("too old to name its speed"));
    let codes = "02:01.0 Ethernet controller: A card
        Control: I/O+ Mem+
        Capabilities: [e4] PCI-X non-bridge device.
            Command: DPERE- ERO+ RBC=0 OST=0
            Status: Bus=0 Dev=0 Func=0 64bit- 133MHz- SCD- USC-, DC=simple, DMMRBC=0";
    assert!(problems(codes).contains("mmrbc"));
}

#[test]
fn an_excerpt_gives_what_it_holds_and_says_what_it_lacks() {
    let text = lspci(&narrow_card(), "-vv");
    let (_, card) = text.split_once("\n\n").unwrap();
    let grep = |text: &str, words: &[&str]| -> String {
        let wanted = text.lines().filter(|line| words.iter().any(|word| line.contains(word)));
        wanted.map(|line| format!("{line}\n")).collect()
    };
    let has_problem = |found: &Value, problem| found["devices"][0]["problems"].to_string().contains(problem);

    let alone = inspect(card, "--line-rate 10G");
    assert_eq!(kinds(&alone), ["link-downgraded", "below-line-rate", "link-errors", "small-mps"]);
    assert!(has_problem(&alone, "the bridge above it"), "{alone}");

    let link = inspect(grep(card, &["LnkCap:", "LnkSta:"]), "");
    expect(
        &link,
        json!({"devices.0.address": "unknown", "devices.0.pcie.width": 2, "devices.0.pcie.mps": null, "ceilings": []}),
    );
    assert_eq!(kinds(&link), ["link-downgraded"]);
    assert!(["address", "MPS and MRRS", "ASPM"].iter().all(|problem| has_problem(&link, problem)), "{link}");

    let sizes = inspect(grep(card, &["LnkSta:", "MaxReadReq"]), "--line-rate 10G");
    assert_eq!(sizes["ceilings"][0]["sizes"], alone["ceilings"][0]["sizes"]);
    assert!(has_problem(&sizes, "LnkCap"), "{sizes}");

    // The root port runs below its best too, which is no fault of its own.
    let both = inspect(grep(&text, &[".0 ", "LnkCap:", "LnkSta:"]), "");
    expect(&both, json!({"findings.0.subject": "0000:03:00.0", "findings.1": null}));
    assert!(has_problem(&both, "which end of its link"), "{both}");

    let cut = format!("{}\n{}", text.split_once("\n\n").unwrap().0, grep(card, &[".0 ", "Control:"]));
    assert!(inspect(cut, "")["devices"][1]["problems"].to_string().contains("no PCIe or PCI-X capability"));

    // Without root, only the first 64 bytes can be read.
    let header_only = narrow_card().lines().take(5).collect::<Vec<_>>().join("\n") + "\n";
    for (text, cause) in [
        (grep(&text, &["LnkCap:", "LnkSta:"]), "several devices"),
        (lspci(&header_only, "-vv"), "without root"),
        (lspci(&narrow_card(), ""), "no configuration space"),
        (lspci(&narrow_card(), "-v"), "no configuration space"),
    ] {
        let scratch = Scratch::default();
        std::fs::write(scratch.path("dump"), text).unwrap();
        let refused = Host::default().run(&format!("inspect --pci-dump {}", scratch.path("dump")));
        refused.assert_refused(2, &[cause, "sudo lspci -vv"]);
    }
}

#[test]
fn an_interface_is_shown_as_ethtool_shows_it_and_left_alone() {
    let rig = Rig::with_queues(3);
    rig.a.sh("ethtool -K va gro on tso off");
    let found = rig.a.summary("inspect va");
    let nic = &found["interfaces"][0];
    expect(
        nic,
        json!({"driver": "veth", "mtu": 9000, "rx_queues": 3, "is_virtual": true, "xdp.native": true, "xdp.zero_copy": false, "xdp_program": null}),
    );
    let is_on = |feature: &str| nic["offloads"].as_array().unwrap().contains(&json!(feature));
    assert_eq!((is_on("rx-gro"), is_on("tx-tcp-segmentation"), &found["devices"]), (true, false, &json!([])));
    assert_eq!(found["host"]["kernel"], rig.a.sh("uname -r").trim());
    rig.a.run("inspect eth9").assert_refused(2, &["eth9", "va"]);
}
