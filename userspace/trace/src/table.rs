//! Reads a per-packet CSV, as Wirepace writes it or as a spreadsheet saves it.

use std::io::{self, BufRead, BufReader, Read};

use csv::{ByteRecord, ReaderBuilder};
use encoding_rs_io::DecodeReaderBytesBuilder;
use wirepace_core::findings::Warning;
use wirepace_core::results::result::PacketSize;
use wirepace_core::time::Stamp;
use wirepace_core::{Failure, Result, show};

use crate::entry::{Entry, GoOn, Visit};

const LONGEST_ROW: u64 = 1 << 16;
const MOST_TITLE_LINES: u64 = 100;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// The first three are needed.
const COLUMNS: [&str; 8] = ["sequence", "send_ns", "receive_ns", "flow", "bytes", "wire_bytes", "corrupt", "subflow"];
const SEND_NS: usize = 1;
const RECEIVE_NS: usize = 2;
const SUBFLOW: usize = 7;
/// A spreadsheet keeps 15 digits of a number, and times since 1970 have 19.
const SPREADSHEET_DIGITS: u32 = 15;

/// Turns every kind of line end into one, and refuses a line too long to be a row.
struct Lines<R> {
    inner: R,
    after_return: bool,
    length: u64,
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.inner.read(buffer)?, 0);
            for index in 0..read {
                let byte = buffer[index];
                if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    self.length = if buffer[kept] == b'\n' { 0 } else { self.length + 1 };
                    kept += 1;
                }
                if self.length > LONGEST_ROW {
                    return Err(io::Error::other("a line is longer than 64 KiB"));
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}

fn column_name(cell: &str) -> String {
    let words = cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

struct Layout {
    delimiter: u8,
    /// Where each of `COLUMNS` is.
    places: [Option<usize>; COLUMNS.len()],
    width: usize,
}

fn reader<R: Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

fn header_layout(line: &[u8]) -> Option<Result<Layout>> {
    DELIMITERS.into_iter().find_map(|delimiter| {
        let cells = reader(delimiter, line).into_byte_records().next()?.ok()?;
        let names: Vec<_> = cells.iter().map(|cell| column_name(&String::from_utf8_lossy(cell))).collect();
        let places = COLUMNS.map(|column| names.iter().position(|name| name == column));
        places[..3].iter().all(Option::is_some).then_some(())?;
        Some(match COLUMNS.iter().find(|column| names.iter().filter(|name| name == column).count() > 1) {
            Some(column) => Err(Failure::input(format!("two columns are named {column}")).hint("rename or remove one")),
            None => Ok(Layout { delimiter, places, width: names.len() }),
        })
    })
}

pub fn not_a_trace() -> Failure {
    Failure::input(
        "this is neither a pcap or pcapng capture nor a trace with the columns sequence, send_ns and receive_ns",
    )
    .hint("`wirepace run --trace FILE` writes a trace; save a spreadsheet as CSV")
}

fn broken_row(line: u64, why: String) -> Failure {
    Failure::input(format!("line {line}: {why}")).hint("mend or remove that row")
}

/// A whole number, with its thousands grouped or a fraction of zeros if need be.
fn integer(text: &str, delimiter: u8) -> std::result::Result<i128, &'static str> {
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    let text = text.trim_start_matches(['=', '\'', '"']).trim_end_matches('"').replace('−', "-");
    if let Some((mantissa, exponent)) =
        text.split_once(['e', 'E']).filter(|_| text.replace(',', ".").parse::<f64>().is_ok())
    {
        let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
        // With no digit left out, nothing was rounded away.
        return Some(format!("{whole}{fraction}"))
            .filter(|_| exponent.parse() == Ok(fraction.len()))
            .and_then(|digits| digits.parse().ok())
            .ok_or("was rounded to scientific notation, as spreadsheets do; use the original file, or import the column as text");
    }
    let whole =
        text.rsplit_once(['.', ',']).filter(|(_, zeros)| zeros.len() != 3 && zeros.bytes().all(|digit| digit == b'0'));
    let text = whole.map_or(&*text, |(whole, _)| whole);
    let groups: Vec<_> = text.split([',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’', '_']).collect();
    let marks: Vec<_> = text.matches([',', '.']).collect();
    // A lone mark might be a decimal one: a point anywhere, and a comma where semicolons or tabs part the cells.
    let is_ambiguous = groups.len() == 2 && whole.is_none() && (marks == ["."] || marks == [","] && delimiter != b',');
    let is_grouped = groups[1..].iter().all(|group| group.len() == 3) && marks.iter().all(|mark| *mark == marks[0]);
    let is_grouped = is_grouped && (groups.len() == 1 || (1..=3).contains(&groups[0].trim_start_matches('-').len()));
    match groups.concat().parse() {
        Ok(_) if is_grouped && is_ambiguous => {
            Err("may be a fraction or grouped in thousands; save it as plain digits")
        }
        Ok(number) if is_grouped => Ok(number),
        _ => Err("is not a whole number"),
    }
}

