//! Handles on a `ggml_backend_device` and on the registry that it belongs to.

use super::family::Family;
use super::raw::{DEVICE_META, DeviceProps, DeviceType, DeviceVtable, RawDevice, RawRegistry, RegistryVtable};
use super::{Backend, Buffer, BufferType, Event, Tensor};
use crate::os::Figures;
use std::ffi::{CStr, c_char, c_void};
use std::fmt;

handle!(Device, RawDevice);
handle!(Registry, RawRegistry);

/// Whose memory some bytes count against: a device's, or with `None` the host's.
pub type Holder = Option<Device>;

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

    pub fn family(self) -> &'static Family {
        let name = self.registry().and_then(Registry::text);
        Family::named(name.map_or(b"", CStr::to_bytes), || self.is_meta())
    }

    /// Has its backend's library stay loaded for as long as the process lives.
    pub fn keep_library(self) {
        super::process::keep(self.vtable().get_name.map_or(0, |slot| slot as usize));
    }

    pub fn context(self) -> *mut c_void {
        self.read().context
    }

    pub fn name(self) -> *const c_char {
        call!(self.get_name())
    }

    pub fn description(self) -> *const c_char {
        call!(self.get_description())
    }

    pub fn is_described_as(self, word: &str) -> bool {
        // SAFETY: a description is a C string that lives as long as its device.
        unsafe { super::text(self.description()) }.contains(word)
    }

    /// The free and the total bytes, as the backend reports them.
    pub fn figures(self) -> Figures {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the object's own slot, which writes two live variables.
        unsafe { required!(self.vtable().get_memory, get_memory)(self, &mut free, &mut total) };
        Figures { free, total }
    }

    /// The device's address on the PCI bus, if the backend gives one.
    pub fn id(self) -> Option<String> {
        let mut props = DeviceProps::default();
        self.fill_props(&mut props);
        let id = props.device_id;
        // SAFETY: an id is NULL or a C string that lives as long as its device.
        (!id.is_null()).then(|| unsafe { super::text(id) }.into_owned())
    }

    pub fn kind(self) -> DeviceType {
        call!(self.get_type())
    }

    /// Whether it only passes work on to other devices. One that does not say what it is does its own.
    pub fn is_meta(self) -> bool {
        self.vtable().get_type.is_some() && self.kind() == DEVICE_META
    }

    /// Backends fill only the fields that they know of.
    pub fn fill_props(self, props: &mut DeviceProps) {
        // SAFETY: the object's own slot, which writes a live structure.
        unsafe { required!(self.vtable().get_props, get_props)(self, props) }
    }

    /// Makes a backend, which is one more queue on the device.
    pub fn open(self, params: Option<&CStr>) -> Option<Backend> {
        let params = params.map_or(std::ptr::null(), CStr::as_ptr);
        // SAFETY: the object's own slot, with NULL or a C string.
        unsafe { required!(self.vtable().init_backend, init_backend)(self, params) }
    }

    pub fn buffer_type(self) -> Option<BufferType> {
        call!(self.get_buffer_type())
    }

    /// The type of pinned host memory that suits this device, if there is one.
    pub fn host_buffer_type(self) -> Option<BufferType> {
        try_call!(self.get_host_buffer_type())?
    }

    /// # Safety
    /// `size` bytes at `data` must outlive the buffer.
    pub unsafe fn buffer_from_host(self, data: *mut c_void, size: usize, max_tensor_size: usize) -> Option<Buffer> {
        // SAFETY: the object's own slot, over bytes that outlive the buffer.
        unsafe {
            required!(self.vtable().buffer_from_host_ptr, buffer_from_host_ptr)(self, data, size, max_tensor_size)
        }
    }

    #[inline]
    pub fn supports_op(self, op: Tensor) -> bool {
        call!(self.supports_op(op))
    }

    pub fn supports_buffer_type(self, buft: BufferType) -> bool {
        call!(self.supports_buft(buft))
    }

    /// Whether the op is worth running here although its weights would have to be uploaded.
    pub fn wants_op(self, op: Tensor) -> bool {
        try_call!(self.offload_op(op)) == Some(true)
    }

    pub fn new_event(self) -> Option<Event> {
        try_call!(self.event_new())?
    }
}

impl Registry {
    fn vtable(self) -> RegistryVtable {
        // SAFETY: the registry is live.
        unsafe { self.0.read().iface }
    }

    pub fn name(self) -> *const c_char {
        call!(self.get_name())
    }

    /// A registry, and so its name, lives as long as the process.
    fn text(self) -> Option<&'static CStr> {
        let name = try_call!(self.get_name()).filter(|name| !name.is_null())?;
        // SAFETY: a name is a C string.
        Some(unsafe { CStr::from_ptr(name) })
    }

    pub fn device_count(self) -> usize {
        call!(self.get_device_count())
    }

    pub fn device(self, index: usize) -> Option<Device> {
        call!(self.get_device(index))
    }

    pub fn proc_address(self, name: &CStr) -> *mut c_void {
        // SAFETY: the object's own slot, with a C string.
        self.vtable().get_proc_address.map_or(std::ptr::null_mut(), |slot| unsafe { slot(self, name.as_ptr()) })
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
        out.pad(&self.text().unwrap_or(c"NULL").to_string_lossy())
    }
}
