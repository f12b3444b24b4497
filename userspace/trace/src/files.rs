//! The files that `analyze` is given, with a rotated capture's parts put in order.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use wirepace_core::findings::Warning;
use wirepace_core::time::{MILLISECOND, Stamp};
use wirepace_core::{Failure, Result};

use crate::entry::{Entry, GoOn, Visit};
use crate::input::{Contents, Input};
use crate::{capture, table};

/// A capture from several CPUs is not strictly in order of time, so its parts may overlap a little.
const MOST_OVERLAP_NS: i64 = 100 * MILLISECOND;

struct Part<'a> {
    input: Input<'a>,
    first_arrival: Option<Stamp>,
}

impl Part<'_> {
    fn read(&self, probes: &mut capture::Probes, go_on: GoOn<'_>, visit: Visit<'_>) -> Result<Vec<Warning>> {
        let is_cut = AtomicBool::new(false);
        let is_cut_now = || is_cut.load(Ordering::Relaxed);
        let mut warnings = match self.input.contents(&is_cut)? {
            Contents::Capture(bytes) => capture::read(bytes, probes, go_on, visit)?,
            Contents::Table(bytes) => table::read(bytes, is_cut_now, go_on, visit)?,
        };
        warnings.extend(is_cut_now().then_some(Warning::CaptureTruncated {}));
        Ok(warnings)
    }

    fn find_first_arrival(&mut self, port: u16, go_on: GoOn<'_>) {
        let mut first = None;
        // The error only ends the reading. A real fault is met again when the whole file is read.
        let _ = self.read(&mut capture::Probes::on_port(port), go_on, &mut |entry| {
            first = entry.times.map(|(_, arrived)| arrived);
            first.map_or(Ok(()), |_| Err(Failure::new("found")))
        });
        self.first_arrival = first;
    }
}

/// The files of one capture or trace, in order of time.
pub struct Files<'a> {
    parts: Vec<Part<'a>>,
    go_on: GoOn<'a>,
    pub probes: capture::Probes,
}

impl<'a> Files<'a> {
    /// Names don't give the order: `tap.pcap10` sorts before `tap.pcap2`, and `tcpdump -W` uses its names again.
    pub fn open(paths: &[&'a Path], port: u16, go_on: GoOn<'a>) -> Result<Self> {
        let part = |path| Input::new(path, go_on).map(|input| Part { input, first_arrival: None });
        let parts = paths.iter().map(|path| part(path).map_err(|why| why.at(path.display())));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        if parts.len() > 1 {
            parts.iter_mut().for_each(|part| part.find_first_arrival(port, go_on));
            parts.sort_by_key(|part| part.first_arrival);
        }
        Ok(Self { parts, go_on, probes: capture::Probes::on_port(port) })
    }

    /// Gives `visit` each entry with its file's number. Returns any warnings.
    pub fn read(&mut self, mut visit: impl FnMut(usize, Entry<'_>) -> Result<()>) -> Result<Vec<Warning>> {
        let mut warnings = Vec::new();
        let mut earlier: Option<(&Part<'_>, Stamp)> = None;
        self.probes.rewind();
        for (number, part) in self.parts.iter().enumerate() {
            if let Some(((other, end), start)) = earlier.zip(part.first_arrival)
                && (end - start > MOST_OVERLAP_NS || other.first_arrival == part.first_arrival)
            {
                let [one, other] = [other.input.path, part.input.path].map(Path::display);
                return Err(Failure::input(format!("{one} and {other} overlap in time, so they are not one capture"))
                    .hint("analyze each by itself"));
            }
            let found = part.read(&mut self.probes, self.go_on, &mut |entry| {
                if let Some((_, arrived)) = entry.times {
                    earlier = Some((part, arrived));
                }
                visit(number, entry)
            });
            for warning in found.map_err(|why| why.at(part.input.path.display()))? {
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        warnings.extend(self.probes.batches.warning());
        Ok(warnings)
    }
}
