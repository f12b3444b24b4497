//! The text of a plan or a circuit, which turns a place in it into the line of a mistake.

use std::fmt::Display;
use std::ops::Range;

use serde::de::DeserializeOwned;
use toml::{Spanned, Value};

use crate::findings::{Failure, Result};

/// A key's value and its place, if the file has the key.
pub type Key = Option<Spanned<Value>>;
pub type Read<T> = std::result::Result<T, String>;

/// A table with just these keys, each of which may be absent.
macro_rules! table {
    ($name:ident { $($key:ident),+ $(,)? }) => {
        #[derive(Default, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct $name { $($key: Key),+ }
    };
}
pub(super) use table;

pub struct Source(String);

impl Source {
    /// TOML knows only two of the three ways to end a line, and not the space that a web page may paste.
    pub fn new(text: &str) -> Self {
        Self(text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "))
    }

    /// `Inner` has the keys that belong under the heading `place`, and that people also write above it.
    pub fn parse<Root: DeserializeOwned, Inner: DeserializeOwned>(&self, place: &str) -> Result<Root> {
        toml::from_str(&self.0).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let Some(names) = error.message().strip_prefix("unknown field ") else {
                return self.mistake(span, error.message()).hint(
                    "the file is TOML: write key = \"value\", with straight quotes around anything but a plain number, \
                     and two brackets around a heading that may repeat",
                );
            };
            let key = self.0.get(span.clone()).unwrap_or_default();
            let known: Vec<_> = names.split('`').skip(3).step_by(2).collect();
            let hint = match likeliest(key, known.iter().copied()) {
                _ if key != "name" && toml::from_str::<Inner>(&format!("{key} = 0")).is_ok() => {
                    format!("move it under {place}")
                }
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("the keys here are {}", known.join(", ")),
            };
            self.mistake(span, format!("`{key}` is not a key here")).hint(hint)
        })
    }

    pub fn mistake(&self, place: Range<usize>, message: impl Display) -> Failure {
        let line = 1 + self.0.bytes().take(place.start).filter(|byte| *byte == b'\n').count();
        Failure::input(format!("line {line}: {message}"))
    }

    pub fn mistake_at(&self, key: &Key, message: impl Display) -> Failure {
        self.mistake(key.as_ref().map(Spanned::span).unwrap_or_default(), message)
    }

    /// Any plain value is read as the text that an option would take.
    pub fn get<T, E: Display>(&self, key: &Key, read: impl Fn(&str) -> std::result::Result<T, E>) -> Result<Option<T>> {
        let Some(value) = key else { return Ok(None) };
        let before = self.0.get(..value.span().start).unwrap_or_default();
        let name = before.rsplit(['\n', '{', ',']).next().unwrap_or_default().trim_start();
        let text = match value.get_ref() {
            Value::String(text) => text.clone(),
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Boolean(truth) => truth.to_string(),
            Value::Datetime(time) => time.to_string(),
            _ => return Err(self.mistake_at(key, "this key takes one value, not a list or a table")),
        };
        read(&text).map(Some).map_err(|why| self.mistake_at(key, format!("{name}\"{text}\": {why}")))
    }
}

/// The known word that is most like `word`, if any is close.
pub fn likeliest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).collect::<String>().to_lowercase();
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(&word, known), known));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > 0.8).map(|(_, known)| known)
}

pub fn name(text: &str) -> Read<String> {
    const LONGEST_NAME: usize = 64;
    let is_fit = (1..=LONGEST_NAME).contains(&text.chars().count()) && !text.contains(char::is_control);
    is_fit.then(|| text.into()).ok_or_else(|| format!("a name is 1 to {LONGEST_NAME} printable characters"))
}

pub fn truth(text: &str) -> Read<bool> {
    text.parse().map_err(|_| "write true or false".into())
}
