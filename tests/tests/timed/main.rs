//! The binary's rates, times and grades, held against shapers, policers and delays that a test set.
//!
//! A host that stalls spoils these measurements, and Wirepace then rightly gives no figure. So they need a quiet
//! machine, run one at a time, and are no part of CI. The core's tests hold the same logic to a simulated link.

#![allow(clippy::unwrap_used)]

mod circuits;
mod experiments;
mod profile;
mod tcp;

use wirepace_tests::Rig;

const SHAPER_BPS: f64 = 10e6;
/// tbf counts 1514 bytes of a frame that takes 1538 on the wire.
const SHAPER_WIRE_BPS: f64 = SHAPER_BPS * 1538.0 / 1514.0;

/// The allowance covers 24 ms, so that a late timer doesn't slow the shaper.
fn shaped(buffer_bytes: u32) -> Rig {
    Rig::shaped(&format!("tbf rate 10mbit burst 30000 limit {buffer_bytes}"))
}

/// Measures until more tries were right than wrong, since a busy machine can spoil one. Three misses fail.
#[track_caller]
fn assert_measures(wanted: &[f64], tolerance: f64, measure: impl Fn() -> Vec<Option<f64>>) {
    let is_right = |got: &Vec<Option<f64>>| {
        got.iter().zip(wanted).all(|(got, wanted)| got.is_some_and(|got| (got / wanted - 1.0).abs() <= tolerance))
    };
    let mut misses = Vec::new();
    let mut hits = 0;
    while misses.len() < 3 {
        match measure() {
            got if !is_right(&got) => misses.push(got),
            _ if hits == misses.len() => return,
            _ => hits += 1,
        }
    }
    panic!("{misses:?} are not within {tolerance} of {wanted:?}");
}
