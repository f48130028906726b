//! The functions that Ferry calls in the engine's tensor core.
//!
//! None is an ordinary import: a preloaded library with an unresolved one stops every process that has no ggml.
//! They are looked up on first use or, in an engine built through CMake, handed over by its shim.

use super::raw::{InitParams, Op, Usage};
use super::{Buffer, Context, Graph, Tensor};
use parking_lot::Mutex;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::NonNull;

macro_rules! symbols {
    ($($name:ident: $ty:ty,)*) => {
        pub struct Symbols {
            $(pub $name: $ty,)*
        }

        impl Symbols {
            /// Fails with the name of the first symbol that the engine lacks.
            pub(super) fn resolve() -> Result<Self, &'static str> {
                Ok(Self {
                    $($name: {
                        let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
                        let address = name.ok().and_then(find).ok_or(stringify!($name))?;
                        // SAFETY: the type is that of ggml's declaration of this name.
                        unsafe { std::mem::transmute::<NonNull<c_void>, $ty>(address) }
                    },)*
                })
            }
        }
    };
}

symbols! {
    ggml_abort: unsafe extern "C-unwind" fn(*const c_char, c_int, *const c_char, ...) -> !,
    ggml_log_internal: unsafe extern "C-unwind" fn(c_int, *const c_char, ...),
    ggml_tensor_overhead: extern "C" fn() -> usize,
    ggml_op_name: unsafe extern "C" fn(Op) -> *const c_char,
    ggml_op_desc: extern "C-unwind" fn(Tensor) -> *const c_char,
    ggml_nbytes: extern "C-unwind" fn(Tensor) -> usize,
    ggml_is_quantized: unsafe extern "C-unwind" fn(c_int) -> bool,
    ggml_aligned_malloc: extern "C-unwind" fn(usize) -> *mut c_void,
    ggml_aligned_free: unsafe extern "C" fn(*mut c_void, usize),
    ggml_init: unsafe extern "C-unwind" fn(InitParams) -> Option<Context>,
    ggml_free: unsafe extern "C" fn(Context),
    ggml_get_no_alloc: extern "C" fn(Context) -> bool,
    ggml_get_first_tensor: extern "C" fn(Context) -> Option<Tensor>,
    ggml_get_next_tensor: unsafe extern "C" fn(Context, Tensor) -> Option<Tensor>,
    ggml_dup_tensor: extern "C-unwind" fn(Context, Tensor) -> Tensor,
    ggml_graph_overhead_custom: extern "C" fn(usize, bool) -> usize,
    ggml_new_graph_custom: extern "C-unwind" fn(Context, usize, bool) -> Graph,
    ggml_graph_add_node: extern "C-unwind" fn(Graph, Tensor),
    ggml_backend_buffer_is_meta: extern "C" fn(Buffer) -> bool,
    ggml_backend_meta_buffer_set_usage: unsafe extern "C-unwind" fn(Buffer, Usage),
}

static ATTACHED: Mutex<Vec<(CString, usize)>> = Mutex::new(Vec::new());

/// Makes a function of a statically linked engine known under `name`.
pub fn attach(name: &CStr, address: NonNull<c_void>) {
    ATTACHED.lock().push((name.to_owned(), address.as_ptr().expose_provenance()));
}

/// The address of one of the engine's functions, as the engine's own backends would bind it.
pub fn find(name: &CStr) -> Option<NonNull<c_void>> {
    if let Some(&(_, address)) = ATTACHED.lock().iter().find(|(attached, _)| attached.as_c_str() == name) {
        return NonNull::new(std::ptr::with_exposed_provenance_mut(address));
    }
    // An engine that was opened privately, as ctypes does, is outside the global scope. Its sonames still find it.
    const SONAMES: [&CStr; 6] = [
        c"libggml-base.so.1",
        c"libggml-base.so.0",
        c"libggml-base.so",
        c"libggml.so.1",
        c"libggml.so.0",
        c"libggml.so",
    ];
    // SAFETY: `name` is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
        .or_else(|| SONAMES.iter().find_map(|soname| find_in(soname, name)))
}

/// Looks `name` up in a library that is loaded already, bypassing whatever is preloaded.
///
/// The handle stays open, which keeps the library, and so the address, alive.
fn find_in(library: &CStr, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: both are C strings, and `RTLD_NOLOAD` runs no constructor.
    unsafe {
        let handle = NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
        NonNull::new(libc::dlsym(handle.as_ptr(), name.as_ptr()))
    }
}

/// Whether the library that holds the tensor core exports `name` itself.
pub(super) fn stock_exports(name: &CStr) -> bool {
    let Some(core) = find(c"ggml_op_name") else { return false };
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `info` when it succeeds, with a file name that lives as long as the library.
    let library = unsafe {
        if libc::dladdr(core.as_ptr(), info.as_mut_ptr()) == 0 {
            return false;
        }
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    find_in(library, name).is_some()
}
