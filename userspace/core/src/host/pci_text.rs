//! Reads one device from the decoded text of `lspci -vv` or `-vvv`.
//!
//! The text is read as a run of words, since mail and web pages change its indentation and wrap its lines.
//! pciutils 2 labels the registers `Device:` and `Link:`, and later versions `DevCap:`, `LnkSta:` and so on.

use super::pci::{self, Device, PciX, Pcie, Role};
use super::pci_title;

/// The flags of `UESta`, with their bits in the Uncorrectable Error Status register.
const UNCORRECTABLE: [(&str, u32); 22] = [
    ("dlp", 4),
    ("sdes", 5),
    ("tlp", 12),
    ("fcp", 13),
    ("cmpltto", 14),
    ("cmpltabrt", 15),
    ("unxcmplt", 16),
    ("rxof", 17),
    ("malftlp", 18),
    ("ecrc", 19),
    ("unsupreq", 20),
    ("acsviol", 21),
    ("uncorrinterr", 22),
    ("blockedtlp", 23),
    ("atomicopblocked", 24),
    ("tlpblockederr", 25),
    ("poisontlpblocked", 26),
    ("dmwrreqblocked", 27),
    ("idecheck", 28),
    ("misidetlp", 29),
    ("pcrc_check", 30),
    ("tlpxlatblocked", 31),
];
/// The flags of `CESta`, with their bits in the Correctable Error Status register.
const CORRECTABLE: [(&str, u32); 5] = [("rxerr", 0), ("badtlp", 6), ("baddllp", 7), ("rollover", 8), ("timeout", 12)];
const LINK_STATUS: [&[&str]; 2] = [&["lnksta:"], &["link:", "speed"]];
/// A device has each of these at most once.
const SINGLE_WORDS: [&str; 7] = ["devcap:", "devctl:", "lnkcap:", "lnkctl:", "lnksta:", "uesta:", "maxreadreq"];

/// Words in lower case. A label keeps its colon.
#[derive(Clone, Copy)]
struct Words<'a>(&'a [&'a str]);

impl<'a> Words<'a> {
    fn after(self, phrase: &[&str]) -> Option<Self> {
        let at = self.0.windows(phrase.len()).position(|words| words == phrase)?;
        Some(Self(&self.0[at + phrase.len()..]))
    }

    fn until(self, is_end: impl Fn(&str) -> bool) -> Self {
        Self(&self.0[..self.0.iter().position(|word| is_end(word)).unwrap_or(self.0.len())])
    }

    fn has(self, phrase: &[&str]) -> bool {
        self.after(phrase).is_some()
    }

    /// From the first of `labels` that is there, up to the next label.
    fn register(self, labels: &[&[&str]]) -> Option<Self> {
        Some(labels.iter().find_map(|label| self.after(label))?.until(|word| word.ends_with(':')))
    }

    /// The word that follows `name`.
    fn value(self, name: &str) -> Option<&'a str> {
        self.after(&[name])?.0.first().copied()
    }

    /// The rest of the first word that starts with `prefix`.
    fn suffix(self, prefix: &str) -> Option<&'a str> {
        self.0.iter().find_map(|word| word.strip_prefix(prefix))
    }

    /// `None` if it is neither `name+` nor `name-`.
    fn flag(self, name: &str) -> Option<bool> {
        self.0.iter().find_map(|word| match word.strip_prefix(name)? {
            "+" => Some(true),
            "-" => Some(false),
            _ => None,
        })
    }

    /// Each capability's words, without its offset.
    fn capabilities(self) -> impl Iterator<Item = Self> {
        let without_offset = |words: &'a [&'a str]| {
            let offset_end = words.iter().take(2).position(|word| word.ends_with(']'));
            Self(&words[offset_end.map_or(0, |at| at + 1)..])
        };
        self.0.split(|word| *word == "capabilities:").skip(1).map(without_offset)
    }
}

/// Each figure that the text lacks is `None`.
fn speed_and_width(register: Option<Words>) -> (Option<f64>, Option<u32>) {
    let speed = |words: Words| {
        // pciutils 2 writes Gb/s for GT/s.
        let number = words.0.iter().find_map(|word| word.strip_suffix("gt/s").or(word.strip_suffix("gb/s")))?;
        number.parse().ok().filter(|speed| pci::SPEEDS_GTS.contains(speed))
    };
    let width = |words: Words| {
        words.value("width")?.strip_prefix('x')?.parse().ok().filter(|lanes: &u32| (1..=32).contains(lanes))
    };
    (register.and_then(speed), register.and_then(width))
}

/// An empty slot and a virtual function have no lanes, and the text says so.
fn has_no_lanes(register: Option<Words>) -> bool {
    register.is_some_and(|words| words.value("width") == Some("x0"))
}

