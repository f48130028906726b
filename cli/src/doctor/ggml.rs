//! The functions of ggml and Ferry that a probe calls, bound as an engine's calls are: Ferry's come first.
//!
//! A probe frees nothing, so every handle stays valid until it ends. Functions that take only handles and numbers are
//! therefore safe to call.

use super::report;
use crate::os::loader;
use anyhow::{Context as _, Result};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::NonNull;

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(NonNull<c_void>);
    )*};
}

handles!(Backend, Buffer, BufferType, Context, Device, Graph, Registry, Scheduler, Tensor);

/// Each is looked up when it is called, since an engine that Ferry does not know may lack some.
macro_rules! functions {
    ($($([$unsafety:tt])? fn $name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)?;)*) => {$(
        pub $($unsafety)? fn $name($($argument: $ty),*) $(-> $result)? {
            let address = find(stringify!($name)).unwrap_or_else(|| panic!("{} is missing", stringify!($name)));
            // SAFETY: the type is that of the C declaration. A function with further conditions is itself `unsafe`.
            let function = unsafe {
                std::mem::transmute::<NonNull<c_void>, extern "C-unwind" fn($($ty),*) $(-> $result)?>(address)
            };
            function($($argument),*)
        }
    )*};
}

pub(super) use functions;

pub const TYPE_F32: c_int = 0;
pub const USAGE_WEIGHTS: c_int = 1;
pub const DEVICE_TYPE_CPU: c_int = 0;

#[repr(C)]
pub struct InitParams {
    pub mem_size: usize,
    pub mem_buffer: Option<NonNull<c_void>>,
    pub no_alloc: bool,
}

/// `struct ferry_budget`.
#[derive(Default)]
#[repr(C)]
pub struct Budget {
    pub pool: c_int,
    pub certainty: c_int,
    pub free: u64,
    pub total: u64,
    pub offered: u64,
    pub allocated: u64,
    pub limit: u64,
}

/// `struct ferry_setting`.
#[repr(C)]
pub struct Setting {
    pub name: Text,
    pub accepts: Text,
    pub value: Text,
    pub warning: Text,
}

/// NULL, or a C string that the engine or Ferry handed out.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn get(&self) -> Option<String> {
        // SAFETY: the type's invariant.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned())
    }
}

