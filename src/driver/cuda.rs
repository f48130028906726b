//! NVIDIA's driver API. The runtime that ggml uses sits on top of it, and does not see the errors of these calls.

use super::{Access, Context, Driver, Error, Memory};
use cudarc::driver::sys::{self, CUmemorytype, CUpointer_attribute, CUresult};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null_mut, with_exposed_provenance_mut as pointer};

struct Cuda;

pub fn load() -> Option<&'static dyn Driver> {
    // SAFETY: the engine's CUDA backend has already run the library's initialisers, if it is there.
    unsafe { sys::is_culib_present() }.then_some(&Cuda)
}

macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        match sys::$function($($argument),*) {
            CUresult::CUDA_SUCCESS => Ok(()),
            code => Err(Error { call: stringify!($function), code: code as i32 }),
        }
    };
}

fn within(context: Context, work: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    // SAFETY: a `Context` comes from the driver, and the engine keeps its contexts until the process ends.
    unsafe { call!(cuCtxPushCurrent_v2(pointer(context.0))) }?;
    let result = work();
    // SAFETY: this pops what was pushed above, which cannot fail, into a live variable.
    unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) };
    result
}

impl Driver for Cuda {
    fn is_proven(&self) -> bool {
        true
    }

    fn locate(&self, address: usize) -> Result<Memory, Error> {
        let (mut kind, mut managed, mut context) = (0u32, 0u32, 0usize);
        let mut asked = [
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT,
        ];
        let mut answers: [*mut c_void; 3] =
            [(&raw mut kind).cast(), (&raw mut managed).cast(), (&raw mut context).cast()];
        // SAFETY: each answer has room for its attribute. An address that the driver does not know yields zeros.
        unsafe { call!(cuPointerGetAttributes(3, asked.as_mut_ptr(), answers.as_mut_ptr(), address as u64)) }?;
        Ok(match (kind, managed, context) {
            (0, ..) => Memory::Pageable,
            (_, 0, 1..) if kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 => Memory::Device(Context(context)),
            _ => Memory::Other,
        })
    }

    fn current(&self) -> Result<Option<Context>, Error> {
        let mut context = null_mut();
        // SAFETY: the call writes one live variable.
        unsafe { call!(cuCtxGetCurrent(&mut context)) }?;
        Ok((!context.is_null()).then(|| Context(context.expose_provenance())))
    }

    unsafe fn lock(&self, context: Context, pages: Range<usize>, access: Access) -> Result<(), Error> {
        let flags = match access {
            Access::Read => sys::CU_MEMHOSTREGISTER_READ_ONLY,
            Access::ReadWrite => 0,
            Access::Mapped => sys::CU_MEMHOSTREGISTER_DEVICEMAP,
        };
        // SAFETY: the caller keeps the pages mapped, and nothing uses a registration that is taken back here.
        within(context, || unsafe {
            let (start, mut mapped) = (pointer(pages.start), 0);
            call!(cuMemHostRegister_v2(start, pages.len(), flags | sys::CU_MEMHOSTREGISTER_PORTABLE))?;
            if access == Access::Mapped
                && (call!(cuMemHostGetDevicePointer_v2(&mut mapped, start, 0)).is_err() || mapped != pages.start as u64)
            {
                call!(cuMemHostUnregister(start))?;
                let code = CUresult::CUDA_ERROR_NOT_SUPPORTED as i32;
                return Err(Error { call: "mapping host memory at its own address", code });
            }
            Ok(())
        })
    }

    unsafe fn unlock(&self, context: Context, start: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        within(context, || unsafe { call!(cuMemHostUnregister(pointer(start))) })
    }
}
