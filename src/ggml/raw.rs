//! ggml's structures and constants as C lays them out.
//!
//! What differs between versions is not here but in [`super::layout`]: the vtables below list every slot that any
//! known version has, a tensor ends where its name begins, and a graph may end before its uid.

use super::{Backend, Buffer, BufferType, Device, Event, Graph, Registry, Tensor};
use std::ffi::{c_char, c_int, c_void};

pub use crate::plan::outline::MAX_SRC;
/// The alignment of tensors in CPU buffers.
pub const TENSOR_ALIGNMENT: usize = 32;

pub type Status = c_int;
pub const STATUS_ALLOC_FAILED: Status = -2;
pub const STATUS_FAILED: Status = -1;
pub const STATUS_SUCCESS: Status = 0;

pub type Usage = c_int;
pub const USAGE_ANY: Usage = 0;
pub const USAGE_WEIGHTS: Usage = 1;
pub const USAGE_COMPUTE: Usage = 2;

pub type DeviceType = c_int;
pub const DEVICE_CPU: DeviceType = 0;
pub const DEVICE_GPU: DeviceType = 1;
pub const DEVICE_IGPU: DeviceType = 2;
pub const DEVICE_META: DeviceType = 4;

pub type Op = c_int;

pub const TYPE_I32: c_int = 26;