fn size(number: &str, range: std::ops::RangeInclusive<u32>) -> Option<u32> {
    number.parse().ok().filter(|bytes: &u32| bytes.is_power_of_two() && range.contains(bytes))
}

/// The payload size in use, the largest supported, and the read request size. Their neighbours tell them apart.
fn sizes(words: Words) -> [Option<u32>; 3] {
    let [mut mps, mut max_mps, mut mrrs] = [None; 3];
    for window in words.0.windows(4) {
        match *window {
            ["maxpayload", bytes, "bytes", "maxreadreq"] => mps = Some(bytes),
            ["devcap:" | "supported:", "maxpayload", bytes, "bytes"] => max_mps = Some(bytes),
            ["bytes", "maxreadreq", bytes, "bytes"] => mrrs = Some(bytes),
            _ => {}
        }
    }
    [mps, max_mps, mrrs].map(|bytes| size(bytes?, 128..=16384))
}

fn aspm(words: Words) -> Option<Vec<String>> {
    let control = words.register(&[&["lnkctl:", "aspm"], &["link:", "aspm"]])?;
    let states: &[&str] = match control.0 {
        ["disabled", ..] => &[],
        ["l0s", "enabled", ..] => &["L0s"],
        ["l1", "enabled", ..] => &["L1"],
        ["l0s", "l1", "enabled", ..] => &["L0s", "L1"],
        _ => return None,
    };
    Some(states.iter().map(|state| (*state).to_owned()).collect())
}

/// `express` is the PCIe capability, from its name on.
fn role(express: Words) -> Option<Role> {
    let port_type = express.until(|word| word.ends_with(':'));
    let upper: [&[&str]; 3] = [&["root", "port"], &["downstream"], &["pci/pci-x", "to"]];
    if port_type.has(&["root", "complex"]) {
        Some(Role::Integrated)
    } else if upper.iter().any(|phrase| port_type.has(phrase)) {
        Some(Role::Upper)
    } else {
        ["endpoint", "upstream", "bridge"].iter().any(|word| port_type.has(&[word])).then_some(Role::Lower)
    }
}

fn pcie(words: Words, is_bridge: bool, problems: &mut Vec<String>) -> Option<Pcie> {
    let express = words.capabilities().find(|capability| capability.0.first() == Some(&"express"));
    let capable = words.register(&[&["lnkcap:"], &["link:", "supported"]]);
    let status = words.register(&LINK_STATUS);
    let [mps, max_mps, mrrs] = sizes(words);
    let mut pcie = Pcie { mps, max_mps, mrrs, aspm: aspm(words), ..Pcie::default() };
    if express.or(capable).or(status).is_none() && pcie == Pcie::default() {
        return None;
    }
    // Only a bridge can be the upper end of a link.
    pcie.role = express.and_then(role).or((!is_bridge).then_some(Role::Lower));
    let mut wanted = vec![
        (pcie.role.is_some(), "which end of its link it is (Capabilities: Express)"),
        (mps.and(mrrs).is_some(), "its MPS and MRRS (DevCtl)"),
        (max_mps.is_some(), "its largest MPS (DevCap)"),
    ];
    if pcie.role == Some(Role::Integrated) {
        pcie.aspm = None;
    } else {
        (pcie.speed_gts, pcie.width) = speed_and_width(status);
        (pcie.max_speed_gts, pcie.max_width) = speed_and_width(capable);
        let is_status_read = pcie.speed_gts.and(pcie.width).is_some() || has_no_lanes(status);
        let is_capable_read = pcie.max_speed_gts.and(pcie.max_width).is_some() || has_no_lanes(capable);
        wanted.extend([
            (is_status_read, "its link's speed and width (LnkSta)"),
            (is_capable_read, "its link's best speed and width (LnkCap)"),
            (pcie.aspm.is_some(), "whether ASPM is on (LnkCtl)"),
        ]);
    }
    let missing: Vec<_> = wanted.into_iter().filter(|(is_read, _)| !is_read).map(|(_, what)| what).collect();
    if !missing.is_empty() {
        problems.push(format!("the text doesn't tell {}; all of `sudo lspci -vv` does", missing.join(", nor ")));
    }
    if [status, capable].into_iter().flatten().any(|link| link.0.contains(&"unknown") && !link.has(&["width", "x0"])) {
        problems.push("the lspci that wrote it may be too old to name its speed; `sudo lspci -xxxx` gives it".into());
    }
    Some(pcie.with_tlp_bps())
}

