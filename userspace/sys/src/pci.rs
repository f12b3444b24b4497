//! A PCI device's configuration space.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Without `CAP_SYS_ADMIN`, only the first 64 bytes.
pub fn configuration(device: &Path) -> io::Result<Vec<u8>> {
    fs::read(device.join("config"))
}

/// Some bits of a 16-bit register. Its methods allocate nothing, so the child of a fork may call them.
pub struct Field {
    pub(crate) file: File,
    at: u64,
    mask: u16,
}

impl Field {
    /// `device` is its folder in sysfs.
    pub fn open(device: &Path, at: usize, mask: u16) -> io::Result<Self> {
        Ok(Self { file: File::options().read(true).write(true).open(device.join("config"))?, at: at as u64, mask })
    }

    pub(crate) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { file: self.file.try_clone()?, ..*self })
    }

    /// The whole register.
    pub fn read(&self) -> io::Result<u16> {
        let mut bytes = [0; 2];
        self.file.read_exact_at(&mut bytes, self.at).map(|()| u16::from_le_bytes(bytes))
    }

    /// Leaves the register's other bits as they are.
    pub fn write(&self, bits: u16) -> io::Result<()> {
        self.file.write_all_at(&(self.read()? & !self.mask | bits & self.mask).to_le_bytes(), self.at)
    }
}
