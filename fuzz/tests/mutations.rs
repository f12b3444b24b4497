//! Every seed, and seeded mutations of each.

#![allow(clippy::unwrap_used)]

use std::fs;

use fastrand::Rng;
use wirepace_engine::control::message::{Event, Request};

const NUMBERS: [&str; 8] =
    ["0", "-1", "1e308", "65536", "4294967296", "9223372036854775807", "-9223372036854775808", "18446744073709551615"];

/// Mostly one number for another, since the parsers turn most other damage away at once.
fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..bytes.len().max(1)).min(bytes.len());
    let end = (at + random.usize(..40)).min(bytes.len());
    let number = bytes[at..].windows(2).position(|pair| b":,[= \n".contains(&pair[0]) && pair[1].is_ascii_digit());
    match (random.u8(..8), number.map(|offset| at + offset + 1)) {
        (0, _) => drop(bytes.drain(at..end)),
        (1, _) => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
        (2, _) | (_, None) => {
            bytes[at..end].iter_mut().take(4).for_each(|byte| *byte = [0, 255, random.u8(..)][random.usize(..3)])
        }
        (_, Some(start)) => {
            let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'.').count();
            bytes.splice(start..start + digits, NUMBERS[random.usize(..NUMBERS.len())].bytes());
        }
    }
}

fn check(name: &str, target: fn(&[u8])) {
    let mut seeds: Vec<_> = fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    seeds.sort();
    assert!(!seeds.is_empty());
    let (rounds, mut random) =
        (std::env::var("MUTATIONS").map_or(1000, |text| text.parse().unwrap()), Rng::with_seed(1));
    for round in 0..rounds {
        let seed = &seeds[round % seeds.len()];
        let mut bytes = fs::read(seed).unwrap();
        (0..round / seeds.len() % 6).for_each(|_| mutate(&mut bytes, &mut random));
        if std::panic::catch_unwind(|| target(&bytes)).is_err() {
            let kept = format!("{}/{name}-{round}", env!("CARGO_TARGET_TMPDIR"));
            fs::write(&kept, bytes).unwrap();
            panic!("{kept}, from {}", seed.display());
        }
    }
}

macro_rules! targets {
    ($($name:ident)+) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), wirepace_fuzz::$name);
        }
    )+};
}

targets!(control frames iperf3 pci plans results stamp streams traces twamp udpmon);

/// A line that no longer parses is turned away at once, and its mutations test nothing.
#[test]
fn each_control_seed_is_a_message_of_this_protocol() {
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/seeds/control")).unwrap() {
        for line in fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            let (request, event) = (serde_json::from_str::<Request>(line), serde_json::from_str::<Event>(line));
            assert!(request.is_ok() || event.is_ok(), "{request:?} {event:?} in {line}");
        }
    }
}
