//! The device memory that host weights are streamed into.
//!
//! With less of it free an upload queue runs less far ahead, and with none the weights are uploaded the plain way.

use super::allocated::Allocated;
use super::backends::Backends;
use super::slots::Slots;
use crate::alloc::mebibytes;
use crate::alloc::workspace::{Workspace, rules_of};
use crate::config::Choice;
use crate::copy::mapped;
use crate::optional::{Lease, Reclaim, Use};
use crate::plan::devices::{ArenaId, UploadQueue};
use crate::plan::pack::Rules;
use crate::plan::stream::{Limits, Stream};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub struct StreamMemory {
    pub upload_queue: UploadQueue,
    /// The arena of the backend that reads the slots.
    pub serves: ArenaId,
    rules: Rules,
    pub slots: Lease<Slots>,
    /// How the allocated graph is streamed. `None` until that has been decided.
    chosen: RefCell<Option<Option<Rc<Stream>>>>,
    /// The host would fill its slots more slowly than the device fetches the weights.
    is_futile: Cell<bool>,
    /// The largest size that the log has been told of.
    announced: Cell<usize>,
}

fn holds(slots: &Slots, stream: &Stream) -> bool {
    let extents = &stream.layout.extents;
    extents.len() <= slots.chunks.len() && extents.iter().zip(slots.sizes()).all(|(&extent, size)| extent <= size)
}

impl StreamMemory {
    pub fn new(backends: &Backends, upload_queue: UploadQueue) -> Self {
        let buft = backends.arena_types[upload_queue.arena];
        let slots = Lease::new(buft.holder(), Slots::new(buft));
        Self {
            upload_queue,
            serves: backends.devices.backends[upload_queue.backend].arena,
            rules: rules_of(buft, Choice::Off),
            slots,
            chosen: RefCell::default(),
            is_futile: Cell::new(false),
            announced: Cell::new(0),
        }
    }

    /// Each graph looks at the free memory anew, since the backend may have taken more.
    pub fn unload(&self) {
        self.chosen.take();
    }

    /// How the graph's next submission is streamed. Takes the memory for that, or gives back what the backend needs.
    pub fn provide(
        &self,
        slots: &mut Use<Slots>,
        allocated: &Allocated,
        backends: &Backends,
        workspace: &Workspace,
    ) -> Option<Rc<Stream>> {
        let (arranged, limits) = (
            Some(&allocated.arranged).filter(|known| known.routed.has_offers && !self.is_futile.get())?,
            allocated.settings.streaming,
        );
        let within =
            |memory| arranged.stream(&backends.devices, self.upload_queue, Limits { memory, ..limits }, self.rules);
        let full = within(limits.memory)?;
        let is_settled = |chosen: &Option<Rc<Stream>>| match chosen {
            Some(stream) => holds(slots, stream) && (Rc::ptr_eq(stream, &full) || !slots.may_ask()),
            None => !slots.may_ask(),
        };
        let known = self.chosen.take().filter(is_settled);
        let chosen = known.unwrap_or_else(|| {
            // A backend's scratch grows with the batch, as its compute buffer does.
            let allowance = slots.allowance(workspace.size(self.serves));
            let is_short = allowance < full.layout.total();
            let wanted = if is_short { within(allowance) } else { Some(full) };
            let taken = self.take(slots, wanted, allowance, backends);
            if is_short {
                slots.note_refusal();
            }
            taken
        });
        self.chosen.replace(Some(chosen.clone()));
        chosen.inspect(|_| slots.renew())
    }

    fn take(
        &self,
        slots: &mut Slots,
        wanted: Option<Rc<Stream>>,
        allowance: u64,
        backends: &Backends,
    ) -> Option<Rc<Stream>> {
        if slots.bytes() as u64 > allowance {
            slots.release();
        }
        let stream = wanted?;
        if holds(slots, &stream) {
            return Some(stream);
        }
        let backend = backends.members[self.upload_queue.backend].backend;
        if !slots.replace(stream.layout.extents.iter().copied()) {
            slots.release();
            crate::ggml::once::warn_once(&format!("{backend} refused slots for weights, which will not be streamed"));
            return None;
        }
        let is_probed = self.upload_queue.by_host && backends.members[self.upload_queue.backend].holds_well;
        if is_probed && !slots.chunks.iter().all(|chunk| mapped::is_mapped(chunk.buffer)) {
            self.is_futile.set(true);
            slots.release();
            crate::info!("{backend} did not map the slots for weights, which are streamed only in a window");
            return None;
        }
        if slots.bytes() > self.announced.get() {
            self.announced.set(slots.bytes());
            crate::info!("{backend} slots for streamed weights: {:.2} MiB", mebibytes(slots.bytes() as u64));
        }
        Some(stream)
    }
}