fn pcix(words: Words, problems: &mut Vec<String>) -> Option<PciX> {
    let capability = words.capabilities().find(|capability| capability.0.starts_with(&["pci-x", "non-bridge"]))?;
    let read = || {
        // The oldest versions print codes from 0 to 3 here. Those aren't taken, as they are often all zero.
        let bytes = |prefix| size(capability.suffix(prefix)?, 512..=4096);
        let is_capable = |mhz: &u32| capability.flag(&format!("{mhz}mhz")) == Some(true);
        Some(PciX {
            mmrbc: bytes("rbc=")?,
            max_mmrbc: bytes("dmmrbc=")?,
            bus_bits: if capability.flag("64bit")? { 64 } else { 32 },
            max_mhz: [533, 266, 133].into_iter().find(is_capable).unwrap_or(66),
        })
    };
    let pcix = read();
    if pcix.is_none() {
        problems.push("the text doesn't tell its mmrbc in bytes (RBC and DMMRBC); `sudo lspci -xxxx` gives it".into());
    }
    pcix
}

fn aer_flags(words: Words, problems: &mut Vec<String>) -> Option<Vec<String>> {
    let bits = |label, flags: &[(&str, u32)]| {
        let register = words.register(&[&[label]]).filter(|register| !register.0.is_empty())?;
        Some(flags.iter().filter(|(name, _)| register.flag(name) == Some(true)).map(|(_, bit)| 1_u32 << bit).sum())
    };
    let (uncorrectable, correctable) = (bits("uesta:", &UNCORRECTABLE), bits("cesta:", &CORRECTABLE));
    let has_aer = words.has(&["advanced", "error", "reporting"]) || uncorrectable.or(correctable).is_some();
    if has_aer && uncorrectable.and(correctable).is_none() {
        problems.push("the text doesn't tell all the errors that it has logged (UESta and CESta)".into());
        let flags = pci::error_flags(uncorrectable.unwrap_or(0), correctable.unwrap_or(0));
        return Some(flags).filter(|flags| !flags.is_empty());
    }
    Some(pci::error_flags(uncorrectable?, correctable?))
}

/// Where a second device's registers start, as they do when `grep` has dropped the line with its address.
fn second_device(words: &[&str]) -> Option<usize> {
    let second = |single: &&str| words.iter().enumerate().filter(|(_, word)| *word == single).nth(1).map(|(at, _)| at);
    SINGLE_WORDS.iter().filter_map(second).min()
}

/// A device as its text shows it.
pub(super) struct Decoded {
    pub(super) device: Device,
    /// `lspci` ran without root, and so could read no capabilities.
    pub(super) is_denied: bool,
    /// The text is that of `-vv`, or holds some of its registers.
    pub(super) is_verbose: bool,
    pub(super) has_other_devices: bool,
}

/// `title` follows the address, and `text` is the lines below.
pub(super) fn decode(address: String, title: &str, text: &str) -> Decoded {
    let text = text.to_lowercase();
    let words = text.split(|c: char| c.is_whitespace() || ",;()*`".contains(c));
    let words: Vec<_> = words.flat_map(|word| word.split_inclusive(':')).collect();
    let end = second_device(&words);
    let words = Words(&words[..end.unwrap_or(words.len())]);

    let mut problems = Vec::new();
    let bus = words.register(&[&["bus:"]]).and_then(|buses| buses.suffix("secondary="));
    let secondary_bus =
        bus.filter(|bus| pci_title::is_hex(bus, 2..=2)).and_then(|bus| u8::from_str_radix(bus, 16).ok());
    let pcie = pcie(words, secondary_bus.is_some() || pci_title::is_bridge(title), &mut problems);
    let pcix = pcix(words, &mut problems);
    let aer_flags = aer_flags(words, &mut problems);

    let has_registers = pcie.as_ref().is_some_and(|pcie| *pcie != Pcie { role: pcie.role, ..Pcie::default() });
    let has_header = ["i/o+", "i/o-"].iter().any(|flag| words.has(&["control:", flag]));
    let is_denied = words.capabilities().any(|list| list.suffix("denied").or(list.suffix("root>")).is_some());
    let is_network = pci_title::is_network(title);
    let may_have_more = is_network || words.capabilities().next().is_none();
    if is_denied {
        problems.push("lspci ran without root, so it shows no capabilities; run `sudo lspci -vv`".into());
    } else if pcie.is_none() && pcix.is_none() && problems.is_empty() && may_have_more && !words.has(&["cap-"]) {
        problems.push("the text shows no PCIe or PCI-X capability: it has none, or this is an excerpt".into());
    }
    if end.is_some() {
        problems.push("other devices' lines follow with no address, so only the first of each kind was read".into());
    }
    let is_verbose = has_header || has_registers || pcix.is_some() || aer_flags.is_some();
    let id = pci_title::id(title);
    let mut device =
        Device { address, id, is_network, secondary_bus, pcie, pcix, aer_flags, problems, ..Device::default() };
    if has_no_lanes(words.register(&LINK_STATUS)) {
        device.note_no_lanes();
    }
    Decoded { device, is_denied, is_verbose, has_other_devices: end.is_some() }
}
