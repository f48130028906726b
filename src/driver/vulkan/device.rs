//! The loader, and a device's functions and limits.

use super::{Cause, Result};
use crate::os::library::Library;
use crate::os::loader;
use ash::ext::external_memory_host;
use ash::vk;
use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

/// Where Vulkan's functions come from.
#[derive(Clone, Copy)]
pub struct Loader(pub(super) vk::PFN_vkGetInstanceProcAddr);

impl Loader {
    /// The caller's own way to Vulkan, or else the system's loader, which then stays open.
    ///
    /// # Safety
    /// `own` must behave as `vkGetInstanceProcAddr` for as long as anything made from it lives.
    pub unsafe fn new(own: Option<vk::PFN_vkGetInstanceProcAddr>) -> Result<Self> {
        static SYSTEM: LazyLock<Result<Loader>> = LazyLock::new(|| {
            let missing = |error: libloading::Error| {
                let detail = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                Cause::NoLoader.because(format!("cannot open the Vulkan loader: {detail}"))
            };
            let library = Library::load(loader::VULKAN).map_err(missing)?;
            // SAFETY: the loader's function of this name has this type.
            unsafe { library.function("vkGetInstanceProcAddr") }.map(Loader).map_err(missing)
        });
        own.map_or_else(|| SYSTEM.clone(), |own| Ok(Self(own)))
    }

    pub(super) fn table(self) -> ash::StaticFn {
        ash::StaticFn { get_instance_proc_addr: self.0 }
    }
}

#[derive(Clone, Copy)]
pub struct Handles {
    pub instance: vk::Instance,
    pub physical: vk::PhysicalDevice,
    pub device: vk::Device,
    pub queue: vk::Queue,
    pub family: u32,
    /// A bit for each further queue family that uses the buffers.
    pub other_families: u32,
}

pub struct Device {
    pub handles: Handles,
    pub properties: vk::PhysicalDeviceProperties,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub max_allocation: u64,
    /// What the address and size of imported memory must be a multiple of. `None` if the device cannot import.
    pub import_alignment: Option<usize>,
    pub(super) calls: ash::Device,
    pub(super) import: external_memory_host::DeviceFn,
    /// The instance, if it and the device are Ferry's to destroy.
    pub(super) owned: Option<ash::Instance>,
}

impl Device {
    /// # Safety
    /// The handles must belong together and outlive the result. The instance is of Vulkan 1.1 or later, and the device
    /// has timeline semaphores enabled.
    pub unsafe fn adopt(loader: Loader, handles: Handles) -> Result<Self> {
        // SAFETY: the caller's promise. Each query fills structures that live until it returns.
        unsafe {
            if loader.0(handles.instance, c"vkGetPhysicalDeviceProperties2".as_ptr()).is_none() {
                return Err(Cause::Unsupported.because("the instance was made for a version below Vulkan 1.1"));
            }
            let instance = ash::Instance::load(&loader.table(), handles.instance);
            check_families(&instance.get_physical_device_queue_family_properties(handles.physical), handles)?;
            let find = |name: &CStr| instance.get_device_proc_addr(handles.device, name.as_ptr());
            // Before Vulkan 1.2, timeline semaphores are an extension.
            let find = |name: &CStr| {
                let found = find(name).or_else(|| match name.to_bytes() {
                    b"vkWaitSemaphores" => find(c"vkWaitSemaphoresKHR"),
                    b"vkGetSemaphoreCounterValue" => find(c"vkGetSemaphoreCounterValueKHR"),
                    _ => None,
                });
                found.map_or(std::ptr::null(), |function| function as *const c_void)
            };
            if find(c"vkWaitSemaphores").is_null() {
                return Err(Cause::Unsupported.because("the device has no timeline semaphores"));
            }
            let imports = !find(c"vkGetMemoryHostPointerPropertiesEXT").is_null();
            let mut sizes = vk::PhysicalDeviceMaintenance3Properties::default();
            let mut host = vk::PhysicalDeviceExternalMemoryHostPropertiesEXT::default();
            let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut sizes);
            if imports {
                all = all.push_next(&mut host);
            }
            instance.get_physical_device_properties2(handles.physical, &mut all);
            Ok(Self {
                handles,
                properties: all.properties,
                memory: instance.get_physical_device_memory_properties(handles.physical),
                max_allocation: sizes.max_memory_allocation_size,
                import_alignment: imports.then_some(host.min_imported_host_pointer_alignment as usize),
                calls: ash::Device::load_with(find, handles.device),
                import: external_memory_host::DeviceFn::load(find),
                owned: None,
            })
        }
    }

    /// Whether the device's memory is the host's RAM.
    pub fn shares_memory(&self) -> bool {
        matches!(self.properties.device_type, vk::PhysicalDeviceType::INTEGRATED_GPU | vk::PhysicalDeviceType::CPU)
    }

    /// The unit in which memory that is not coherent is flushed and invalidated.
    pub fn atom(&self) -> usize {
        self.properties.limits.non_coherent_atom_size as usize
    }
}

impl Handles {
    /// Every queue family that uses the buffers, once.
    pub(super) fn families(self) -> Vec<u32> {
        let others = (0..u32::BITS).filter(|&family| family != self.family && self.other_families >> family & 1 == 1);
        others.chain([self.family]).collect()
    }
}

fn check_families(families: &[vk::QueueFamilyProperties], handles: Handles) -> Result<()> {
    if let Some(unknown) = handles.families().into_iter().find(|&family| family as usize >= families.len()) {
        let message = format!("there is no queue family {unknown}: the device has {}", families.len());
        return Err(Cause::Argument.because(message));
    }
    let copies = vk::QueueFlags::GRAPHICS | vk::QueueFlags::COMPUTE | vk::QueueFlags::TRANSFER;
    if !families[handles.family as usize].queue_flags.intersects(copies) {
        return Err(Cause::Unsupported.because(format!("queue family {} cannot copy", handles.family)));
    }
    Ok(())
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Some(instance) = &self.owned {
            // SAFETY: Ferry made both, and all that it made from them holds this device until it is dropped.
            unsafe {
                self.calls.destroy_device(None);
                instance.destroy_instance(None);
            }
        }
    }
}
