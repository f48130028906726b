//! AMD's HIP runtime, as `hip_runtime_api.h` and `driver_types.h` of HIP 5.2 declare it. A context is a device's
//! number.

use super::{Abilities, Access, Context, Driver, Error, Memory};
use crate::os::library::Library;
use crate::os::loader;
use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr::{NonNull, null_mut, with_exposed_provenance_mut as pointer};

const ERROR_INVALID_VALUE: c_int = 1;
const ERROR_NOT_SUPPORTED: c_int = 801;
const HOST_REGISTER_PORTABLE: c_uint = 1;
const ATTRIBUTE_HOST_POINTER: c_int = 4;
const ATTRIBUTE_IS_MANAGED: c_int = 8;
const ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
const DEVICE_INTEGRATED: c_int = 16;
const DEVICE_MANAGED_MEMORY: c_int = 24;
const ATTACH_GLOBAL: c_uint = 1;
const ADVISE_COARSE_GRAIN: c_int = 100;

struct Hip {
    get_last_error: unsafe extern "C" fn() -> c_int,
    get_device: unsafe extern "C" fn(*mut c_int) -> c_int,
    set_device: unsafe extern "C" fn(c_int) -> c_int,
    pointer_get_attribute: unsafe extern "C" fn(*mut c_void, c_int, *mut c_void) -> c_int,
    host_register: unsafe extern "C" fn(*mut c_void, usize, c_uint) -> c_int,
    host_unregister: unsafe extern "C" fn(*mut c_void) -> c_int,
    device_get_attribute: unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int,
    malloc_managed: unsafe extern "C" fn(*mut *mut c_void, usize, c_uint) -> c_int,
    mem_advise: unsafe extern "C" fn(*const c_void, usize, c_int, c_int) -> c_int,
    free: unsafe extern "C" fn(*mut c_void) -> c_int,
    _library: Library,
}

/// The runtime that the engine has loaded. A second one, of another version, would know none of its memory.
pub fn load() -> Option<&'static dyn Driver> {
    let library = loader::HIP.iter().find_map(Library::open)?;
    // SAFETY: each symbol has its field's type, and the library stays open.
    unsafe {
        Some(Box::leak(Box::new(Hip {
            get_last_error: library.function("hipGetLastError").ok()?,
            get_device: library.function("hipGetDevice").ok()?,
            set_device: library.function("hipSetDevice").ok()?,
            pointer_get_attribute: library.function("hipPointerGetAttribute").ok()?,
            host_register: library.function("hipHostRegister").ok()?,
            host_unregister: library.function("hipHostUnregister").ok()?,
            device_get_attribute: library.function("hipDeviceGetAttribute").ok()?,
            malloc_managed: library.function("hipMallocManaged").ok()?,
            mem_advise: library.function("hipMemAdvise").ok()?,
            free: library.function("hipFree").ok()?,
            _library: library,
        })))
    }
}

impl Hip {
    fn check(&self, call: &'static str, code: c_int) -> Result<(), Error> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the call has no preconditions. It clears the error, which ggml would blame on its next kernel.
        unsafe { (self.get_last_error)() };
        Err(Error { call, code })
    }

    /// `None` if the address has no such attribute.
    fn attribute(&self, attribute: c_int, address: usize) -> Result<Option<usize>, Error> {
        let mut value = 0usize;
        // SAFETY: no attribute asked for here is wider than a pointer, and HIP runs on little-endian hosts only.
        let code = unsafe { (self.pointer_get_attribute)((&raw mut value).cast(), attribute, pointer(address)) };
        match self.check("hipPointerGetAttribute", code) {
            Err(Error { code: ERROR_INVALID_VALUE, .. }) => Ok(None),
            result => result.map(|()| Some(value)),
        }
    }

    fn device(&self) -> Result<c_int, Error> {
        let mut device = 0;
        // SAFETY: the call writes one live variable.
        self.check("hipGetDevice", unsafe { (self.get_device)(&mut device) }).map(|()| device)
    }

