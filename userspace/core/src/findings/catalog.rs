//! The macro that declares findings, and the helpers that their sentences share.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::show;

/// The figures of a finding, by name. Units are in the names.
pub type Figures = BTreeMap<String, Value>;

/// The code of a finding that has only its text, such as one from the earliest files.
pub const UNSPECIFIED: &str = "unspecified";

/// Declares an enum of findings. Each entry is `Variant { figures } = code => (sentence) hint(remedy);`.
///
/// The sentence and the optional hint are arguments of `format!`, with the figures in scope. The code is a string, or
/// for an error a variant of `ErrorCode`. Variants share a code where a script would act alike on them.
macro_rules! catalog {
    (@code $code:literal) => { $code };
    (@code $code:ident) => { ErrorCode::$code.name() };
    (@hint) => { None };
    (@hint $($hint:tt)+) => { Some(format!($($hint)+)) };
    ($(#[$doc:meta])* $name:ident { $(
        $(#[$meaning:meta])*
        $variant:ident { $($figure:ident: $type:ty),* $(,)? } = $code:tt => ($($text:tt)+) $(hint($($hint:tt)+))?;
    )+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$meaning])* $variant { $($figure: $type),* }),+
        }

        impl $name {
            /// Each variant's code, and the names of its figures.
            pub const CODES: &[(&str, &[&str])] = &[$((catalog!(@code $code), &[$(stringify!($figure)),*])),+];

            pub fn code(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => catalog!(@code $code)),+
                }
            }

            pub fn figures(&self) -> $crate::findings::catalog::Figures {
                match self {
                    $(Self::$variant { $($figure),* } => $crate::findings::catalog::figures(
                        &[$((stringify!($figure), serde_json::to_value($figure).ok())),*]
                    )),+
                }
            }

            /// What to do about it, where the sentence doesn't say.
            #[allow(unused_variables, reason = "a hint need not use every figure")]
            pub fn hint(&self) -> Option<String> {
                match self.clone() {
                    $(Self::$variant { $($figure),* } => catalog!(@hint $($($hint)+)?)),+
                }
            }
        }

        impl std::fmt::Display for $name {
            #[allow(unused_variables, reason = "a sentence need not use every figure")]
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.clone() {
                    $(Self::$variant { $($figure),* } => write!(f, $($text)+)),+
                }
            }
        }
    };
}
pub(super) use catalog;

/// Leaves out the figures that weren't measured.
pub(super) fn figures(named: &[(&str, Option<Value>)]) -> Figures {
    let mut figures = Figures::new();
    for (name, value) in named {
        if let Some(value) = value.as_ref().filter(|value| !value.is_null()) {
            figures.insert((*name).into(), value.clone());
        }
    }
    figures
}

pub(super) fn ns(time_ns: i64) -> String {
    show::ns(time_ns as f64)
}

/// `value`, `words` and `limit`, where rounding must not make the two look equal.
pub(super) fn against(unit: show::Unit, value: f64, words: &str, limit: f64) -> String {
    let [value, limit] = unit.beside(value, limit);
    format!("{value}{words}{limit}")
}

pub(super) fn size(bytes: u64) -> String {
    show::bytes(bytes as f64)
}

pub(super) fn in_packets(packets: u64) -> String {
    show::counted(packets, "packet")
}
