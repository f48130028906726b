//! The exports.

pub mod sim;
pub mod types;
