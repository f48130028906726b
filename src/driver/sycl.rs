//! Intel's SYCL runtime, as `libsycl` exports it under the Itanium C++ ABI: unified shared memory (USM) in RAM.
//!
//! It stands apart from [`super::Driver`], since the runtime can neither lock the caller's pages nor name a context.

use super::pinned::Counted;
use crate::os::library::Library;
use crate::os::pages;
use memmap2::MmapRaw;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// `sycl::aspect`, as `sycl/info/aspects.def` numbers it.
const USM_HOST_ALLOCATIONS: c_int = 14;
const USM_SYSTEM_ALLOCATIONS: c_int = 17;

/// A `sycl::queue`.
type Handle = NonNull<c_void>;

/// Room for a `sycl::device`, which is one word or two. C returns a struct of this size as C++ returns that class.
#[repr(C)]
struct DeviceRoom([MaybeUninit<usize>; 4]);

/// A `sycl::detail::code_location` that names no place.
type Location = [usize; 4];
static NOWHERE: Location = [0; 4];

/// The queue on which the engine gives one device all its work.
pub struct Queue {
    handle: Handle,
    get_device: unsafe extern "C-unwind" fn(Handle) -> DeviceRoom,
    has: unsafe extern "C-unwind" fn(&DeviceRoom, c_int) -> bool,
    wait: unsafe extern "C-unwind" fn(Handle, &Location),
    aligned_alloc_host: unsafe extern "C-unwind" fn(usize, usize, Handle, &Location) -> Option<NonNull<u8>>,
    free: unsafe extern "C-unwind" fn(NonNull<u8>, Handle, &Location),
    _backend: Library,
}

impl Queue {
    /// The runtime is the one that `backend` is linked to.
    ///
    /// # Safety
    /// `handle` must be a `sycl::queue` of that runtime, and outlive this.
    pub unsafe fn new(backend: Library, handle: Handle) -> Result<Self, String> {
        // SAFETY: each name spells the parameters of its field, where a reference or `this` is a pointer.
        let find = || unsafe {
            Ok(Self {
                handle,
                get_device: backend.function("_ZNK4sycl3_V15queue10get_deviceEv")?,
                has: backend.function("_ZNK4sycl3_V16device3hasENS0_6aspectE")?,
                wait: backend.function("_ZN4sycl3_V15queue10wait_proxyERKNS0_6detail13code_locationE")?,
                aligned_alloc_host: backend
                    .function("_ZN4sycl3_V118aligned_alloc_hostEmmRKNS0_5queueERKNS0_6detail13code_locationE")?,
                free: backend.function("_ZN4sycl3_V14freeEPvRKNS0_5queueERKNS0_6detail13code_locationE")?,
                _backend: backend,
            })
        };
        find().map_err(|_: libloading::Error| "the backend's SYCL runtime is not one that Ferry can call".to_owned())
    }

    fn device_has(&self, aspect: c_int) -> bool {
        // SAFETY: the queue is alive. The device is never destroyed, which only leaks a reference to it.
        unsafe { (self.has)(&(self.get_device)(self.handle), aspect) }
    }

    fn wait(&self) {
        // SAFETY: the queue is alive.
        unsafe { (self.wait)(self.handle, &NOWHERE) }
    }
}

enum Source {
    System(MmapRaw),
    Host(NonNull<u8>, #[expect(dead_code, reason = "it is kept to be dropped")] Counted),
}

/// RAM that the queue's kernels use by its host address.
pub struct Usm {
    queue: Queue,
    source: Source,
}

// SAFETY: it owns the bytes and only hands out their address. SYCL's queues may be called from any thread.
unsafe impl Send for Usm {}
// SAFETY: as for `Send`.
unsafe impl Sync for Usm {}

impl Usm {
    /// System USM, which is pageable, if that is allowed and the device has it. Otherwise host USM, which is pinned.
    pub fn new(queue: Queue, bytes: usize, may_be_pageable: bool) -> Result<Self, String> {
        let source = if may_be_pageable && queue.device_has(USM_SYSTEM_ALLOCATIONS) {
            Source::System(pages::map(bytes).map_err(|error| error.to_string())?.into())
        } else if queue.device_has(USM_HOST_ALLOCATIONS) {
            // SAFETY: the queue is alive, and its device has such memory.
            let data = unsafe { (queue.aligned_alloc_host)(pages::page_size(), bytes, queue.handle, &NOWHERE) };
            Source::Host(data.ok_or("sycl::aligned_alloc_host failed")?, Counted::new(bytes))
        } else {
            return Err("the device's kernels cannot reach the host's memory".to_owned());
        };
        Ok(Self { queue, source })
    }

    pub fn data(&self) -> *mut u8 {
        match &self.source {
            Source::System(map) => map.as_mut_ptr(),
            Source::Host(data, _) => data.as_ptr(),
        }
    }

    pub fn is_pageable(&self) -> bool {
        matches!(self.source, Source::System(_))
    }

    /// Waits for all the work that could use it.
    pub fn wait(&self) {
        self.queue.wait();
    }
}

impl Drop for Usm {
    fn drop(&mut self) {
        // No ledger knows of a blocking set, which the backend only queues.
        self.wait();
        if let Source::Host(data, _) = self.source {
            // SAFETY: the memory came from this queue, which has no work left.
            unsafe { (self.queue.free)(data, self.queue.handle, &NOWHERE) }
        }
    }
}
