//! The settings of a port that `sweep --vary` can change, and the commands that set them.

use super::findings::shell_word;
use crate::named::named;
use crate::units::parse_list;

const MOST_VALUES: usize = 16;

named! {
    Setting {
        /// The largest read request of a PCIe card.
        Mrrs = "mrrs",
        /// The same on PCI-X.
        Mmrbc = "mmrbc",
        RxUsecs = "rx-usecs",
        TxUsecs = "tx-usecs",
        RxRing = "rx-ring",
        TxRing = "tx-ring",
        Queues = "queues",
        Gro = "gro",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    /// As it was written.
    pub text: String,
    /// 1 for `on`, and 0 for `off`.
    pub number: u32,
}

/// `SETTING=LIST`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variation {
    pub setting: Setting,
    pub values: Vec<Value>,
}

/// Where a PCI setting lies: some bits of a 16-bit register in a capability, which hold a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciField {
    pub capability: u16,
    capability_name: &'static str,
    pub offset: usize,
    shift: u32,
    pub mask: u16,
    least: u32,
}

impl PciField {
    pub fn bits(self, bytes: u32) -> u16 {
        ((bytes / self.least).max(1).ilog2() << self.shift) as u16
    }

    pub fn bytes(self, register: u16) -> u32 {
        self.least << ((register & self.mask) >> self.shift)
    }
}

/// What a command must know of the port.
#[derive(Clone, Debug, Default)]
pub struct Port {
    pub interface: String,
    pub bus_address: String,
    /// The setting has no effect until adaptive moderation is off.
    pub is_adaptive: bool,
    pub has_combined_queues: bool,
}

impl Setting {
    pub fn pci_field(self) -> Option<PciField> {
        let field = |capability, capability_name, offset, shift, mask, least| {
            Some(PciField { capability, capability_name, offset, shift, mask, least })
        };
        match self {
            Self::Mrrs => field(0x10, "CAP_EXP", 8, 12, 0x7000, 128),
            Self::Mmrbc => field(0x07, "CAP_PCIX", 2, 2, 0x000c, 512),
            _ => None,
        }
    }

    /// A value as a user would write it.
    pub fn show(self, number: u32) -> String {
        match (self, number) {
            (Self::Gro, 0) => "off".into(),
            (Self::Gro, _) => "on".into(),
            _ => number.to_string(),
        }
    }

    fn parse_value(self, text: &str) -> Result<f64, String> {
        let number = text.trim().parse::<u32>().ok();
        let (number, wanted) = match (self, self.pci_field()) {
            (_, Some(PciField { least, .. })) => (
                number.filter(|bytes| bytes.is_power_of_two() && (least..=4096).contains(bytes)),
                format!("a power of two from {least} to 4096"),
            ),
            (Self::Gro, _) => ((0..2).find(|number| self.show(*number) == text.trim()), "off or on".into()),
            (Self::RxUsecs | Self::TxUsecs, _) => (number, "a whole number of microseconds".into()),
            _ => (number.filter(|number| *number > 0), "a whole number above zero".into()),
        };
        number.map(f64::from).ok_or_else(|| format!("{self} is {wanted}"))
    }

    /// The command that sets it, until the driver is next loaded.
    pub fn command(self, port: &Port, number: u32) -> String {
        if let Some(field @ PciField { capability_name, offset, mask, .. }) = self.pci_field() {
            let (address, bits) = (shell_word(&port.bus_address), field.bits(number));
            return format!("sudo setpci -s {address} {capability_name}+{offset}.w={bits:x}:{mask:x}");
        }
        let value = self.show(number);
        let fixed = |way: &str| if port.is_adaptive { format!("adaptive-{way} off ") } else { String::new() };
        let (option, words) = match self {
            Self::RxUsecs => ("-C", format!("{}rx-usecs {value}", fixed("rx"))),
            Self::TxUsecs => ("-C", format!("{}tx-usecs {value}", fixed("tx"))),
            Self::RxRing => ("-G", format!("rx {value}")),
            Self::TxRing => ("-G", format!("tx {value}")),
            Self::Queues if port.has_combined_queues => ("-L", format!("combined {value}")),
            Self::Queues => ("-L", format!("rx {value} tx {value}")),
            Self::Gro | Self::Mrrs | Self::Mmrbc => ("-K", format!("{self} {value}")),
        };
        format!("sudo ethtool {option} {} {words}", shell_word(&port.interface))
    }
}

impl Variation {
    pub fn parse(text: &str) -> Result<Self, String> {
        let named = text.split_once('=').and_then(|(name, list)| Some((Setting::from_name(name.trim())?, list)));
        let names: Vec<_> = Setting::NAMED.iter().map(|(name, _)| *name).collect();
        let (setting, list) = named.ok_or_else(|| format!("write SETTING=LIST, with one of {}", names.join(", ")))?;
        let numbers = parse_list(list, |item| setting.parse_value(item))?;
        if numbers.len() > MOST_VALUES {
            return Err(format!("a setting takes at most {MOST_VALUES} values"));
        }
        let mut values: Vec<Value> = Vec::new();
        for number in numbers.into_iter().map(|number| number as u32) {
            let text = setting.show(number);
            // A range can step over values that the setting doesn't have.
            setting.parse_value(&text).map_err(|why| format!("'{text}': {why}"))?;
            if values.iter().any(|value| value.number == number) {
                return Err(format!("'{text}' is there twice"));
            }
            values.push(Value { text, number });
        }
        Ok(Self { setting, values })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_checked_against_their_setting() {
        let numbers = |text| Variation::parse(text).map(|it| it.values.iter().map(|value| value.number).collect());
        assert_eq!(numbers("gro=off, on"), Ok(vec![0, 1]));
        assert_eq!(numbers("rx-usecs=0..100:50,8"), Ok(vec![0, 50, 100, 8]));
        for bad in ["mtu=1500", "gro", "gro=1", "mrrs=100", "mrrs=128..512:128", "mmrbc=256", "queues=0", "gro=on,on"] {
            assert!(Variation::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn pci_fields_are_those_of_pci_regs_h() {
        // PCI_EXP_DEVCTL_READRQ_4096B is 0x5000, and PCI_X_CMD_READ_2K is 0x0008.
        let port = Port { bus_address: "0000:01:00.0".into(), ..Port::default() };
        assert_eq!(Setting::Mrrs.command(&port, 4096), "sudo setpci -s 0000:01:00.0 CAP_EXP+8.w=5000:7000");
        assert_eq!(Setting::Mmrbc.command(&port, 2048), "sudo setpci -s 0000:01:00.0 CAP_PCIX+2.w=8:c");
        assert_eq!(Setting::Mrrs.pci_field().unwrap().bytes(0x2810), 512);
    }
}
