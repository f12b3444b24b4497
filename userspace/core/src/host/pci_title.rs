//! What `lspci` prints after a device's address, by name, by number (`-n`) or both ways (`-nn`).

/// The subclasses of class 02, as `pci.ids` names them.
const NETWORK_CLASSES: [&str; 7] = [
    "ethernet controller",
    "network controller",
    "infiniband controller",
    "fabric controller",
    "isdn controller",
    "worldfip controller",
    "picmg controller",
];

pub(super) fn is_hex(text: &str, digits: std::ops::RangeInclusive<usize>) -> bool {
    digits.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_of_class(title: &str, code: &str, names: &[&str]) -> bool {
    let class = title.split(':').next().unwrap_or_default().to_lowercase();
    let last_word = class.rsplit(' ').next().unwrap_or_default().trim_matches(['[', ']']);
    if is_hex(last_word, 4..=4) { last_word.starts_with(code) } else { names.iter().any(|name| class.ends_with(name)) }
}

pub(super) fn is_network(title: &str) -> bool {
    is_of_class(title, "02", &NETWORK_CLASSES)
}

pub(super) fn is_bridge(title: &str) -> bool {
    is_of_class(title, "06", &["bridge"])
}

/// Vendor and device, where they are given as numbers.
pub(super) fn id(title: &str) -> Option<String> {
    let is_id = |word: &&str| {
        word.split_once(':').is_some_and(|(vendor, device)| is_hex(vendor, 4..=4) && is_hex(device, 4..=4))
    };
    title.split([' ', '[', ']']).rfind(is_id).map(str::to_lowercase)
}

/// A hypervisor may make up a virtual function's vendor and link, but not its name.
pub(super) fn is_virtual_function(title: &str) -> bool {
    title.to_lowercase().contains("virtual function") || title.split([' ', '[', ']', '(', ')']).any(|word| word == "VF")
}

/// The highest speed that a NIC's name states, as in `Gigabit`, `10-Gigabit`, `10GBASE-T` or `10Gb/25Gb`.
pub(super) fn port_bps(title: &str) -> Option<f64> {
    const SPEEDS: [&str; 13] = ["1", "2.5", "5", "10", "20", "25", "40", "50", "56", "100", "200", "400", "800"];
    const UNITS: [&str; 8] = ["g", "gb", "gbe", "gbps", "gbit", "gbase", "gige", "gigabit"];
    const UNITS_FOR_ONE: [&str; 3] = ["gbe", "gige", "gigabit"];
    let title = title.to_lowercase();
    let words: Vec<_> = title.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').collect();
    let gbps = |pair: &[&str]| {
        let (number, unit) = pair[1].split_at(pair[1].find(|c: char| c.is_ascii_alphabetic())?);
        let number = match number {
            "" if SPEEDS.contains(&pair[0]) => pair[0],
            "" if UNITS_FOR_ONE.contains(&unit) && pair[0] != "multi" => "1",
            number => number,
        };
        number.parse::<f64>().ok().filter(|_| SPEEDS.contains(&number) && UNITS.contains(&unit))
    };
    words.windows(2).filter_map(gbps).reduce(f64::max).map(|gbps| gbps * 1e9)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_highest_speed_that_it_states() {
        for (name, gbps) in [
            ("I350 Gigabit Network Connection", Some(1.0)),
            ("RTL8111/8168/8411 PCI Express Gigabit Ethernet Controller", Some(1.0)),
            ("RTL8125 2.5GbE Controller", Some(2.5)),
            ("82599ES 10-Gigabit SFI/SFP+ Network Connection", Some(10.0)),
            ("Ethernet Controller X710 for 10GBASE-T", Some(10.0)),
            ("BCM57414 NetXtreme-E 10Gb/25Gb RDMA Ethernet Controller", Some(25.0)),
            ("MT26428 [ConnectX VPI PCIe 2.0 5GT/s - IB QDR / 10GigE]", Some(10.0)),
            ("MT27800 Family [ConnectX-5]", None),
        ] {
            assert_eq!(port_bps(&format!("Ethernet controller: {name}")), gbps.map(|gbps| gbps * 1e9), "{name}");
        }
    }
}
