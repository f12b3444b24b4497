//! One setting of a port, lent to an experiment. It is put back however the process ends.

use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use wirepace_core::findings::Error;
use wirepace_core::host::pci::capability_at;
use wirepace_core::host::setting::{PciField, Port, Setting, Value, Variation};
use wirepace_core::time::SECOND;
use wirepace_core::{Context, Failure, Result};
use wirepace_datapath::{Nic, now, require_capabilities};
use wirepace_sys::ethtool::settings::{self, State};
use wirepace_sys::link::Link;
use wirepace_sys::pci;
use wirepace_sys::privileges::Capability;
use wirepace_sys::undo::{Change, Undo};

/// Copper links can take many seconds to train after a reset.
const LONGEST_RESET_NS: i64 = 30 * SECOND;

enum Access {
    Ethtool(settings::Setting),
    Pci(PciField, pci::Field),
}

impl Access {
    /// `device` is the port's folder in sysfs.
    fn open(setting: Setting, device: &Path) -> io::Result<Self> {
        if let Some(field) = setting.pci_field() {
            let at = pci::configuration(device).ok().and_then(|bytes| capability_at(&bytes, field.capability));
            let at = at.ok_or_else(|| io::Error::other("it is not on a bus of that kind"))?;
            return Ok(Self::Pci(field, pci::Field::open(device, at + field.offset, field.mask)?));
        }
        Ok(Self::Ethtool(match setting {
            Setting::RxUsecs => settings::Setting::RxUsecs,
            Setting::TxUsecs => settings::Setting::TxUsecs,
            Setting::RxRing => settings::Setting::RxRing,
            Setting::TxRing => settings::Setting::TxRing,
            Setting::Queues => settings::Setting::Queues,
            Setting::Gro | Setting::Mrrs | Setting::Mmrbc => settings::Setting::Gro,
        }))
    }

    fn read(&self, interface: &str) -> io::Result<State> {
        match self {
            Self::Ethtool(setting) => setting.read(interface),
            Self::Pci(field, register) => Ok(State { value: field.bytes(register.read()?), ..State::default() }),
        }
    }

    fn write(&self, interface: &str, value: u32) -> io::Result<()> {
        match self {
            Self::Ethtool(setting) => setting.write(interface, value),
            Self::Pci(field, register) => register.write(field.bits(value)),
        }
    }

    fn undo(&self, interface: &str) -> io::Result<Undo> {
        Undo::prepare(&[match self {
            Self::Ethtool(setting) => Change::Setting { interface, setting: *setting },
            Self::Pci(_, field) => Change::PciField(field),
        }])
    }
}

/// The most that a PCI setting may be. Some hosts rely on requests that are no larger than the payload size.
fn pci_limit(setting: Setting, nic: &Nic) -> Option<u32> {
    setting.pci_field()?;
    let device = crate::facts::nic(nic).pci.into_iter().next()?;
    let has_mixed_payloads = std::fs::read_to_string("/proc/cmdline").is_ok_and(|line| line.contains("pcie_bus_perf"));
    device.pcix.map(|pcix| pcix.max_mmrbc).or(device.pcie.and_then(|pcie| pcie.mps).filter(|_| has_mixed_payloads))
}

fn refusal(setting: Setting, interface: &str, cause: impl ToString) -> Failure {
    let (setting, interface) = (setting.to_string(), interface.into());
    Failure::of(Error::SettingRefused { setting, interface, cause: cause.to_string() })
}

pub struct PortSetting {
    pub port: Port,
    pub original: u32,
    pub setting: Setting,
    access: Access,
    undo: Undo,
}

