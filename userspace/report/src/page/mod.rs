//! One self-contained HTML page for one run or several.

mod certificate;
mod html;
mod opening;

pub use crate::plots::detail::Detail;
pub use html::{Run, render};