    fn within(&self, context: Context, call: &'static str, work: impl FnOnce() -> c_int) -> Result<(), Error> {
        // SAFETY: the runtime checks the number.
        let select = |device| self.check("hipSetDevice", unsafe { (self.set_device)(device) });
        let before = self.device()?;
        select(context.0 as c_int)?;
        let result = self.check(call, work());
        // The caller must learn what became of the pages, and ggml selects its device before it uses one.
        select(before).ok();
        result
    }
}

impl Driver for Hip {
    fn is_proven(&self) -> bool {
        false
    }

    fn locate(&self, address: usize) -> Result<Memory, Error> {
        // The memory type is no help: its numbering differs between versions.
        let ordinal = self.attribute(ATTRIBUTE_DEVICE_ORDINAL, address)?;
        let Some(device) = ordinal.filter(|&ordinal| ordinal as c_int >= 0) else { return Ok(Memory::Pageable) };
        let has = |attribute| self.attribute(attribute, address).map(|value| value.is_some_and(|value| value != 0));
        let is_other = has(ATTRIBUTE_HOST_POINTER)? || has(ATTRIBUTE_IS_MANAGED)?;
        Ok(if is_other { Memory::Other } else { Memory::Device(Context(device)) })
    }

    fn current(&self) -> Result<Option<Context>, Error> {
        self.device().map(|device| Some(Context(device as usize)))
    }

    unsafe fn lock(&self, context: Context, pages: Range<usize>, access: Access) -> Result<(), Error> {
        if access != Access::ReadWrite {
            // These headers have no read-only flag, and give kernels another address than the host's.
            return Err(Error { call: "hipHostRegister", code: ERROR_NOT_SUPPORTED });
        }
        // SAFETY: the caller keeps the pages mapped.
        self.within(context, "hipHostRegister", || unsafe {
            (self.host_register)(pointer(pages.start), pages.len(), HOST_REGISTER_PORTABLE)
        })
    }

    unsafe fn unlock(&self, context: Context, start: usize) -> Result<(), Error> {
        // SAFETY: the pages were registered on this device, and no work uses them.
        self.within(context, "hipHostUnregister", || unsafe { (self.host_unregister)(pointer(start)) })
    }

    fn abilities(&self, context: Context) -> Result<Abilities, Error> {
        let has = |attribute| {
            let mut value = 0;
            // SAFETY: the call writes one live variable, and the runtime checks the numbers.
            let code = unsafe { (self.device_get_attribute)(&mut value, attribute, context.0 as c_int) };
            self.check("hipDeviceGetAttribute", code).map(|()| value != 0)
        };
        Ok(Abilities {
            integrated: has(DEVICE_INTEGRATED)?,
            managed: has(DEVICE_MANAGED_MEMORY)?,
            ..Abilities::default()
        })
    }

    fn allocate_managed(&self, context: Context, bytes: usize) -> Result<NonNull<u8>, Error> {
        let mut data = null_mut();
        // SAFETY: the call writes one live variable.
        self.within(context, "hipMallocManaged", || unsafe { (self.malloc_managed)(&mut data, bytes, ATTACH_GLOBAL) })?;
        // SAFETY: the bytes were just allocated. Coarse-grained memory is cached by the GPU, and coherent only between
        // kernels, which is all that ggml needs. Some integrated GPUs decline the advice, and work without it.
        self.check("hipMemAdvise", unsafe { (self.mem_advise)(data, bytes, ADVISE_COARSE_GRAIN, context.0 as c_int) })
            .ok();
        NonNull::new(data.cast()).ok_or(Error { call: "hipMallocManaged", code: 0 })
    }

    unsafe fn free_managed(&self, context: Context, data: NonNull<u8>) -> Result<(), Error> {
        // SAFETY: the memory is this driver's managed memory, and gets no more work.
        self.within(context, "hipFree", || unsafe { (self.free)(data.as_ptr().cast()) })
    }
}
