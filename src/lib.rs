//! Ferry replaces ggml's backend layer, allocator and scheduler inside unmodified engines.
//!
//! The product is the C ABI in `include/ggml-ferry.h`. A module imports only from those declared after it.

pub mod abi;

pub mod sim;

pub mod host;

pub mod config;