functions! {
    fn ferry_version() -> Text;
    fn ferry_engine_layout() -> Text;
    fn ferry_hand_over_reason() -> Text;
    fn ferry_settings_visit(visit: extern "C" fn(&Setting, &mut Vec<report::Setting>), list: &mut Vec<report::Setting>);
    [unsafe] fn ferry_budget_get(device: Device, budget: &mut Budget, size: usize) -> bool;
    fn ferry_budget_pool_name(pool: c_int) -> Text;
    fn ferry_budget_certainty_name(certainty: c_int) -> Text;
    fn ferry_buffer_host_ptr(buffer: Buffer) -> *mut c_void;
    fn ferry_pinned_bytes() -> usize;
    fn ferry_release_optional_memory() -> usize;
    fn ferry_sched_get_ring_size(sched: Scheduler) -> usize;
    fn ferry_sched_get_stream_size(sched: Scheduler, backend: Backend) -> usize;

    fn ggml_version() -> Text;
    [unsafe] fn ggml_backend_load_all_from_path(folder: *const c_char);
    fn ggml_backend_dev_count() -> usize;
    fn ggml_backend_dev_get(index: usize) -> Device;
    fn ggml_backend_dev_by_type(kind: c_int) -> Option<Device>;
    fn ggml_backend_dev_name(device: Device) -> Text;
    fn ggml_backend_dev_description(device: Device) -> Text;
    fn ggml_backend_dev_type(device: Device) -> c_int;
    fn ggml_backend_dev_backend_reg(device: Device) -> Option<Registry>;
    fn ggml_backend_reg_name(registry: Registry) -> Text;
    fn ggml_backend_dev_init(device: Device, parameters: Option<&c_char>) -> Option<Backend>;
    fn ggml_backend_dev_buffer_type(device: Device) -> BufferType;
    fn ggml_backend_dev_host_buffer_type(device: Device) -> Option<BufferType>;
    fn ggml_backend_buft_name(memory: BufferType) -> Text;
    fn ggml_backend_graph_compute(backend: Backend, graph: Graph) -> c_int;
    fn ggml_backend_synchronize(backend: Backend);

    fn ggml_init(parameters: InitParams) -> Option<Context>;
    fn ggml_new_tensor_2d(context: Context, kind: c_int, columns: i64, rows: i64) -> Tensor;
    fn ggml_nbytes(tensor: Tensor) -> usize;
    fn ggml_get_data(tensor: Tensor) -> *mut f32;
    fn ggml_set_input(tensor: Tensor);
    fn ggml_set_output(tensor: Tensor);
    fn ggml_add(context: Context, a: Tensor, b: Tensor) -> Tensor;
    fn ggml_add_inplace(context: Context, a: Tensor, b: Tensor) -> Tensor;
    fn ggml_mul_mat(context: Context, a: Tensor, b: Tensor) -> Tensor;
    fn ggml_new_graph(context: Context) -> Graph;
    fn ggml_build_forward_expand(graph: Graph, result: Tensor);

    fn ggml_backend_alloc_ctx_tensors_from_buft(context: Context, memory: BufferType) -> Option<Buffer>;
    fn ggml_backend_buffer_set_usage(buffer: Buffer, usage: c_int);
    fn ggml_backend_buffer_is_host(buffer: Buffer) -> bool;
    fn ggml_backend_buffer_clear(buffer: Buffer, value: u8);
    [unsafe] fn ggml_backend_tensor_set(tensor: Tensor, data: *const f32, offset: usize, size: usize);
    [unsafe] fn ggml_backend_tensor_get(tensor: Tensor, data: *mut f32, offset: usize, size: usize);
    [unsafe] fn ggml_backend_tensor_set_async(
        backend: Backend, tensor: Tensor, data: *const f32, offset: usize, size: usize
    );
    [unsafe] fn ggml_backend_tensor_get_async(
        backend: Backend, tensor: Tensor, data: *mut f32, offset: usize, size: usize
    );
    fn ggml_backend_tensor_copy_async(source: Backend, target: Backend, from: Tensor, to: Tensor);

    [unsafe] fn ggml_backend_sched_new(
        backends: *const Backend, memories: *const BufferType, count: c_int, graph_size: usize,
        parallel: bool, op_offload: bool
    ) -> Scheduler;
    fn ggml_backend_sched_set_tensor_backend(sched: Scheduler, node: Tensor, backend: Backend);
    fn ggml_backend_sched_alloc_graph(sched: Scheduler, graph: Graph) -> bool;
    fn ggml_backend_sched_graph_compute_async(sched: Scheduler, graph: Graph) -> c_int;
    fn ggml_backend_sched_synchronize(sched: Scheduler);
}

/// The start of `struct ggml_tensor`, which is the same in every layout that Ferry knows.
#[repr(C)]
struct TensorHead {
    kind: c_int,
    buffer: Option<Buffer>,
    shape_and_op: [u64; 17],
    sources: [Option<Tensor>; 2],
}

impl Tensor {
    fn head(self) -> TensorHead {
        // SAFETY: the handle points at a live tensor.
        unsafe { self.0.cast::<TensorHead>().read() }
    }

    pub fn buffer(self) -> Option<Buffer> {
        self.head().buffer
    }

    pub fn second_source(self) -> Option<Tensor> {
        self.head().sources[1]
    }
}

pub fn find(name: &str) -> Option<NonNull<c_void>> {
    loader::find_symbol(&CString::new(name).ok()?)
}

/// Loads `libggml` and its backends, which come from `backends` or from where ggml looks by default.
pub fn load(library: &Path, backends: Option<&Path>) -> Result<()> {
    let folder = backends.map(|folder| CString::new(folder.as_os_str().as_encoded_bytes())).transpose()?;
    // SAFETY: the library is the engine that the user named, it is never closed, and the folder is NULL or a C string.
    unsafe {
        loader::load(library)?;
        find("ggml_backend_load_all_from_path").context("its ggml is too old to have a registry of backends")?;
        ggml_backend_load_all_from_path(folder.as_deref().map_or(std::ptr::null(), CStr::as_ptr));
    }
    Ok(())
}

pub fn devices() -> impl Iterator<Item = Device> {
    (0..ggml_backend_dev_count()).map(ggml_backend_dev_get)
}
