//! Reads what `lspci -xxx` or `-xxxx` printed, with or without decoded text, even if it came quoted in an email.

use super::pci::Device;
use crate::findings::{Failure, Result};

pub const MOST_DEVICES: usize = 4096;
const ROW_BYTES: usize = 16;

fn is_hex(text: &str, digits: std::ops::RangeInclusive<usize>) -> bool {
    digits.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// With its domain. `lspci -P` puts the bridges above a device before it.
fn address(word: &str) -> Option<String> {
    let (place, function) = word.rsplit('/').next()?.split_once('.')?;
    let (domain, bus, slot) = match place.split(':').collect::<Vec<_>>()[..] {
        [bus, slot] => ("0000", bus, slot),
        [domain, bus, slot] => (domain, bus, slot),
        _ => return None,
    };
    let is_address = is_hex(domain, 4..=8) && is_hex(bus, 2..=2) && is_hex(slot, 2..=2) && is_hex(function, 1..=1);
    is_address.then(|| format!("{domain}:{bus}:{slot}.{function}").to_lowercase())
}

struct Entry {
    address: String,
    name: String,
    bytes: Vec<u8>,
    /// Where its bytes stop making sense.
    damage: Option<String>,
}

impl Entry {
    fn add_row(&mut self, line: usize, offset: usize, row: &str) {
        if self.damage.is_some() {
            return;
        }
        let bytes: Vec<_> = row
            .split_whitespace()
            .map_while(|pair| u8::from_str_radix(pair, 16).ok().filter(|_| is_hex(pair, 2..=2)))
            .collect();
        if offset != self.bytes.len() {
            self.damage = Some(format!(
                "line {line} is at offset {offset:#x}, where {:#x} was due, so the bytes end there",
                self.bytes.len()
            ));
        } else if bytes.len() != ROW_BYTES {
            // With a byte missing, the rest of the row would be in the wrong places.
            self.damage = Some(format!("line {line} doesn't hold 16 bytes, so the bytes end there"));
        } else {
            self.bytes.extend(bytes);
        }
    }

    fn decode(self) -> Device {
        let mut device = Device::decode(self.address, &self.bytes);
        device.name = Some(self.name).filter(|name| !name.is_empty());
        device.problems.splice(..0, self.damage);
        device
    }
}

pub fn parse(text: &str) -> Result<Vec<Device>> {
    let mut entries: Vec<Entry> = Vec::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '>' || c == '\u{feff}');
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let offset = word.strip_suffix(':').filter(|offset| is_hex(offset, 2..=3) && offset.ends_with('0'));
        if let Some(address) = address(word) {
            if entries.len() == MOST_DEVICES {
                return Err(Failure::input(format!("it has more than {MOST_DEVICES} devices"))
                    .hint("dump fewer, with lspci -s"));
            }
            entries.push(Entry {
                address,
                name: rest.trim().chars().take(200).collect(),
                bytes: Vec::new(),
                damage: None,
            });
        } else if let Some((offset, entry)) =
            offset.and_then(|offset| usize::from_str_radix(offset, 16).ok()).zip(entries.last_mut())
        {
            entry.add_row(number, offset, rest);
        }
    }
    if entries.iter().all(|entry| entry.bytes.is_empty() && entry.damage.is_none()) {
        return Err(Failure::input("it holds no configuration space").hint("make it with `sudo lspci -xxxx > FILE`"));
    }
    Ok(entries.into_iter().map(Entry::decode).collect())
}
