#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| wirepace_fuzz::twamp(bytes));
