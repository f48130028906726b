//! The routes of a device whose backend pins memory, which is ggml-vulkan's.
//!
//! From pageable memory, that backend follows each queued transfer with a wait for its whole queue. From its own pinned
//! memory it only queues the transfer. So every queued upload is staged, and so are large blocking transfers on a card,
//! which the backend would make with one thread and no overlap.
//!
//! All backends of a device share one queue, so a blocking set that is to run beside kernels avoids it. It stores to
//! [mapped memory](super::mapped), or else is staged by blocking sets, for which the device has a second queue.

use super::device::Record;
use super::mapped;
use super::staging::{RING_PAYS_AFTER, Staging, is_large};
use crate::buffer;
use crate::ggml::family::Pinning;
use crate::ggml::raw::DEVICE_GPU;
use crate::ggml::{Backend, Device, Transfer, settings, watch};
use crate::optional::Lease;
use crate::queue;

/// For a smaller set, finding out whether the memory is mapped costs too much.
const MIN_BESIDE_KERNELS: usize = 4 << 20;

/// What hangs from the record of an engine's backend. An event refers to a command buffer of the backend that recorded
/// it, so no two backends share a ring.
struct OwnStaging(Lease<Staging>);

impl Drop for OwnStaging {
    fn drop(&mut self) {
        self.0.enter().close();
    }
}

/// Whether a device copy can stand in for a blocking transfer. The host itself copies to and from imported memory, and
/// the backend's queued calls follow the tensor's own `buffer`, which a view need not have.
pub fn can_be_queued(transfer: Transfer) -> bool {
    transfer.tensor().buffer().is_some_and(|own| Some(own) == transfer.tensor().storage() && !buffer::is_imported(own))
}

/// Whether a device copy would have to wait for other work.
pub fn is_busy(device: Device) -> bool {
    queue::conflicts::others_are_busy(|other| other.device() != Some(device))
}

/// Stages a transfer, if that is the better route. It is queued if there is a `backend`. Even then, as on the plain
/// route, this returns only after the host bytes have been read or written.
pub fn stage(backend: Option<Backend>, transfer: Transfer) -> bool {
    let is_queued_upload = backend.is_some() && transfer.is_set() && transfer.bytes() > 0;
    let Some(buffer) = transfer.tensor().storage().filter(|_| is_queued_upload || is_large(transfer)) else {
        return false;
    };
    let Some(device) = buffer.buffer_type().main_type_of(|family| family.pinning == Pinning::Backend) else {
        return false;
    };
    let gains = match backend {
        Some(backend) => backend.device() == Some(device),
        None => device.kind() == DEVICE_GPU && can_be_queued(transfer),
    };
    if !gains || !settings::transfer().staging {
        return false;
    }
    let is_beside_kernels =
        backend.is_none() && transfer.is_set() && transfer.bytes() >= MIN_BESIDE_KERNELS && is_busy(device);
    if is_beside_kernels && mapped::set(transfer) {
        return true;
    }
    if buffer::record::is_pinned_by_backend(transfer.host().addr()) {
        return false;
    }
    let own = backend.map(|owner| queue::record::staging(owner, || OwnStaging(Staging::lease(device, backend))));
    // While one thread uses the ring, another takes the plain route.
    let Some(mut staging) = own.as_ref().map_or_else(|| &Record::of(device).staging, |own| &own.0).try_enter() else {
        return false;
    };
    // The first queued upload pays at once, since the plain route would wait for the whole queue.
    let pays_after = if is_queued_upload { 0 } else { RING_PAYS_AFTER };
    let has_ring = staging.provide_by_backend(transfer.bytes(), pays_after);
    if has_ring {
        staging.renew();
        watch::route("staged");
        if is_beside_kernels { staging.carry_blocking(transfer) } else { staging.carry(backend, &[transfer]) }
    }
    drop(staging);
    if has_ring && backend.is_none() {
        Record::of(device).free_ring_at_exit();
    }
    has_ring
}
