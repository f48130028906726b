//! Ferry replaces ggml's backend layer, allocator and scheduler inside unmodified engines.
//!
//! The product is the C ABI in `include/ggml-ferry.h`. A module imports only from those declared after it.

pub mod sched;

pub mod alloc;

pub mod buffer;

pub mod transfer;

pub mod host;

pub mod plan;

pub mod config;
