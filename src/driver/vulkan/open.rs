//! An instance and a device of Ferry's own.

use super::{Cause, Device, Handles, Loader, Result, failed};
use ash::ext::external_memory_host;
use ash::vk;
use scopeguard::{ScopeGuard, guard};

impl Device {
    /// Opens the physical device at `index`, or else the best one, with one queue that can compute.
    pub fn open(loader: Loader, index: Option<usize>) -> Result<Self> {
        let application = vk::ApplicationInfo::default().engine_name(c"Ferry").api_version(vk::API_VERSION_1_2);
        // SAFETY: a loader is valid by its constructor's promise. Each handle is used while its parent lives, and
        // destroyed once: by its guard, or by the result.
        unsafe {
            let instance = ash::Entry::from_static_fn(loader.table())
                .create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)
                .map_err(failed("vkCreateInstance"))?;
            let instance = guard(instance, |instance| instance.destroy_instance(None));
            let (physical, family) = choose(&instance, index)?;
            let device = guard(create(&instance, physical, family)?, |device| device.destroy_device(None));
            let handles = Handles {
                instance: instance.handle(),
                physical,
                device: device.handle(),
                queue: device.get_device_queue(family, 0),
                family,
                other_families: 0,
            };
            let mut opened = Self::adopt(loader, handles)?;
            ScopeGuard::into_inner(device);
            opened.owned = Some(ScopeGuard::into_inner(instance));
            Ok(opened)
        }
    }
}

/// A physical device and the family of its queue.
fn choose(instance: &ash::Instance, index: Option<usize>) -> Result<(vk::PhysicalDevice, u32)> {
    use vk::PhysicalDeviceType as Type;
    const BEST_FIRST: [Type; 5] = [Type::DISCRETE_GPU, Type::INTEGRATED_GPU, Type::VIRTUAL_GPU, Type::OTHER, Type::CPU];
    // SAFETY: a query of a live instance.
    let all = match unsafe { instance.enumerate_physical_devices() } {
        // This is how the loader says that its drivers found nothing.
        Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
        found => found.map_err(failed("vkEnumeratePhysicalDevices"))?,
    };
    let usable = |&physical: &vk::PhysicalDevice| {
        // SAFETY: queries of one of the instance's devices.
        let (properties, families) = unsafe {
            (
                instance.get_physical_device_properties(physical),
                instance.get_physical_device_queue_family_properties(physical),
            )
        };
        let family = families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE))?;
        let rank = BEST_FIRST.iter().position(|&kind| kind == properties.device_type);
        (properties.api_version >= vk::API_VERSION_1_2).then_some((rank, (physical, family as u32)))
    };
    let chosen = match index {
        Some(index) => {
            let absent = || Cause::NoDevice.because(format!("there is no Vulkan device {index}: found {}", all.len()));
            let unfit = || Cause::Unsupported.because(format!("device {index} cannot compute with Vulkan 1.2"));
            usable(all.get(index).ok_or_else(absent)?).ok_or_else(unfit)?
        }
        None => all.iter().filter_map(usable).min_by_key(|&(rank, _)| rank).ok_or_else(|| {
            Cause::NoDevice.because(format!("found {} devices, and none that computes with Vulkan 1.2", all.len()))
        })?,
    };
    Ok(chosen.1)
}

/// # Safety
/// `physical` must be a Vulkan 1.2 device of `instance` that has the queue family.
unsafe fn create(instance: &ash::Instance, physical: vk::PhysicalDevice, family: u32) -> Result<ash::Device> {
    // SAFETY: the caller's promise, and Vulkan 1.2 requires timeline semaphores.
    unsafe {
        let offered = instance
            .enumerate_device_extension_properties(physical)
            .map_err(failed("vkEnumerateDeviceExtensionProperties"))?;
        let imports = offered.iter().any(|one| one.extension_name_as_c_str() == Ok(external_memory_host::NAME));
        let extensions = Vec::from_iter(imports.then_some(external_memory_host::NAME.as_ptr()));
        let queues = [vk::DeviceQueueCreateInfo::default().queue_family_index(family).queue_priorities(&[1.0])];
        let mut timelines = vk::PhysicalDeviceTimelineSemaphoreFeatures::default().timeline_semaphore(true);
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut timelines);
        instance.create_device(physical, &info, None).map_err(failed("vkCreateDevice"))
    }
}
