//! A run's command line and start, from its header.

use wirepace_core::results::record::Header;
use wirepace_core::show;

/// When the run began, to the second.
pub(crate) fn started(header: &Header) -> String {
    to_the_second(&header.started_utc)
}

pub(crate) fn to_the_second(utc: &str) -> String {
    let time = utc.strip_suffix('Z').and_then(|time| time.get(..19));
    time.map_or_else(|| utc.into(), |time| format!("{} UTC", time.replace('T', " ")))
}

/// The command without the files that it wrote, which a repeat must not overwrite.
pub(crate) fn repeat(header: &Header) -> String {
    command_without(header, &[])
}

/// The same without some more options, each of which takes a value.
pub fn command_without(header: &Header, options: &[&str]) -> String {
    let mut words = header.arguments.iter();
    let mut arguments = Vec::new();
    while let Some(word) = words.next() {
        match word.split_once('=').map_or((word.as_str(), false), |(option, _)| (option, true)) {
            ("--output" | "--html" | "--trace", false) => drop(words.next()),
            ("--output" | "--html" | "--trace" | "--force" | "--json" | "--live", _) => {}
            (option, has_value) if options.contains(&option) => drop((!has_value).then(|| words.next())),
            _ => arguments.push(word.clone()),
        }
    }
    command_line(&Header { arguments, ..header.clone() })
}

/// The run's command line, quoted for a shell.
pub fn command_line(header: &Header) -> String {
    let quoted = |word: &String| shlex::try_quote(word).map_or_else(|_| show::printable(word), Into::into);
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:,%=+".contains(c));
    let words = header.arguments.iter().map(|word| if is_plain(word) { word.clone() } else { quoted(word) });
    std::iter::once("wirepace".into()).chain(words).collect::<Vec<String>>().join(" ")
}
