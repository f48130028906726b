//! Uploads only the experts that a batch selects, for engines that expect their scheduler to.
//!
//! From ggml 1.0.0 on, llama.cpp does this in a copy callback. This takes that callback's place, and its contract,
//! there and in a short [window](super::window).

use crate::copy::route;
use crate::ggml::raw::TYPE_I32;
use crate::ggml::{Backend, Direction, Graph, Rows, Tensor, Transfer};
use crate::queue;
use std::cell::{Cell, RefCell};
use std::ops::Range;

/// CUDA's quantized kernels read this far past an expert's end, and must not find a NaN there.
const OVERREAD: usize = 512;

#[derive(Default)]
pub struct SelectedExperts {
    /// The ids that `bytes` holds. A layer's three weights share them, and each reading waits for the device.
    ids: Cell<Option<Tensor>>,
    bytes: RefCell<Vec<u8>>,
    selected: RefCell<Vec<bool>>,
    /// The experts that have been uploaded, and those that they were selected from.
    counts: Cell<(usize, usize)>,
}

impl SelectedExperts {
    /// Comes before each submission, which computes the ids anew.
    pub fn forget(&self) {
        self.ids.set(None);
    }

    /// The share of experts that were uploaded since this was last asked.
    pub fn take_share(&self) -> Option<f64> {
        let (uploaded, of) = self.counts.take();
        (of > 0).then(|| uploaded as f64 / of as f64)
    }

    /// Queues the uploads from `weight` to `copy` that `split` needs. False if it may need all of the weight.
    pub fn upload(&self, backend: Backend, weight: Tensor, copy: Tensor, split: Graph) -> bool {
        let Some(ids) = selector(copy, split) else { return false };
        let (count, stride) = weight.peek(|raw| (raw.ne[2] as usize, raw.nb[2]));
        let total = weight.nbytes();
        if count.checked_mul(stride) != Some(total) || self.select(backend, ids, count).is_none() {
            return false;
        }
        let Some(whole) = route::as_transfer(Direction::Set, weight, copy) else { return false };
        self.counts.update(|(uploaded, of)| (uploaded, of.wrapping_add(count)));
        for experts in runs(&self.selected.borrow()) {
            self.counts.update(|(uploaded, of)| (uploaded.wrapping_add(experts.len()), of));
            let (start, end) = (experts.start * stride, (experts.end * stride + OVERREAD.min(stride)).min(total));
            crate::copy::enqueue(backend, whole.slice(0..1, start..end));
        }
        true
    }

    /// Marks the experts that `ids` names. Fails on an id that is none of the `count`.
    fn select(&self, backend: Backend, ids: Tensor, count: usize) -> Option<()> {
        let (mut bytes, mut selected) = (self.bytes.borrow_mut(), self.selected.borrow_mut());
        if self.ids.get() != Some(ids) {
            self.forget();
            // An earlier reading may still be queued, if the wait for it threw.
            if bytes.capacity() < ids.nbytes() {
                queue::synchronize(backend);
            }
            bytes.resize(ids.nbytes(), 0);
            // SAFETY: `bytes` has the tensor's size, and is left alone until the backend has been waited for.
            let transfer = unsafe { Transfer::new(Direction::Get, ids, bytes.as_mut_ptr(), Rows::one(0, bytes.len())) };
            crate::copy::enqueue(backend, transfer);
            queue::synchronize(backend);
            self.ids.set(Some(ids));
        }
        selected.clear();
        selected.resize(count, false);
        let (ne, nb) = ids.peek(|raw| (raw.ne, raw.nb));
        for token in 0..ne[1] as usize {
            for rank in 0..ne[0] as usize {
                let id = i32::from_ne_bytes(*bytes.get(token * nb[1] + rank * nb[0]..)?.first_chunk()?);
                *selected.get_mut(usize::try_from(id).ok()?)? = true;
            }
        }
        Some(())
    }
}

/// Whether a node reads only some experts of its first source.
pub fn selects(node: Tensor) -> bool {
    node.op_description() == "MUL_MAT_ID"
}

/// The ids that choose among the experts of `copy`, if the split's first node is all that reads it. Only that node's
/// ids exist before the split runs.
fn selector(copy: Tensor, split: Graph) -> Option<Tensor> {
    let mut nodes = split.nodes();
    let first = nodes.next().filter(|&node| selects(node))?;
    let [experts, input, ids, ..] = first.sources();
    let alone = experts == Some(copy) && input != experts && nodes.all(|node| !node.sources().contains(&experts));
    ids.filter(|ids| alone && ids.peek(|raw| raw.ty == TYPE_I32 && raw.ne[2..] == [1, 1]))
}

/// The stretches of consecutive selected experts.
fn runs(selected: &[bool]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    selected.chunk_by(|a, b| a == b).filter_map(move |run| {
        end += run.len();
        run[0].then(|| end - run.len()..end)
    })
}
