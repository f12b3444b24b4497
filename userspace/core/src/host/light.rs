//! The light that a port's module receives, from its diagnostics: SFF-8472 for SFP, SFF-8636 for QSFP, and CMIS.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The I2C addresses of a module's memory, and of an SFP's diagnostics.
const MAIN: u8 = 0x50;
const DIAGNOSTICS: u8 = 0x51;
/// In steps of 0.1 µW. A module gives this or less for a lane with no light, such as one that the link doesn't use.
const DARK: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lane {
    /// From 1.
    pub lane: usize,
    pub received_dbm: f64,
    /// The module warns of less than this.
    pub low_warning_dbm: Option<f64>,
}

impl Lane {
    pub fn is_dim(&self) -> bool {
        self.low_warning_dbm.is_some_and(|limit| self.received_dbm < limit)
    }
}

impl std::fmt::Display for Lane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "lane {} receives {:.1} dBm", self.lane, self.received_dbm)?;
        let limit = self.low_warning_dbm.filter(|_| self.is_dim());
        limit.map_or(Ok(()), |limit| write!(f, ", under its module's limit of {limit:.1} dBm"))
    }
}

/// Some bytes of a module's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub address: u8,
    pub page: u8,
    pub offset: u32,
    pub length: u32,
}

fn dbm(tenths_of_microwatt: u16) -> f64 {
    (1000.0 * (f64::from(tenths_of_microwatt) / 1e4).log10()).round() / 100.0
}

/// The lanes that have light. `None` for copper, and for a module whose readings are missing or not calibrated.
pub fn lanes(read: impl Fn(Place) -> Option<Vec<u8>>) -> Option<Vec<Lane>> {
    let byte = |page, offset| read(Place { address: MAIN, page, offset, length: 1 })?.first().copied();
    let has = |page, offset, bits: u8| byte(page, offset).is_some_and(|byte| byte & bits == bits);
    let words = |address, page, offset, count: u32| {
        let bytes = read(Place { address, page, offset, length: 2 * count })?;
        Some(bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect::<Vec<_>>())
    };
    let (powers, limit) = match byte(0, 0)? {
        // Diagnostics, calibrated by the module itself.
        0x03 if has(0, 92, 0x60) => (words(DIAGNOSTICS, 0, 104, 1)?, words(DIAGNOSTICS, 0, 38, 1)),
        // An optical transmitter. Flat memory has no page of limits.
        0x0c | 0x0d | 0x11 if byte(0, 147)? >> 4 < 0xa => {
            (words(MAIN, 0, 34, 4)?, (!has(0, 2, 0x04)).then(|| words(MAIN, 3, 182, 1)).flatten())
        }
        // Paged memory, and a monitor of received power.
        0x18 | 0x19 | 0x1e if !has(0, 2, 0x80) && has(1, 160, 0x04) => {
            (words(MAIN, 0x11, 186, 8)?, words(MAIN, 2, 198, 1))
        }
        _ => return None,
    };
    let low_warning_dbm = limit.and_then(|words| words.first().copied()).filter(|limit| *limit > DARK).map(dbm);
    let lit = (1..).zip(powers).filter(|(_, power)| *power > DARK);
    Some(lit.map(|(lane, power)| Lane { lane, received_dbm: dbm(power), low_warning_dbm }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is an address, a page, an offset and the bytes there.
    fn module(memory: &[(u8, u8, u32, &[u8])]) -> Option<Vec<String>> {
        let read = |Place { address, page, offset, length }| {
            let found = memory.iter().find(|entry| (entry.0, entry.1, entry.2) == (address, page, offset));
            let mut bytes = found.map_or(Vec::new(), |entry| entry.3.to_vec());
            bytes.resize(length as usize, 0);
            Some(bytes)
        };
        lanes(read).map(|lanes| lanes.iter().map(Lane::to_string).collect())
    }

    #[test]
    fn each_kind_of_module_gives_its_lanes() {
        // 10,000 is 1 mW, 1,000 is -10 dBm, and 100 is -20 dBm.
        let (bright, limit, dim) = (10_000_u16.to_be_bytes(), 1000_u16.to_be_bytes(), 100_u16.to_be_bytes());
        let dim_lane = |lane| format!("lane {lane} receives -20.0 dBm, under its module's limit of -10.0 dBm");
        let sfp = |kind: &[u8]| {
            module(&[(0x50, 0, 0, &[3]), (0x50, 0, 92, kind), (0x51, 0, 104, &dim), (0x51, 0, 38, &limit)])
        };
        assert_eq!((sfp(&[0x68]), sfp(&[0x58])), (Some(vec![dim_lane(1)]), None));

        let (powers, both) =
            ([bright, [0, 1], dim].concat(), Some(vec!["lane 1 receives 0.0 dBm".into(), dim_lane(3)]));
        assert_eq!(module(&[(0x50, 0, 0, &[0x11]), (0x50, 0, 34, &powers), (0x50, 3, 182, &limit)]), both);
        assert_eq!(module(&[(0x50, 0, 0, &[0x11]), (0x50, 0, 147, &[0xa0])]), None, "copper");
        let cmis =
            [(0x50, 0, 0, &[0x18][..]), (0x50, 1, 160, &[7]), (0x50, 0x11, 186, &powers), (0x50, 2, 198, &limit)];
        assert_eq!(module(&cmis), both);
    }
}
