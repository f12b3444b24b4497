//! Where the shared key comes from. Never an argument, which any user of the host could read.

use std::path::{Path, PathBuf};

use clap::Args;
use wirepace_core::Result;
use wirepace_engine::control::key::Key;

use crate::input::read_text;

const LARGEST_KEY_FILE: u64 = 4096;

#[derive(Args)]
pub struct KeyOptions {
    /// Read the shared key from this file, and not from WIREPACE_KEY
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    key_file: Option<PathBuf>,
}

impl KeyOptions {
    pub fn key(&self) -> Result<Option<Key>> {
        let Some(path) = &self.key_file else {
            let text = std::env::var_os("WIREPACE_KEY").filter(|text| !text.is_empty());
            return text
                .map(|text| Key::from_text(&text.to_string_lossy()).map_err(|why| why.at("WIREPACE_KEY")))
                .transpose();
        };
        read_key(path).map(Some)
    }
}

pub fn read_key(path: &Path) -> Result<Key> {
    read_text(path, LARGEST_KEY_FILE).and_then(|text| Key::from_text(&text)).map_err(|why| why.at(path.display()))
}
