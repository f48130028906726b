//! Carries out the placement policy: tries each kind of memory that it names, and says what came of it.

use super::survey::{self, Survey, settings};
use super::{imported, multi, ordinary, shared};
use crate::host::{Buffer, BufferType, Tensor};
use crate::memory::Mebibytes;
use crate::memory::account::{Claim, Holder};
use crate::memory::policy::{self, Kind, Reason, Request};
use crate::memory::ram::{self, Ram};
use crate::transfer::shared::{Memory, adopt};
use crate::{error, info, warning};
use std::cell::Cell;
use std::sync::OnceLock;

thread_local! {
    /// Whether this thread is in the middle of allocating a host buffer.
    static IN_HOST_TYPE: Cell<bool> = const { Cell::new(false) };
}

fn holder_of(buft: BufferType) -> Holder {
    buft.device().filter(|_| !buft.is_host())
}

pub fn allocate(buft: BufferType, request: Request) -> Option<Buffer> {
    /// Only its total is looked at, which stays as it is.
    static RAM: OnceLock<Option<Ram>> = OnceLock::new();
    let (holder, settings) = (holder_of(buft), settings());
    let was_in_host_type = scopeguard::guard(IN_HOST_TYPE.replace(holder.is_none()), |was| IN_HOST_TYPE.set(was));
    // A pinned type that gets no pinned memory asks for a CPU buffer. The outer call has claimed those bytes already.
    if *was_in_host_type && holder.is_none() {
        return ordinary(buft, request.size);
    }
    let claim = Claim::new(holder, request.size);
    let ram = holder.and_then(|_| *RAM.get_or_init(|| ram::measure(settings.ram)));
    let (buffer, kind) = if request.size > 0 && policy::is_in_question(request, ram, settings) {
        place(buft, request, &survey_for(holder, &claim))?
    } else {
        (ordinary(buft, request.size)?, Kind::Ordinary)
    };
    // System memory counts as the host's.
    let claim = if kind == Kind::System { Claim::new(None, request.size) } else { claim };
    claim.keep_for(buffer);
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

fn place(buft: BufferType, request: Request, survey: &Survey) -> Option<(Buffer, Kind)> {
    // Ferry knows how kernels use a device's main type, and no other.
    let gpu = survey.gpu.filter(|_| survey.holder.and_then(|device| device.buffer_type()) == Some(buft));
    let abilities = gpu.map(|gpu| gpu.abilities).unwrap_or_default();
    let is_pageable = abilities.pageable && settings().pageable;
    let device = policy::Device {
        class: survey.facts.class,
        has_managed: abilities.managed,
        has_system: is_pageable || abilities.registered || imported::is_vulkan(buft),
    };
    let (size, shown) = (request.size, Mebibytes(request.size));
    for (kind, reason) in policy::place(device, request, &survey.budget(), survey.ram, settings()) {
        let direct = |memory: Result<Memory, String>| memory.map(|memory| shared::new(buft, memory, size));
        let (name, made) = match (kind, gpu) {
            (Kind::Refused, _) => {
                error!("cannot allocate {shown} of {buft}: {reason}");
                continue;
            }
            (Kind::Managed, Some(gpu)) => ("managed memory", direct(Memory::managed(gpu, size))),
            (Kind::System, Some(gpu)) if is_pageable => ("pageable system memory", direct(Memory::pageable(gpu, size))),
            (Kind::System, Some(gpu)) => ("registered system memory", direct(Memory::registered(gpu, size))),
            (Kind::System, None) => {
                ("imported system memory", imported::import(buft, size).inspect(|&buffer| adopt(buffer, None)))
            }
            _ => {
                if reason != Reason::Plain {
                    info!("{shown} of {buft} go to ordinary memory: {reason}");
                }
                match ordinary(buft, size) {
                    Some(buffer) => return Some((buffer, Kind::Ordinary)),
                    None => continue,
                }
            }
        };
        match made {
            Ok(buffer) => {
                info!("{shown} of {buft} go to {name}: {reason}");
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
    let holder = holder_of(buft);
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
    Some(buffer)
}