pub const FLAG_INPUT: i32 = 1;
pub const FLAG_OUTPUT: i32 = 2;
pub const FLAG_COMPUTE: i32 = 16;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawTensor {
    pub ty: c_int,
    pub buffer: Option<Buffer>,
    pub ne: [i64; 4],
    pub nb: [usize; 4],
    pub op: Op,
    pub op_params: [i32; 16],
    pub flags: i32,
    pub src: [Option<Tensor>; MAX_SRC],
    pub view_src: Option<Tensor>,
    pub view_offs: usize,
    pub data: *mut u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct HashSet {
    pub size: usize,
    pub used: *mut u32,
    pub keys: *mut Option<Tensor>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawGraph {
    pub size: c_int,
    pub n_nodes: c_int,
    pub n_leafs: c_int,
    pub nodes: *mut Tensor,
    pub grads: *mut Option<Tensor>,
    pub grad_accs: *mut Option<Tensor>,
    pub leafs: *mut Tensor,
    pub use_counts: *mut i32,
    pub visited: HashSet,
    pub order: c_int,
    pub uid: u64,
}

/// The start of `ggml_cplan`.
#[repr(C)]
pub struct CpuPlan {
    work_size: usize,
    work_data: *mut u8,
    n_threads: c_int,
    threadpool: *mut c_void,
    pub abort_callback: *const c_void,
}

#[repr(C)]
pub struct InitParams {
    pub mem_size: usize,
    pub mem_buffer: *mut c_void,
    pub no_alloc: bool,
}

/// A slot of a vtable, whatever its type.
pub type Word = *const ();

/// # Safety
/// The type must be one nullable function pointer for each of [`Self::SLOTS`], in that order.
pub unsafe trait Vtable: Copy {
    /// What a message calls it.
    const TITLE: &str;
    const SLOTS: &[&str];
}

/// Declares a vtable. Every slot may be NULL, and may unwind with a C++ exception.
macro_rules! vtable {
    ($name:ident, $title:literal { $($slot:ident: fn($($arg:ty),*) $(-> $ret:ty)?,)* }) => {
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub struct $name {
            $(pub $slot: Option<unsafe extern "C-unwind" fn($($arg),*) $(-> $ret)?>,)*
        }

        // SAFETY: the structure above is made of just those.
        unsafe impl Vtable for $name {
            const TITLE: &str = $title;
            const SLOTS: &[&str] = &[$(stringify!($slot)),*];
        }
    };
}

vtable!(BufferTypeVtable, "buffer type interface" {
    get_name: fn(BufferType) -> *const c_char,
    alloc_buffer: fn(BufferType, usize) -> Option<Buffer>,
    alloc_buffer_n: fn(BufferType, *const Tensor, c_int) -> Option<Buffer>,
    get_alignment: fn(BufferType) -> usize,
    get_max_size: fn(BufferType) -> usize,
    get_alloc_size: fn(BufferType, Tensor) -> usize,
    get_alloc_size_n: fn(BufferType, *const Tensor, c_int) -> usize,
    is_host: fn(BufferType) -> bool,
});

/// What follows the vtable in a buffer type.
#[repr(C)]
pub struct BufferTypeFields {
    pub device: Option<Device>,
    pub context: *mut c_void,
}

vtable!(BufferVtable, "buffer interface" {
    free_buffer: fn(Buffer),
    get_base: fn(Buffer) -> *mut u8,
    init_tensor: fn(Buffer, Tensor) -> Status,
    memset_tensor: fn(Buffer, Tensor, u8, usize, usize),
    set_tensor: fn(Buffer, Tensor, *mut u8, usize, usize),
    get_tensor: fn(Buffer, Tensor, *mut u8, usize, usize),
    set_tensor_2d: fn(Buffer, Tensor, *mut u8, usize, usize, usize, usize, usize),
    get_tensor_2d: fn(Buffer, Tensor, *mut u8, usize, usize, usize, usize, usize),
    cpy_tensor: fn(Buffer, Tensor, Tensor) -> bool,
    clear: fn(Buffer, u8),
    reset: fn(Buffer),
    set_tensor_n: fn(Buffer, *const Tensor, *const *mut u8, *const usize, *const usize, usize),
    get_tensor_n: fn(Buffer, *const Tensor, *const *mut u8, *const usize, *const usize, usize),
    cpy_tensor_n: fn(Buffer, *const Tensor, *const Tensor, usize) -> bool,
});

/// What follows the vtable in a buffer.
#[repr(C)]
pub struct BufferFields {
    pub buft: BufferType,
    pub context: *mut c_void,
    pub size: usize,
    pub usage: Usage,
}

#[repr(C)]
pub struct OptimizeParams {
    pub add_alloc_dep: unsafe extern "C-unwind" fn(*mut c_void, Tensor, Tensor),
    pub user_data: *mut c_void,
}

vtable!(BackendVtable, "backend interface" {
    get_name: fn(Backend) -> *const c_char,
    free: fn(Backend),
    set_tensor_async: fn(Backend, Tensor, *mut u8, usize, usize),
    get_tensor_async: fn(Backend, Tensor, *mut u8, usize, usize),
    set_tensor_2d_async: fn(Backend, Tensor, *mut u8, usize, usize, usize, usize, usize),
    get_tensor_2d_async: fn(Backend, Tensor, *mut u8, usize, usize, usize, usize, usize),
    cpy_tensor_async: fn(Backend, Backend, Tensor, Tensor) -> bool,
    synchronize: fn(Backend),
    graph_plan_create: fn(Backend, Graph) -> *mut c_void,
    graph_plan_free: fn(Backend, *mut c_void),
    graph_plan_update: fn(Backend, *mut c_void, Graph),
    graph_plan_compute: fn(Backend, *mut c_void) -> Status,
    graph_compute: fn(Backend, Graph) -> Status,
    event_record: fn(Backend, Event),
    event_wait: fn(Backend, Event),
    graph_optimize: fn(Backend, Graph, *mut OptimizeParams),
});

/// What follows the vtable in a backend. Ahead of the vtable is the address of its guid.
#[repr(C)]
pub struct BackendFields {
    pub device: Option<Device>,
    pub context: *mut c_void,
}

#[repr(C)]
pub struct RawEvent {
    pub device: Device,
    pub context: *mut c_void,
}

#[derive(Default)]
#[repr(C)]
pub struct DeviceCaps {
    pub is_async: bool,
    pub host_buffer: bool,
    pub buffer_from_host_ptr: bool,
    pub events: bool,
    pub mmap_support: bool,
}

#[derive(Default)]
#[repr(C)]
pub struct DeviceProps {
    pub name: *const c_char,
    pub description: *const c_char,
    pub memory_free: usize,
    pub memory_total: usize,
    pub ty: DeviceType,
    pub device_id: *const c_char,
    pub caps: DeviceCaps,
}

vtable!(DeviceVtable, "device interface" {
    get_name: fn(Device) -> *const c_char,
    get_description: fn(Device) -> *const c_char,
    get_memory: fn(Device, *mut usize, *mut usize),
    get_type: fn(Device) -> DeviceType,
    get_props: fn(Device, *mut DeviceProps),
    init_backend: fn(Device, *const c_char) -> Option<Backend>,
    get_buffer_type: fn(Device) -> Option<BufferType>,
    get_host_buffer_type: fn(Device) -> Option<BufferType>,
    buffer_from_host_ptr: fn(Device, *mut c_void, usize, usize) -> Option<Buffer>,
    supports_op: fn(Device, Tensor) -> bool,
    supports_buft: fn(Device, BufferType) -> bool,
    offload_op: fn(Device, Tensor) -> bool,
    event_new: fn(Device) -> Option<Event>,
    event_free: fn(Device, Event),
    event_synchronize: fn(Device, Event),
});

#[repr(C)]
pub struct RawDevice {
    pub iface: DeviceVtable,
    pub reg: Option<Registry>,
    pub context: *mut c_void,
}

vtable!(RegistryVtable, "registry interface" {
    get_name: fn(Registry) -> *const c_char,
    get_device_count: fn(Registry) -> usize,
    get_device: fn(Registry, usize) -> Option<Device>,
    get_proc_address: fn(Registry, *const c_char) -> *mut c_void,
});

#[repr(C)]
pub struct RawRegistry {
    pub api_version: c_int,
    pub iface: RegistryVtable,
    pub context: *mut c_void,
}
