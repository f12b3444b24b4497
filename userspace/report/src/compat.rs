//! The paths and names of release 0.1.0, for programs that were written against it. Our own code uses none of them.

pub mod account {
    pub use crate::text::run::{command_line, lines};
}

pub mod comparison {
    pub use crate::compare::comparison::{Comparison, lines, summary};
    pub use crate::compare::rows::{Row, align};
}

pub mod file {
    pub use crate::store::file::{Continued, Reserved, ResultFile};
}

pub mod histogram {
    pub use crate::text::histogram::{draw, draw_within};
}

pub mod hlog {
    pub use crate::export::hlog::{Entries, Log};
}

pub mod inspection {
    pub use crate::text::inspection::lines;
}

pub mod metrics {
    pub use crate::export::metrics::{CONTENT_TYPE, Metrics, Own};
}

pub mod progress {
    pub use crate::text::progress::{Progress, warnings};
}

pub mod read {
    pub use crate::store::read::{Extent, LONGEST_LINE_BYTES, records};
}

pub mod schema {
    pub use crate::export::schema::{document, record};
}

pub mod sheet {
    pub use crate::export::csv::{CsvTable as Table, CsvWriter as Sheet};
}

pub mod soak {
    pub use crate::text::soak::{SoakText, setup, timeline};
}

pub mod stored {
    pub use crate::store::stored::{Stored, StoredBuilder as Gathering};
}

pub mod summary {
    pub use crate::text::experiment::Describe;
}

impl crate::store::file::ResultFile {
    /// As `append`, with any news of the disk as a sentence.
    pub fn add(&mut self, record: &wirepace_core::results::record::Record) -> wirepace_core::Result<Option<String>> {
        Ok(self.append(record)?.map(|note| note.to_string()))
    }
}
