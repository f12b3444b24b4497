//! The shared key.

use blake2::{Blake2s256, Digest};
use wirepace_core::findings::Error;
use wirepace_core::{Failure, Result};

use wirepace_datapath::random;

const SHORTEST: usize = 16;

#[derive(Clone)]
pub struct Key([u8; 32]);

impl Key {
    /// What `serve --open` uses: the channel is still encrypted, but proves nothing about who is calling.
    pub(super) const OPEN: Self = Self([0; 32]);

    /// Any text will do. Space around it is no part of it.
    pub fn from_text(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.chars().count() < SHORTEST {
            return Err(Failure::of(Error::KeyTooShort { least_characters: SHORTEST }));
        }
        Ok(Self(Blake2s256::digest(text).into()))
    }

    /// The text of a new key.
    pub fn generate() -> Result<String> {
        random::<32>().map(hex::encode)
    }

    pub(super) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }
}
