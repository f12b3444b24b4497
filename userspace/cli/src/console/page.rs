//! The page that `--html` writes when a run ends. It is made from the records just as `report` would make it.

use wirepace_core::Result;
use wirepace_core::results::record::Record;
use wirepace_report::page::{self, Detail, Run};
use wirepace_report::store::reserved::Reserved;
use wirepace_report::store::stored::StoredBuilder;

pub struct PageFile {
    file: Reserved,
    builder: StoredBuilder,
    detail: Detail,
}

impl PageFile {
    pub fn new(file: Reserved) -> Self {
        Self { file, builder: StoredBuilder::default(), detail: Detail::default() }
    }

    pub fn add(&mut self, record: &Record) {
        self.builder.add(record);
        self.detail.add(record);
    }

    /// A run that measured nothing leaves the last page as it was.
    pub fn finish(self) -> Result<()> {
        let stored = self.builder.finish(String::new())?;
        if stored.document.trials.is_empty() {
            return Ok(());
        }
        let page = page::render(&[Run { stored, detail: self.detail }])?;
        self.file.fill(page.as_bytes())
    }
}
