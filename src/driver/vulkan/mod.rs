//! Vulkan, through ash: a device, its memory, and one queue with a timeline.
//!
//! The loader is opened only when a device is, and nothing here needs ggml. Each object frees itself when dropped.

mod device;
mod memory;
mod open;
mod queue;

pub use device::{Device, Handles, Loader};
pub use memory::Allocation;
pub use queue::{Command, Point, Queue};

use ash::vk;

/// What a caller can do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Argument,
    NoLoader,
    NoDevice,
    Unsupported,
    OutOfMemory,
    DeviceLost,
    Timeout,
    Other,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub cause: Cause,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Cause {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { cause: self, message: message.into() }
    }
}

/// Turns the result of the Vulkan function `call` into an error.
fn failed(call: &'static str) -> impl Fn(vk::Result) -> Error {
    move |result| {
        let cause = match result {
            vk::Result::ERROR_OUT_OF_HOST_MEMORY
            | vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
            | vk::Result::ERROR_TOO_MANY_OBJECTS
            | vk::Result::ERROR_MEMORY_MAP_FAILED => Cause::OutOfMemory,
            vk::Result::ERROR_DEVICE_LOST => Cause::DeviceLost,
            vk::Result::ERROR_INCOMPATIBLE_DRIVER => Cause::NoDevice,
            vk::Result::ERROR_INVALID_EXTERNAL_HANDLE => Cause::Unsupported,
            vk::Result::TIMEOUT => Cause::Timeout,
            _ => Cause::Other,
        };
        cause.because(format!("{call} returned VK_{result:?}"))
    }
}