fn is_blank(text: &str) -> bool {
    ["", "-", "na", "n/a", "nan", "null", "none", "<na>"].iter().any(|blank| text.eq_ignore_ascii_case(blank))
}

struct Row<'a> {
    cells: &'a ByteRecord,
    layout: &'a Layout,
}

impl<'a> Row<'a> {
    fn text(&self, column: usize) -> std::borrow::Cow<'a, str> {
        String::from_utf8_lossy(self.layout.places[column].and_then(|place| self.cells.get(place)).unwrap_or_default())
    }

    fn number<T: TryFrom<i128>>(&self, column: usize) -> std::result::Result<Option<T>, String> {
        let text = self.text(column);
        let text = text.trim().trim_matches('"');
        if is_blank(text) {
            return Ok(None);
        }
        let number =
            integer(text, self.layout.delimiter).and_then(|number| T::try_from(number).map_err(|_| "is out of range"));
        number
            .map(Some)
            .map_err(|why| format!("{} '{}' {why}", COLUMNS[column], text.chars().take(40).collect::<String>()))
    }

    fn lacks_cells(&self) -> bool {
        self.layout.places.iter().flatten().any(|place| *place >= self.cells.len())
    }

    /// Whether a last row that has no line end was cut. `digits` are those of the `receive_ns` before it.
    fn is_cut(&self, digits: usize) -> bool {
        let is_last = |column: usize| self.layout.places[column] == self.cells.len().checked_sub(1);
        let is_time_short = !is_blank(self.text(SEND_NS).trim()) && self.text(RECEIVE_NS).trim().len() < digits;
        self.lacks_cells() || is_last(SUBFLOW) || is_last(RECEIVE_NS) && is_time_short
    }

    fn entry(&self, flow: &'a str) -> std::result::Result<Entry<'a>, String> {
        let (cells, width) = (self.cells.len(), self.layout.width);
        // A row cut short would read as a loss, or as a smaller number.
        if self.lacks_cells() || self.cells.iter().skip(width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(format!("it has {}, and the header has {width}", show::counted(cells as u64, "cell")));
        }
        let times = match (self.number(SEND_NS)?, self.number(RECEIVE_NS)?) {
            (Some(sent), Some(arrived)) => Some((Stamp(sent), Stamp(arrived))),
            (None, Some(_)) => return Err("it has a receive_ns but no send_ns".into()),
            (_, None) => None,
        };
        Ok(Entry {
            flow,
            origin: None,
            subflow: self.number(SUBFLOW)?.unwrap_or(0),
            sequence: self.number(0)?.ok_or("it has no sequence number")?,
            times,
            intact: self.number::<u8>(6)?.unwrap_or(0) == 0,
            size: PacketSize {
                payload_bytes: self.number(4)?,
                wire_bits: self.number::<u32>(5)?.map(|bytes| f64::from(bytes) * 8.0),
            },
            marks: None,
            is_send_time_known: true,
            is_batched: false,
        })
    }
}

