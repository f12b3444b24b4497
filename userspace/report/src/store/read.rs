//! Reads a result file as a stream of records, however it was cut.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde_json::Value;
use wirepace_core::findings::{ErrorCode, Level, Notice};
use wirepace_core::results::record::{Record, SCHEMA};
use wirepace_core::{Failure, Result, show};

pub const LONGEST_LINE_BYTES: u64 = 64 << 20;
const BUFFER_BYTES: usize = 1 << 18;
const HOW_TO_MAKE_ONE: &str = "a result file is written by --output; for a trace or a capture, use `wirepace analyze`";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub read_bytes: u64,
    /// The offset just past the last complete record.
    pub complete_bytes: u64,
    /// That record is whole but for its newline, which must be written before another is appended.
    pub lacks_newline: bool,
    /// Records of kinds that this version doesn't know.
    pub skipped: u64,
}

/// Text as UTF-8 without a byte-order mark, however it was saved. PowerShell's `>` writes UTF-16.
pub fn decoded(input: impl Read) -> impl BufRead {
    BufReader::with_capacity(
        BUFFER_BYTES,
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input),
    )
}

/// Passes on each record, of which the first is the header. A torn last line is left out, as a power loss makes one.
pub fn records(mut input: impl BufRead, mut each: impl FnMut(Record)) -> Result<Extent> {
    let mut extent = Extent::default();
    let mut line = Vec::new();
    let mut offset = 0;
    let mut number = 1_u64;
    // A torn line is an error only if something follows it.
    let mut torn = None;
    let mut sentence = None;
    loop {
        line.clear();
        let length = input.by_ref().take(LONGEST_LINE_BYTES + 1).read_until(b'\n', &mut line).map_err(unreadable)?;
        if length == 0 {
            break;
        }
        let start = offset;
        let here = number;
        let is_ended = line.ends_with(b"\n");
        offset += length as u64;
        number += u64::from(is_ended);
        let at_line = |failure: Failure| failure.at(format!("line {}", show::count(here)));

        let end = line.iter().rposition(|byte| *byte != 0 && !byte.is_ascii_whitespace()).map_or(0, |last| last + 1);
        let text = line[..end].trim_ascii_start();
        if text.is_empty() {
            continue;
        }
        if let Some(failure) = torn {
            return Err(failure);
        }
        let is_first = extent.complete_bytes == 0;
        if is_first {
            check_header(text)?;
        }
        if end as u64 > LONGEST_LINE_BYTES {
            return Err(at_line(Failure::input(format!("it is longer than {} MiB", LONGEST_LINE_BYTES >> 20)))
                .hint("check that the file is as Wirepace wrote it"));
        }
        match parse(text) {
            Ok(Line::Record(Record::Header(_))) if !is_first => {
                return Err(at_line(Failure::input("a second run begins here")).hint("keep each run in its own file"));
            }
            Ok(Line::Record(record)) => {
                let bare = sentence.take().filter(|_| !matches!(record, Record::Notice(_)));
                bare.into_iter().chain([record]).for_each(&mut each);
            }
            Ok(Line::Sentence(note)) => sentence.replace(note).into_iter().for_each(&mut each),
            Ok(Line::Unknown) => extent.skipped += 1,
            Err(error) => {
                let failure = at_line(broken(&error));
                if is_first || !(error.is_eof() || text.contains(&0) || (!is_ended && error.is_syntax())) {
                    return Err(failure);
                }
                torn = Some(failure);
                continue;
            }
        }
        extent.complete_bytes = if is_ended { offset } else { start + end as u64 };
        extent.lacks_newline = !is_ended;
    }
    sentence.into_iter().for_each(each);
    if extent.complete_bytes == 0 {
        return Err(Failure::input("it is empty").hint(HOW_TO_MAKE_ONE));
    }
    Ok(Extent { read_bytes: offset, ..extent })
}

pub fn unreadable(error: std::io::Error) -> Failure {
    Failure::input(format!("cannot read it: {error}")).hint("name a file that you may read")
}

#[allow(clippy::large_enum_variant, reason = "nearly every line is a record")]
enum Line {
    Record(Record),
    /// The `note` record of format 1, which a `notice` record with its code may follow and replace.
    Sentence(Record),
    /// A kind of record that this version doesn't know.
    Unknown,
}

#[derive(Deserialize)]
struct Sentence {
    text: String,
}

fn parse(text: &[u8]) -> serde_json::Result<Line> {
    // Nearly all of a long file is intervals, and a tagged enum takes three times as long to parse.
    if text.starts_with(br#"{"record":"interval","#) {
        return serde_json::from_slice(text).map(|interval| Line::Record(Record::Interval(interval)));
    }
    serde_json::from_slice(text).map(Line::Record).or_else(|error| {
        let value: Value = serde_json::from_slice(text)?;
        match value["record"].as_str() {
            Some("note") => {
                let note = Notice::from_text(Level::Note, Sentence::deserialize(&value)?.text);
                Ok(Line::Sentence(Record::of_note(note)))
            }
            Some(kind) if !Record::KINDS.contains(&kind) => Ok(Line::Unknown),
            _ => Err(error),
        }
    })
}

fn broken(error: &serde_json::Error) -> Failure {
    let cause = error.to_string();
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
    Failure::input(format!("the record is damaged: {cause}"))
        .with_code(ErrorCode::FileDamaged)
        .hint("restore the file, or keep only the lines before this one to see the run up to there")
}

fn check_header(text: &[u8]) -> Result<()> {
    match serde_json::from_slice::<Value>(text) {
        Ok(first) if first["record"] == "header" => check_version(&first),
        Ok(first) if first["record"].is_string() => {
            Err(Failure::input("its header is missing").hint("put back the first line of the result file"))
        }
        Err(error) if error.is_eof() && text.starts_with(br#"{"record""#) => {
            Err(Failure::input("it ends within its first line, so it holds no results").hint("repeat the run"))
        }
        _ => Err(not_results(text)),
    }
}

pub(crate) fn not_results(start: &[u8]) -> Failure {
    if start.starts_with(&[0x1f, 0x8b]) {
        return Failure::input("it is compressed").hint("unpack it: zcat FILE | wirepace report -");
    }
    Failure::input("it is not a Wirepace result file").hint(HOW_TO_MAKE_ONE)
}

/// Comes before the rest of the header is parsed, which a later version may have changed.
pub(crate) fn check_version(header: &Value) -> Result<()> {
    match header["schema"].as_u64() {
        Some(schema) if schema > SCHEMA.into() => {
            let writer = header["version"].as_str().map(|version| format!(" {version}")).unwrap_or_default();
            Err(Failure::input(format!(
                "a newer Wirepace{writer} wrote it, in format {schema}, and this one reads up to format {SCHEMA}"
            ))
            .with_code(ErrorCode::FileTooNew)
            .hint("upgrade Wirepace"))
        }
        Some(1..) => Ok(()),
        _ => Err(Failure::input(format!("its `schema` is {}, which is no format's number", header["schema"]))
            .hint("check that the file is as Wirepace wrote it")),
    }
}
