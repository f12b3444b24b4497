//! The files that a report is made from.

use std::path::Path;

use wirepace_core::findings::Note;
use wirepace_core::results::record::Record;
use wirepace_core::{Failure, Result};
use wirepace_report::store::stored::Stored;

use crate::console::Console;
use crate::input::Input;

pub struct Source<'a> {
    pub path: &'a Path,
    /// For legends and headings.
    pub name: String,
}

/// Files go by their names without folder or extension, if those tell them all apart.
pub fn named<'a>(paths: &[&'a Path]) -> Result<Vec<Source<'a>>> {
    if let Some((_, path)) = paths.iter().enumerate().find(|(index, path)| paths[..*index].contains(path)) {
        return Err(Failure::input(format!("{} is named twice", path.display())).hint("name each file once"));
    }
    let is_enough =
        paths.iter().all(|path| paths.iter().filter(|other| other.file_stem() == path.file_stem()).count() == 1);
    let source = |path: &&'a Path| {
        let name = path.file_stem().filter(|_| is_enough).unwrap_or(path.as_os_str());
        Source { path, name: name.to_string_lossy().into_owned() }
    };
    Ok(paths.iter().map(source).collect())
}

impl Source<'_> {
    pub fn read(&self, console: &mut Console, mut each: impl FnMut(&Record) -> Result<()>) -> Result<Stored> {
        let at_file = |why: Failure| why.at(self.path.display());
        let input = Input::open(self.path).map_err(at_file)?;
        let mut outcome = Ok(());
        let stored = Stored::read(self.name.clone(), input, |record| {
            if outcome.is_ok() {
                outcome = each(record);
            }
        });
        let stored = outcome.and(stored).map_err(at_file)?;
        let file = self.path.display().to_string();
        if stored.is_cut {
            console.note(Note::FileCut { file: file.clone() });
        }
        if stored.skipped > 0 {
            console.note(Note::RecordsSkipped { file, records: stored.skipped });
        }
        Ok(stored)
    }
}
