//! Every setting's parser: see src/config/fuzz.rs.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ggml_ferry::read_settings(bytes));
