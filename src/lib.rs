//! Ferry replaces ggml's backend layer, allocator and scheduler inside unmodified engines.
//!
//! The product is the C ABI in `include/ggml-ferry.h`; the Rust modules are not an interface. Each imports only from
//! those declared after it.

mod abi;

mod sim;

mod sched;

mod alloc;

mod vk;

mod copy;

mod buffer;

mod queue;

mod optional;

mod budget;

mod driver;

mod ggml;

mod observe;

mod plan;

mod memcpy;

mod lockless;

mod config;

mod os;

#[cfg(feature = "fuzzing")]
pub use {config::fuzz::read_settings, plan::tests::fuzz::plan_and_check};
