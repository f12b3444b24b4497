//! Turns a run's records into text, pages and files, and reads stored runs back.
//!
//! [`store`] reads and writes result files. [`text`] follows a run's records, and [`views`] shows what each command
//! found. [`transcript`] describes a stored run, [`compare`] several, and [`page`] draws them in HTML. [`export`]
//! writes other programs' formats.
//!
//! ```
//! use wirepace_report::store::stored::Stored;
//!
//! let file = r#"{"record":"header","schema":1,"command":"run","version":"0.1.0","arguments":["run","--lab"],"started_utc":""}"#;
//! let stored = Stored::read("lab".into(), file.as_bytes(), |_record| {})?;
//! assert!(stored.is_cut);
//! assert_eq!(wirepace_report::transcript::lines(&stored)[0], "wirepace run --lab");
//! # Ok::<(), wirepace_core::Failure>(())
//! ```

pub mod compare;
pub mod export;
pub mod page;
mod plots;
pub mod quiet;
pub mod store;
pub mod text;
pub mod transcript;
pub mod views;
