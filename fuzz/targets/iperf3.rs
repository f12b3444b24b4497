#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| wirepace_fuzz::iperf3(bytes));
