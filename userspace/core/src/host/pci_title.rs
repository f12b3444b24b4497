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
