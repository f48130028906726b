//! Graph, plan, checker: see src/plan/tests/fuzz.rs.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ggml_ferry::plan_and_check(bytes));
