//! The functions and constants of NVIDIA's driver API that Ferry uses, as `cuda.h` of CUDA 12 declares them.

use super::Error;
use crate::os::library::Library;
use crate::os::loader;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

const ERROR_NOT_FOUND: c_int = 500;
pub const ERROR_NOT_SUPPORTED: c_int = 801;
pub const POINTER_CONTEXT: c_int = 1;
pub const POINTER_MEMORY_TYPE: c_int = 2;
pub const POINTER_IS_MANAGED: c_int = 8;
pub const MEMORY_TYPE_DEVICE: c_uint = 2;
pub const REGISTER_PORTABLE: c_uint = 1;
pub const REGISTER_DEVICE_MAP: c_uint = 2;
pub const REGISTER_READ_ONLY: c_uint = 8;
pub const DEVICE_INTEGRATED: c_int = 18;
pub const DEVICE_PAGEABLE_ACCESS: c_int = 88;
pub const DEVICE_CONCURRENT_MANAGED_ACCESS: c_int = 89;
pub const DEVICE_USES_HOST_POINTER: c_int = 91;
pub const ATTACH_GLOBAL: c_uint = 1;
pub const ADVISE_PREFERRED_LOCATION: c_int = 3;
pub const ADVISE_ACCESSED_BY: c_int = 5;
/// What stands for the host where a call takes a device.
pub const HOST: c_int = -1;

/// The driver, under the name by which ggml has it. `libcuda.so` may be the toolkit's stub, in which every call fails.
pub fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Option<&Library>> = OnceLock::new();
    *LIBRARY.get_or_init(|| Library::load(loader::CUDA).ok())
}

/// Each function is looked up at its first call. A driver that lacks it fails that call alone.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// The arguments must be as the driver's manual demands.
        #[allow(non_snake_case)]
        pub unsafe fn $name($($argument: $type),*) -> Result<(), Error> {
            static FUNCTION: OnceLock<Option<unsafe extern "C" fn($($type),*) -> c_int>> = OnceLock::new();
            let call = stringify!($name);
            // SAFETY: the symbol has this type, and the library stays open. The caller vouches for the arguments.
            let code = unsafe {
                let function = FUNCTION.get_or_init(|| library()?.function(call).ok());
                function.map_or(ERROR_NOT_FOUND, |function| function($($argument),*))
            };
            if code == 0 { Ok(()) } else { Err(Error { call, code }) }
        }
    )*};
}

functions! {
    fn cuCtxGetCurrent(context: *mut *mut c_void);
    fn cuCtxGetDevice(device: *mut c_int);
    fn cuCtxPopCurrent_v2(context: *mut *mut c_void);
    fn cuCtxPushCurrent_v2(context: *mut c_void);
    fn cuCtxSynchronize();
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    fn cuEventCreate(event: *mut *mut c_void, flags: c_uint);
    fn cuEventDestroy_v2(event: *mut c_void);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: *mut c_void, end: *mut c_void);
    fn cuMemAdvise(address: u64, bytes: usize, advice: c_int, device: c_int);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemAllocManaged(address: *mut u64, bytes: usize, flags: c_uint);
    fn cuMemFree_v2(address: u64);
    fn cuMemHostGetDevicePointer_v2(address: *mut u64, start: *mut c_void, flags: c_uint);
    fn cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemHostUnregister(start: *mut c_void);
    fn cuPointerGetAttributes(count: c_uint, attributes: *mut c_int, answers: *mut *mut c_void, address: u64);
}
