//! Splits what `lspci` printed into devices, even if it came quoted in an email.
//!
//! A device is decoded from the bytes of `-xxx` or `-xxxx` as far as they go, and otherwise from the text of `-vv`.

use super::pci::{Device, Role};
use super::pci_text::{self, Decoded};
use super::pci_title::{self, is_hex};
use crate::findings::{Failure, Result};

pub const MOST_DEVICES: usize = 4096;
const ROW_BYTES: usize = 16;
/// The address of an excerpt that lacks its first line.
const NO_ADDRESS: &str = "unknown";
const REMEDY: &str = "make it with `sudo lspci -xxxx > FILE`, or with `sudo lspci -vv`";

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

#[derive(Default)]
struct Entry {
    address: String,
    name: String,
    bytes: Vec<u8>,
    /// The lines that are not rows of bytes.
    text: String,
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

    fn has_rows(&self) -> bool {
        !self.bytes.is_empty() || self.damage.is_some()
    }

    fn decode_text(&self) -> Decoded {
        pci_text::decode(self.address.clone(), &self.name, &self.text)
    }

    /// `from_text` is this device as its text shows it.
    fn decode(self, from_text: Device) -> Device {
        let has_settings = |device: &Device| device.pcie.is_some() || device.pcix.is_some();
        let from_bytes = Device::decode(self.address.clone(), &self.bytes);
        let mut device = if !self.has_rows() {
            from_text
        } else if has_settings(&from_text) && !has_settings(&from_bytes) {
            // `-vvx` prints the header's bytes alone, and decodes the capabilities beyond them.
            Device {
                id: from_bytes.id.or(from_text.id),
                is_network: from_bytes.is_network || from_text.is_network,
                secondary_bus: from_bytes.secondary_bus.or(from_text.secondary_bus),
                ..from_text
            }
        } else {
            Device { aer_flags: from_bytes.aer_flags.or(from_text.aer_flags), ..from_bytes }
        };
        if pci_title::is_virtual_function(&self.name) {
            device.note_virtual_function();
        }
        device.name = Some(self.name).filter(|name| !name.is_empty());
        device.problems.splice(..0, self.damage);
        device
    }
}

/// Returns the text before the first address, and the devices.
fn split(text: &str) -> Result<(String, Vec<Entry>)> {
    let (mut preamble, mut entries) = (String::new(), Vec::<Entry>::new());
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.trim_start_matches(|c: char| c.is_whitespace() || c == '>');
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let offset = word.strip_suffix(':').filter(|offset| is_hex(offset, 2..=3) && offset.ends_with('0'));
        let offset = offset.and_then(|offset| usize::from_str_radix(offset, 16).ok());
        if let Some(address) = address(word) {
            if entries.len() == MOST_DEVICES {
                return Err(Failure::input(format!("it has more than {MOST_DEVICES} devices"))
                    .hint("dump fewer, with lspci -s"));
            }
            // Web pages turn spaces into no-break spaces.
            let name = rest.trim().chars().map(|c| if c.is_whitespace() { ' ' } else { c }).take(200).collect();
            entries.push(Entry { address, name, ..Entry::default() });
        } else if let Some((offset, entry)) = offset.zip(entries.last_mut()) {
            entry.add_row(number, offset, rest);
        } else {
            let text = entries.last_mut().map_or(&mut preamble, |entry| &mut entry.text);
            text.extend([line, "\n"]);
        }
    }
    Ok((preamble, entries))
}

/// The device whose registers come before any address, as in the output of `lspci -vv -s ADDRESS | grep Lnk`.
fn without_address(text: &str) -> Result<Option<Device>> {
    let Decoded { mut device, is_verbose, has_other_devices, .. } = pci_text::decode(NO_ADDRESS.into(), "", text);
    if has_other_devices {
        return Err(Failure::input("it has the registers of several devices, with no addresses to tell them apart")
            .hint("keep each device's first line, or choose one device with `sudo lspci -vv -s ADDRESS`"));
    }
    if !is_verbose || (device.pcie.is_none() && device.pcix.is_none() && device.aer_flags.is_none()) {
        return Ok(None);
    }
    let is_upper = device.pcie.as_ref().is_some_and(|pcie| pcie.role == Some(Role::Upper));
    device.is_network = device.secondary_bus.is_none() && !is_upper;
    let assumed = if device.is_network { ", so it is taken for a NIC" } else { "" };
    device.problems.insert(0, format!("the line with its address and class is missing{assumed}"));
    Ok(Some(device))
}

/// Notes each link that runs below its best, where the dump lacks the slot that could explain it.
fn note_missing_bridges(devices: &mut [Device]) {
    for place in 0..devices.len() {
        let device = &devices[place];
        let Some(pcie) = device.pcie.as_ref().filter(|pcie| pcie.role == Some(Role::Lower)) else { continue };
        let is_slower = pcie.speed_gts.zip(pcie.max_speed_gts).is_some_and(|(now, best)| now < best);
        let is_narrower = pcie.width.zip(pcie.max_width).is_some_and(|(now, best)| now < best);
        if (is_slower || is_narrower) && device.parent(devices).is_none() {
            let problem =
                "the dump doesn't show the bridge above it, so a slow slot can't be told from a downgraded link";
            devices[place].problems.push(problem.into());
        }
    }
}

pub fn parse(text: &str) -> Result<Vec<Device>> {
    let (preamble, entries) = split(text)?;
    let texts: Vec<_> = entries.iter().map(Entry::decode_text).collect();
    let mut devices = Vec::new();
    // Above rows of bytes there is only the sender's own prose, which may quote a register.
    if !entries.iter().any(Entry::has_rows) {
        devices.extend(without_address(&preamble)?);
        let has_settings = texts.iter().any(|text| text.device.pcie.is_some() || text.device.pcix.is_some());
        if devices.is_empty() && !has_settings && texts.iter().any(|text| text.is_denied) {
            return Err(Failure::input("lspci ran without root, so it shows no device's capabilities").hint(REMEDY));
        }
        if devices.is_empty() && !texts.iter().any(|text| text.is_verbose) {
            return Err(Failure::input("it holds no configuration space, in hex or decoded").hint(REMEDY));
        }
    }
    devices.extend(entries.into_iter().zip(texts).map(|(entry, text)| entry.decode(text.device)));
    note_missing_bridges(&mut devices);
    Ok(devices)
}
