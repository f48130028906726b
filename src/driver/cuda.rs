//! NVIDIA's driver API. The runtime that ggml uses sits on top of it, and does not see the errors of these calls.

use super::sharing::{Abilities, Sharing};
use super::{Access, Context, Driver, Error, Memory};
use cudarc::driver::sys::{
    self, CUdevice, CUmem_advise, CUmemAttach_flags, CUmemorytype, CUpointer_attribute, CUresult,
};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut, with_exposed_provenance_mut as pointer};

struct Cuda;

pub fn load() -> Option<&'static dyn Sharing> {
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
pub(super) use call;

fn within<T>(context: Context, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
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

/// What stands for the host where a call takes a device.
const HOST: CUdevice = -1;

fn device_of(context: Context) -> Result<CUdevice, Error> {
    let mut device = 0;
    // SAFETY: the call writes one live variable.
    within(context, || unsafe { call!(cuCtxGetDevice(&mut device)) }).map(|()| device)
}

impl Sharing for Cuda {
    fn abilities(&self, context: Context) -> Result<Abilities, Error> {
        use sys::CUdevice_attribute::*;
        let device = device_of(context)?;
        let has = |attribute| {
            let mut value = 0;
            // SAFETY: the call writes one live variable.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value != 0)
        };
        Ok(Abilities {
            integrated: has(CU_DEVICE_ATTRIBUTE_INTEGRATED)?,
            // Without concurrent access, the host faults on any managed byte while any kernel runs.
            managed: has(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)?,
            pageable: has(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)?,
            registered: has(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)?,
        })
    }

    fn allocate_managed(&self, context: Context, bytes: usize) -> Result<NonNull<u8>, Error> {
        let (mut address, flags) = (0, CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32);
        // SAFETY: the call writes one live variable.
        within(context, || unsafe { call!(cuMemAllocManaged(&mut address, bytes, flags)) })?;
        NonNull::new(pointer(address as usize)).ok_or(Error { call: "cuMemAllocManaged", code: 0 })
    }

    unsafe fn free_managed(&self, context: Context, data: NonNull<u8>) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        within(context, || unsafe { call!(cuMemFree_v2(data.addr().get() as u64)) })
    }

    fn keep_in_ram(&self, context: Context, pages: Range<usize>) {
        let advise = |advice, device| {
            // SAFETY: advice changes no byte, and the driver checks the range.
            within(context, || unsafe { call!(cuMemAdvise(pages.start as u64, pages.len(), advice, device)) })
        };
        advise(CUmem_advise::CU_MEM_ADVISE_SET_PREFERRED_LOCATION, HOST).ok();
        device_of(context).and_then(|device| advise(CUmem_advise::CU_MEM_ADVISE_SET_ACCESSED_BY, device)).ok();
    }

    fn finish(&self, context: Context) -> Result<(), Error> {
        // SAFETY: the call has no preconditions.
        within(context, || unsafe { call!(cuCtxSynchronize()) })
    }
}
