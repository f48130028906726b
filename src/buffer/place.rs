//! Carries out the placement policy: tries each kind of memory that it names, and says what came of it.

use super::record::{self, Claim};
use super::survey::{self, Survey, settings};
use super::{imported, multi, offer, ordinary, shared, usm};
use crate::budget::Mebibytes;
use crate::budget::policy::{self, Contents, Kind, Reason, Request};
use crate::driver::SharedMemory;
use crate::ggml::once::warn_once;
use crate::ggml::{Buffer, BufferType, Device, Holder, Tensor};
use crate::os::ram::{self, Ram};
use crate::{error, info, warning};
use std::cell::Cell;
use std::sync::OnceLock;

thread_local! {
    /// Whether this thread is in the middle of allocating a host buffer.
    static IN_HOST_TYPE: Cell<bool> = const { Cell::new(false) };
    /// Whether it is in the middle of allocating working memory. The meta backend then asks for each device's share.
    static IN_WORKING: Cell<bool> = const { Cell::new(false) };
}

/// What a buffer for `tensors` holds.
pub fn contents_of(tensors: &[Tensor]) -> Contents {
    let mut each = tensors.iter().map(|tensor| Contents::of_tensor(&tensor.name()));
    each.find(|&contents| contents == Contents::Working).unwrap_or(Contents::Weights)
}

pub fn allocate(buft: BufferType, mut request: Request) -> Option<Buffer> {
    /// Only its total is looked at, which stays as it is.
    static RAM: OnceLock<Option<Ram>> = OnceLock::new();
    let (holder, settings) = (buft.holder(), settings());
    let was_in_host_type = scopeguard::guard(IN_HOST_TYPE.replace(holder.is_none()), |was| IN_HOST_TYPE.set(was));
    // A pinned type that gets no pinned memory asks for a CPU buffer. The outer call has claimed those bytes already.
    if *was_in_host_type && holder.is_none() {
        return ordinary::allocate(buft, request.size);
    }
    if IN_WORKING.get() {
        request.contents = Contents::Working;
    }
    let _restore =
        scopeguard::guard(IN_WORKING.replace(request.contents == Contents::Working), |was| IN_WORKING.set(was));
    let mut claim = Claim::new(holder, request.size);
    let ram = holder.and_then(|_| *RAM.get_or_init(|| ram::measure(settings.ram)));
    let (buffer, kind) = if request.size > 0 && policy::is_in_question(request, ram, settings) {
        place(buft, request, &survey_for(holder, &claim))?
    } else {
        (ordinary::allocate(buft, request.size)?, Kind::Ordinary)
    };
    // System memory counts as the host's.
    if kind == Kind::System {
        claim = Claim::new(None, request.size);
    }
    claim.keep_for(buffer);
    offer::check_ram();
    Some(buffer)
}

/// The holder as it was before `claim`.
fn survey_for(holder: Holder, claim: &Claim) -> Survey {
    if holder.is_some() {
        survey::check_limits();
    }
    let mut survey = Survey::of(holder);
    if survey.holder == holder {
        survey.facts.held = claim.before;
    }
    survey
}

fn leaves_managed_uncached(device: Device) -> bool {
    device.family().managed_is_uncached_on.is_some_and(|word| device.is_described_as(word))
}

fn place(buft: BufferType, request: Request, survey: &Survey) -> Option<(Buffer, Kind)> {
    // Ferry knows how kernels use a device's main type, and no other.
    let gpu = survey.gpu.filter(|_| survey.holder.and_then(|device| device.buffer_type()) == Some(buft));
    let abilities = gpu.map(|gpu| gpu.abilities).unwrap_or_default();
    let is_pageable = abilities.pageable && settings().pageable;
    if settings().force_managed && survey.holder.is_some_and(|device| device.family().managed_is_unreliable) {
        warn_once(
            "GGML_CUDA_ENABLE_UNIFIED_MEMORY puts caches and compute buffers in managed memory, where some AMD GPUs \
             (gfx1151) give wrong results. Unset it: large weights are managed without it",
        );
    }
    let device = policy::Device {
        class: survey.facts.class,
        has_managed: abilities.managed,
        managed_is_uncached: abilities.managed && survey.holder.is_some_and(leaves_managed_uncached),
        has_system: is_pageable || abilities.registered || imported::suits(buft) || usm::suits(buft),
    };
    let (size, shown) = (request.size, Mebibytes(request.size));
    for (kind, reason) in policy::place(device, request, &survey.budget(), survey.ram, settings()) {
        let direct = |memory: Result<SharedMemory, String>| memory.map(|memory| shared::new(buft, memory, size));
        let (name, made) = match (kind, gpu) {
            (Kind::Refused, _) => {
                error!("cannot allocate {shown} of {buft}: {reason}");
                continue;
            }
            (Kind::Managed, Some(gpu)) => ("managed memory", direct(SharedMemory::managed(gpu, size))),
            (Kind::System, Some(gpu)) if is_pageable => {
                ("pageable system memory", direct(SharedMemory::pageable(gpu, size)))
            }
            (Kind::System, Some(gpu)) => ("registered system memory", direct(SharedMemory::registered(gpu, size))),
            (Kind::System, None) if usm::suits(buft) => {
                let made = usm::allocate(buft, size, settings().pageable);
                match made.as_ref().ok().and_then(|&buffer| usm::memory(buffer, |memory| memory.is_pageable())) {
                    Some(true) => ("pageable system memory", made),
                    Some(false) => ("pinned system memory", made),
                    None => ("system memory", made),
                }
            }
            (Kind::System, None) => ("imported system memory", imported::import(buft, size)),
            _ => {
                if reason != Reason::Plain {
                    info!("{shown} of {buft} go to ordinary memory: {reason}");
                }
                match ordinary::allocate(buft, size) {
                    Some(buffer) => return Some((buffer, Kind::Ordinary)),
                    None => continue,
                }
            }
        };
        match made {
            Ok(buffer) => {
                info!("{shown} of {buft} go to {name}: {reason}");
                record::edit(buffer, |record| record.is_placed_in_ram = true);
                return Some((buffer, kind));
            }
            Err(why) => warning!("{shown} of {buft} cannot go to {name}: {why}"),
        }
    }
    None
}

/// [`BufferType::allocate_list`], within the device's limit. `None` if the backend has no way of its own, and
/// `Some(None)` if the allocation failed.
pub fn allocate_list(buft: BufferType, tensors: &[Tensor]) -> Option<Option<Buffer>> {
    let holder = buft.holder();
    if let Some(size) = (!settings().limits.is_empty()).then(|| buft.list_size(tensors)).flatten() {
        let budget = Survey::of(holder).budget();
        if let Some(limit) = budget.limit_passed_by(size) {
            error!("cannot allocate {} of {buft}: {}", Mebibytes(size), Reason::OverLimit { limit, held: budget.held });
            return Some(None);
        }
    }
    let buffer = buft.allocate_list(tensors)?;
    for part in buffer.into_iter().flat_map(|buffer| multi::parts(buffer).unwrap_or(vec![buffer])) {
        Claim::new(holder, part.size()).keep_for(part);
    }
    offer::check_ram();
    Some(buffer)
}
