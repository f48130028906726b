//! Handles on a `ggml_backend_device` and on the registry that it belongs to.

use super::raw::{DEVICE_META, DeviceProps, DeviceType, DeviceVtable, RawDevice, RawRegistry, RegistryVtable};
use super::{Backend, Buffer, BufferType, Event, Tensor};
use std::ffi::{CStr, c_char, c_void};
use std::fmt;

handle!(Device, RawDevice);
handle!(Registry, RawRegistry);

impl Device {
    #[inline]
    fn read(self) -> RawDevice {
        // SAFETY: the device is live.
        unsafe { self.0.read() }
    }

    #[inline]
    pub fn vtable(self) -> DeviceVtable {
        self.read().iface
    }

    pub fn registry(self) -> Option<Registry> {
        self.read().reg
    }

    /// The name of its registry, such as "CUDA"; empty if it has none.
    pub fn family(self) -> String {
        self.registry().map(|registry| registry.to_string()).unwrap_or_default()
    }

    pub fn context(self) -> *mut c_void {
        self.read().context
    }

    pub fn name(self) -> *const c_char {
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), get_name)(self) }
    }

    pub fn description(self) -> *const c_char {
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), get_description)(self) }
    }

    /// The free and the total bytes, as the backend reports them.
    pub fn figures(self) -> (usize, usize) {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the object's own slot, which writes two live variables.
        unsafe { required!(self.vtable(), get_memory)(self, &mut free, &mut total) };
        (free, total)
    }

    /// The device's address on the PCI bus, if the backend gives one.
    pub fn id(self) -> Option<String> {
        let mut props = std::mem::MaybeUninit::<DeviceProps>::uninit();
        // SAFETY: `props` fills the structure, whose id is NULL or a C string that lives as long as the device.
        unsafe {
            self.props(props.as_mut_ptr());
            let id = props.assume_init().device_id;
            (!id.is_null()).then(|| super::text(id).into_owned())
        }
    }

    pub fn kind(self) -> DeviceType {
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), get_type)(self) }
    }

    /// Whether it only passes work on to other devices. One that does not say what it is does its own.
    pub fn is_meta(self) -> bool {
        self.vtable().get_type.is_some() && self.kind() == DEVICE_META
    }

    /// # Safety
    /// `props` must be writable.
    pub unsafe fn props(self, props: *mut DeviceProps) {
        // SAFETY: the caller's promise. Backends fill only the fields that they know of.
        unsafe {
            props.write_bytes(0, 1);
            required!(self.vtable(), get_props)(self, props)
        }
    }

    /// # Safety
    /// `params` must be NULL or a C string.
    pub unsafe fn init(self, params: *const c_char) -> Option<Backend> {
        // SAFETY: the caller's promise.
        unsafe { required!(self.vtable(), init_backend)(self, params) }
    }

    pub fn buffer_type(self) -> Option<BufferType> {
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), get_buffer_type)(self) }
    }

    /// The type of pinned host memory that suits this device, if there is one.
    pub fn host_buffer_type(self) -> Option<BufferType> {
        // SAFETY: the object's own slot, called on the live object.
        self.vtable().get_host_buffer_type.and_then(|slot| unsafe { slot(self) })
    }

    /// # Safety
    /// `size` bytes at `data` must outlive the buffer.
    pub unsafe fn buffer_from_host(self, data: *mut c_void, size: usize, max_tensor_size: usize) -> Option<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { required!(self.vtable(), buffer_from_host_ptr)(self, data, size, max_tensor_size) }
    }

    #[inline]
    pub fn supports_op(self, op: Tensor) -> bool {
        // SAFETY: the object's own slot, called on live objects.
        unsafe { required!(self.vtable(), supports_op)(self, op) }
    }

    pub fn supports_buffer_type(self, buft: BufferType) -> bool {
        // SAFETY: the object's own slot, called on live objects.
        unsafe { required!(self.vtable(), supports_buft)(self, buft) }
    }

    /// Whether the op is worth running here although its weights would have to be uploaded.
    pub fn wants_op(self, op: Tensor) -> bool {
        // SAFETY: the object's own slot, called on live objects.
        self.vtable().offload_op.is_some_and(|slot| unsafe { slot(self, op) })
    }

    pub fn new_event(self) -> Option<Event> {
        // SAFETY: the object's own slot, called on the live object.
        self.vtable().event_new.and_then(|slot| unsafe { slot(self) })
    }
}

impl Registry {
    fn vtable(self) -> RegistryVtable {
        // SAFETY: the registry is live.
        unsafe { self.0.read().iface }
    }

    pub fn name(self) -> *const c_char {
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), get_name)(self) }
    }

    fn name_or_null(self) -> *const c_char {
        if self.vtable().get_name.is_some() { self.name() } else { std::ptr::null() }
    }

    pub fn is_named(self, wanted: &CStr) -> bool {
        let name = self.name_or_null();
        // SAFETY: the name is a C string that lives as long as the registry.
        !name.is_null() && unsafe { CStr::from_ptr(name) } == wanted
    }

    pub fn device_count(self) -> usize {
        // SAFETY: the object's own slot, called on the live object.
        unsafe { required!(self.vtable(), get_device_count)(self) }
    }

    pub fn device(self, index: usize) -> Option<Device> {
        // SAFETY: the object's own slot, which checks the index.
        unsafe { required!(self.vtable(), get_device)(self, index) }
    }

    /// # Safety
    /// `name` must be a C string.
    pub unsafe fn proc_address(self, name: *const c_char) -> *mut c_void {
        // SAFETY: the caller's promise.
        self.vtable().get_proc_address.map_or(std::ptr::null_mut(), |slot| unsafe { slot(self, name) })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the name lives as long as the device.
        out.pad(&unsafe { super::text(self.name()) })
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the name lives as long as the registry.
        out.pad(&unsafe { super::text(self.name_or_null()) })
    }
}
