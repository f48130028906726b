//! Policy about memory: how much there is, and how much of it Ferry may take.
#![forbid(unsafe_code)]

pub mod ram;