impl PortSetting {
    /// Checks the values against the port's limits, and changes nothing yet.
    pub fn lease(interface: &str, Variation { setting, values }: &Variation) -> Result<Self> {
        let (setting, nic) = (*setting, Nic::named(interface)?);
        let needed = if setting.pci_field().is_some() { Capability::SysAdmin } else { Capability::NetAdmin };
        require_capabilities(&format!("--vary {setting}"), &[needed])?;
        let interface = nic.port.name.clone();
        let bus_address = nic.driver.as_ref().map(|driver| driver.bus_address.clone()).unwrap_or_default();
        let refuse = |cause: io::Error| refusal(setting, &interface, cause);
        let access = Access::open(setting, &Path::new("/sys/bus/pci/devices").join(&bus_address)).map_err(refuse)?;
        let state = access.read(&interface).map_err(refuse)?;
        let most = state.most.or_else(|| pci_limit(setting, &nic)).unwrap_or(u32::MAX);
        if let Some(Value { text, .. }) = values.iter().find(|value| value.number > most) {
            return Err(refusal(setting, &interface, format!("{text} is more than its limit of {most}")));
        }
        let undo = access.undo(&interface).cannot(format!("prepare to put {setting} back"))?;
        let (is_adaptive, has_combined_queues) = (state.is_adaptive, state.is_combined);
        let port = Port { interface, bus_address, is_adaptive, has_combined_queues };
        Ok(Self { port, original: state.value, setting, access, undo })
    }

    /// Returns once the link is up, or `is_interrupted`.
    pub fn set(&self, value: &Value, is_interrupted: impl Fn() -> bool) -> Result<()> {
        let interface = &self.port.interface;
        // Some drivers reset the link even for the value that they have.
        if self.check(value).is_err() {
            let refuse =
                |error| refusal(self.setting, interface, format!("its driver refuses {}: {error}", value.text));
            self.access.write(interface, value.number).map_err(refuse)?;
        }
        let until = now() + LONGEST_RESET_NS;
        while Link::by_name(interface).is_ok_and(|link| link.up && !link.carrier) && now() < until && !is_interrupted()
        {
            thread::sleep(Duration::from_millis(20));
        }
        self.check(value)
    }

    /// Fails unless the port has this value. A driver may round one, or replace it when it resets the card.
    pub fn check(&self, value: &Value) -> Result<()> {
        let refuse = |cause: String| refusal(self.setting, &self.port.interface, cause);
        let state = self.access.read(&self.port.interface).map_err(|error| refuse(error.to_string()))?;
        let found = if state.is_adaptive { "adaptive".into() } else { self.setting.show(state.value) };
        if found == value.text { Ok(()) } else { Err(refuse(format!("it was set to {}, and is {found}", value.text))) }
    }

    pub fn put_back(mut self) -> Result<()> {
        let remedy = self.setting.command(&self.port, self.original);
        let action = format!("put {} of {} back", self.setting, self.port.interface);
        self.undo.run().cannot(action).map_err(|failure| failure.hint(format!("run `{remedy}`")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mrrs_alone_is_changed_in_a_configuration_space_and_put_back() {
        let (device, mut config) = (tempfile::tempdir().unwrap(), vec![0_u8; 256]);
        // Power management at 0x40 leads to PCI Express at 0xa0, whose Device Control has an MRRS of 512.
        for (at, byte) in [(6, 0x10), (0x34, 0x40), (0x40, 1), (0x41, 0xa0), (0xa0, 0x10), (0xa8, 0x3f), (0xa9, 0x28)] {
            config[at] = byte;
        }
        std::fs::write(device.path().join("config"), &config).unwrap();
        assert!(Access::open(Setting::Mmrbc, device.path()).is_err());
        let access = Access::open(Setting::Mrrs, device.path()).unwrap();
        let mut undo = access.undo("").unwrap();
        assert_eq!(access.read("").unwrap().value, 512);
        access.write("", 4096).unwrap();
        assert_eq!(pci::configuration(device.path()).unwrap()[0xa8..0xaa], [0x3f, 0x58]);
        undo.run().unwrap();
        assert_eq!(pci::configuration(device.path()).unwrap(), config);
    }
}
