//! What ggml's backends do not offer and a vendor's driver does: telling memory apart, page-locking it, and sharing it.
//!
//! A driver is loaded when a backend of its vendor first needs it. Ferry works in the engine's own contexts, and
//! leaves the calling thread's current one as it was. An engine's copies and their order stay the backend's business.
//!
//! [`vulkan`] stands apart: it serves the `ferry_vk_*` functions, on a device that no backend has.

mod cuda;
mod cuda_api;
pub mod cuda_timer;
mod hip;
mod interface;
pub mod pinned;
mod shared_memory;
pub mod sycl;
pub mod vendor;
pub mod vulkan;

pub use interface::{Abilities, Access, Context, Driver, Error, Memory};
pub use pinned::Pinned;
pub use shared_memory::SharedMemory;
pub use vendor::{Gpu, Vendor};
