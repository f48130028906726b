//! An allocated graph: its tensors have their addresses, and it can be submitted any number of times.

use super::arranged::Arranged;
use super::loan::Claim;
use super::located::fingerprint;
use super::planner::Cut;
use super::prepared::Prepared;
use super::settings::Settings;
use crate::alloc::workspace::Chunk;
use crate::ggml::Tensor;
use crate::plan::graph::TensorId;
use crate::plan::stage::Staging;
use rustc_hash::FxHashMap;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

/// The caller writes its inputs into a slot of the ring.
pub struct Adoption {
    pub staging: Rc<Staging>,
    pub slot: Cell<usize>,
    /// Those inputs and their views, each with its offset in the slot.
    tensors: Vec<(Tensor, u64)>,
}

pub struct Allocated {
    pub cut: Cut,
    pub arranged: Rc<Arranged>,
    /// As they were when it was allocated.
    pub settings: Settings,
    /// That of its tensors as they were allocated. Without a queue it is not needed, and not taken.
    pub fingerprint: Option<u64>,
    /// What adoption has added to the fingerprint since.
    moved_by: Cell<u64>,
    pub adoption: OnceCell<Adoption>,
    /// How it was last submitted.
    pub prepared: RefCell<Option<Rc<Prepared>>>,
    /// On a graph that is borrowed.
    pub claim: Option<Claim>,
}

impl Allocated {
    pub fn new(
        cut: Cut,
        arranged: Rc<Arranged>,
        settings: Settings,
        fingerprint: Option<u64>,
        claim: Option<Claim>,
    ) -> Self {
        let (moved_by, adoption, prepared) = Default::default();
        Self { cut, arranged, settings, fingerprint, moved_by, adoption, prepared, claim }
    }

    /// Whether tensors with this fingerprint are where Ferry put them.
    pub fn is_unedited(&self, present: u64) -> bool {
        self.fingerprint == Some(present.wrapping_sub(self.moved_by.get()))
    }

    /// Moves the inputs that `staging` can adopt into a slot. `tensors` are the graph's, by id.
    pub fn adopt(&self, staging: Rc<Staging>, tensors: &[Tensor], index: usize, slot: Chunk) {
        let adoption = self.adoption.get_or_init(|| {
            let graph = &self.arranged.routed.graph;
            let stages: FxHashMap<TensorId, _> =
                staging.stages().filter(|stage| stage.adoptable).map(|&stage| (stage.root, stage)).collect();
            let place =
                |id: TensorId| Some((tensors[id.index()], stages.get(&graph.root(id))?.address_of(graph, id).offset));
            Adoption { tensors: graph.ids().filter_map(place).collect(), slot: Cell::new(index), staging }
        });
        let hash = || fingerprint(adoption.tensors.iter().map(|&(tensor, _)| tensor));
        let before = hash();
        adoption.tensors.iter().for_each(|&(tensor, offset)| move_into(tensor, slot, offset));
        self.moved_by.set(self.moved_by.get().wrapping_add(hash()).wrapping_sub(before));
        adoption.slot.set(index);
    }
}

/// Points a tensor into a slot, unless it is there.
pub fn move_into(tensor: Tensor, slot: Chunk, offset: u64) {
    if tensor.buffer() != Some(slot.buffer) {
        tensor.point_at(Some(slot.buffer), slot.at(offset));
        // A buffer of this type accepted the same tensor when the graph was allocated.
        slot.buffer.init_tensor(tensor);
    }
}