/// Returns the layout, the number of the header's line, and the lines below it.
fn read_header(input: impl Read) -> Result<(Layout, u64, BufReader<Lines<impl Read>>)> {
    let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(input);
    let mut input = BufReader::new(Lines { inner: decoded, after_return: false, length: 0 });
    let (mut line, mut lines_above) = (Vec::new(), 0);
    let layout = loop {
        line.clear();
        lines_above += 1;
        if input.read_until(b'\n', &mut line).unwrap_or(0) == 0 || lines_above > MOST_TITLE_LINES {
            return Err(not_a_trace());
        }
        if let Some(layout) = header_layout(&line) {
            break layout.map_err(|why| why.at(format!("line {lines_above}")))?;
        }
    };
    Ok((layout, lines_above, input))
}

pub fn check_header(input: impl Read) -> Result<()> {
    read_header(input).map(drop)
}

/// `is_cut` says whether the input is known to lack its end, once that has been reached. Returns any warnings.
pub fn read(input: impl Read, is_cut: impl Fn() -> bool, go_on: GoOn<'_>, visit: Visit<'_>) -> Result<Vec<Warning>> {
    let (layout, lines_above, input) = read_header(input)?;
    // The last row gets a line end if it has none, so that lines can be counted back from each row's end.
    let mut rows = reader(layout.delimiter, input.chain(&b"\n"[..]));
    let (mut cells, mut step_ns, mut all_rounded) = (ByteRecord::new(), 1, true);
    let (mut warnings, mut time_digits) = (Vec::new(), 0);
    loop {
        go_on()?;
        let more = rows.read_byte_record(&mut cells);
        let breaks = cells.as_slice().iter().filter(|byte| **byte == b'\n').count() as u64;
        let line = lines_above + rows.position().line() - breaks;
        if !more.map_err(|error| broken_row(line, error.to_string()))? {
            break;
        }
        let line = line - u64::from(!rows.is_done());
        if cells.iter().all(|cell| cell.trim_ascii().is_empty()) || cells.as_slice().starts_with(b"# ") {
            continue;
        }
        let row = Row { cells: &cells, layout: &layout };
        let (_, added_line_end) = rows.get_ref().get_ref();
        if added_line_end.is_empty() && (is_cut() || row.is_cut(time_digits)) {
            warnings.push(Warning::CaptureTruncated {});
            break;
        }
        let flow = row.text(3);
        match row.entry(flow.trim()) {
            Ok(entry) => {
                if entry.times.is_some() {
                    time_digits = row.text(RECEIVE_NS).trim().len();
                }
                for time in entry.times.iter().flat_map(|(sent, arrived)| [sent.0, arrived.0]) {
                    let lost_digits =
                        (time.unsigned_abs().checked_ilog10().unwrap_or(0) + 1).saturating_sub(SPREADSHEET_DIGITS);
                    step_ns = step_ns.max(10_i64.pow(lost_digits));
                    all_rounded &= time % 10_i64.pow(lost_digits) == 0;
                }
                visit(entry)?;
            }
            // Traces that were joined repeat their header.
            Err(_) if (0..3).all(|column| column_name(&row.text(column)) == COLUMNS[column]) => {}
            Err(why) => return Err(broken_row(line, why)),
        }
    }

    warnings.extend((step_ns > 1 && all_rounded).then_some(Warning::TimesRounded { step_ns }));
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_as_spreadsheets_write_them() {
        for text in [
            "1234567",
            "1,234,567",
            "1.234.567",
            "1 234 567",
            "1'234'567",
            "1234567.0",
            "1234567,00",
            "1,234,567.00",
            "1.234567E+06",
        ] {
            assert_eq!(integer(text, b';'), Ok(1_234_567), "{text}");
        }
        assert_eq!(integer("1,234", b','), Ok(1234));
        for text in ["1.234", "1,234", "1.000", "12.5", "1,23,4", "1,234.567", "1.79E+18", "1234.567", "x", "1e"] {
            assert!(integer(text, b';').is_err(), "{text}");
        }
    }
}
