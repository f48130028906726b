//! The frame, for the exceptions of Microsoft's C++ runtime.

use super::{Call, run};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{with_exposed_provenance as at, without_provenance};
use windows_sys::Win32::System::Diagnostics::Debug::{CONTEXT, EXCEPTION_RECORD, RtlUnwindEx};

/// "msc", in an exception's code.
const CXX_EXCEPTION: u32 = 0xe06d_7363;
const UNWINDING: u32 = 0x2;
const TARGET_UNWIND: u32 = 0x20;
const CONTINUE_SEARCH: c_int = 1;

/// The unwinder stores vector registers in it.
#[derive(Default)]
#[repr(align(16))]
struct Scratch(CONTEXT);

pub fn succeeds(mut call: Call) -> bool {
    catching_frame(&mut call).is_null()
}

super::seh_frame!(handler);

/// Resumes the frame after its call, as if that had returned 1. Panics, which have the same code, and faults pass.
///
/// `state` starts with the address at which the frame is.
unsafe extern "C" fn handler(
    record: &EXCEPTION_RECORD,
    frame: *const c_void,
    _: usize,
    state: &*const c_void,
) -> c_int {
    let [_, object, description, image, ..] = record.ExceptionInformation;
    if record.ExceptionCode as u32 != CXX_EXCEPTION || description == 0 {
        return CONTINUE_SEARCH;
    }
    // SAFETY: a description is words, and leads by offsets in its image to a destructor and to a list of types. The first
    // of those leads to its descriptor, whose name follows two pointers.
    unsafe {
        let word = |address: usize, index| at::<u32>(address).add(index).read() as usize;
        let first_type = image + word(image + word(description, 3), 1);
        if CStr::from_ptr(at::<c_char>(image + word(first_type, 1) + 16)) == c"rust_panic" {
            return CONTINUE_SEARCH;
        }
        if record.ExceptionFlags & UNWINDING == 0 {
            let mut scratch = Scratch::default();
            RtlUnwindEx(frame, *state, record, without_provenance(1), &raw mut scratch.0, std::ptr::null());
        } else if record.ExceptionFlags & TARGET_UNWIND != 0 && word(description, 1) != 0 {
            // The frames between have been cleaned up, and the object still lies on the stack.
            std::mem::transmute::<*const (), extern "C" fn(usize)>(at(image + word(description, 1)))(object);
        }
    }
    CONTINUE_SEARCH
}

#[cfg(test)]
mod tests {
    use crate::os::catch::succeeds;
    use crate::os::library::Library;

    #[test]
    fn an_exception_of_the_standard_library_is_caught_once_the_frames_between_are_cleaned_up() {
        type Throw = extern "C-unwind" fn(*const std::ffi::c_char);
        let library = Library::load("msvcp140.dll").unwrap();
        // SAFETY: the type is that of `std::_Xout_of_range`.
        let throw = unsafe { library.function::<Throw>("?_Xout_of_range@std@@YAXPEBD@Z") }.unwrap();
        let mut cleaned = 0;
        assert!(!succeeds(|| {
            // As a scheduler does, which waits for its devices while the exception passes.
            let _guard = scopeguard::guard((), |()| cleaned += u32::from(!succeeds(|| throw(c"second".as_ptr()))));
            throw(c"first".as_ptr())
        }));
        assert_eq!(cleaned, 1);
    }
}
