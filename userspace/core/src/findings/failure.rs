//! An error as the user reads it: the cause, and what to do about it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::catalog::Figures;
use super::error::Error;
use super::error_code::ErrorCode;
use super::notice::unspecified;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// A stable kebab-case name. `docs/codes.md` lists them; one from a later version is kept as it came.
    #[serde(default = "unspecified")]
    pub code: String,
    pub message: String,
    pub hint: Option<String>,
    #[serde(default, skip_serializing_if = "Figures::is_empty")]
    pub figures: Figures,
    /// The user's input is at fault, rather than a host or the path.
    #[serde(skip)]
    pub bad_input: bool,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    /// This is no `From`, since a second `From` would stop callers' closures from inferring their error type.
    pub fn of(error: Error) -> Self {
        let code = ErrorCode::from_name(error.code()).unwrap_or(ErrorCode::Unspecified);
        Self { hint: error.hint(), figures: error.figures(), ..Self::new(error.to_string()).with_code(code) }
    }

    /// An error with only a message. Prefer an [`Error`], which has a code.
    pub fn new(message: impl Into<String>) -> Self {
        Self { code: unspecified(), message: message.into(), hint: None, figures: Figures::new(), bad_input: false }
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(message).with_code(ErrorCode::BadInput)
    }

    #[must_use]
    pub fn with_code(self, code: ErrorCode) -> Self {
        Self { code: code.name().into(), bad_input: code.is_bad_input(), ..self }
    }

    /// `None` for a code from a later version.
    pub fn error_code(&self) -> Option<ErrorCode> {
        ErrorCode::from_name(&self.code)
    }

    pub fn is(&self, code: ErrorCode) -> bool {
        self.code == code.name()
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Says where it happened: a host, a file, an interface.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hint {
            Some(hint) => write!(f, "{} ({hint})", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Failure {}

/// Turns any error into a [`Failure`] that names what was being done.
pub trait Context<T> {
    fn cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for std::result::Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Failure::of(Error::System { action: action.to_string(), error: error.to_string() }))
    }
}
