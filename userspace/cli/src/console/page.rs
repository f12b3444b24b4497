//! The page that `--html` writes when a run ends. It is made from the records just as `report` would make it.

use wirepace_core::Result;
use wirepace_core::results::record::Record;
use wirepace_report::page::{self, Detail, Run};
use wirepace_report::store::file::is_finding;
use wirepace_report::store::reserved::Reserved;
use wirepace_report::store::stored::StoredBuilder;

pub struct PageFile {
    file: Reserved,
    builder: StoredBuilder,
    detail: Detail,
    has_findings: bool,
}

impl PageFile {
    pub fn new(file: Reserved) -> Self {
        Self { file, builder: StoredBuilder::default(), detail: Detail::default(), has_findings: false }
    }

    pub fn add(&mut self, record: &Record) {
        self.builder.add(record);
        self.detail.add(record);
        self.has_findings |= is_finding(record);
    }

    /// A run that measured nothing leaves the last page as it was.
    pub fn finish(self) -> Result<()> {
        if !self.has_findings {
            return Ok(());
        }
        let stored = self.builder.finish(String::new())?;
        let page = page::render(&[Run { stored, detail: self.detail }])?;
        self.file.fill(page.as_bytes())
    }
}
