//! A handle on a `ggml_cgraph`, and graphs that are slices of one.

use super::raw::{HashSet, RawGraph};
use super::{Tensor, engine};
use std::ffi::c_int;
use std::mem::{MaybeUninit, offset_of};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU64, Ordering};

handle!(Graph, RawGraph);

/// The first of `count` graph uids that nobody has had. The engine's meta backend draws its own, counting up from 1.
pub fn fresh_uids(count: u64) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 63);
    NEXT.fetch_add(count, Ordering::Relaxed)
}

impl Graph {
    /// A copy of the graph's fields. Its uid is 0 in an engine whose graphs have none.
    pub fn header(self) -> RawGraph {
        let mut header = MaybeUninit::<RawGraph>::zeroed();
        // SAFETY: the graph is live, and has every field ahead of the uid.
        unsafe {
            header.as_mut_ptr().cast::<u8>().copy_from(self.as_ptr().cast(), offset_of!(RawGraph, uid));
            let uid = self.uid().map_or(0, |uid| uid.read());
            RawGraph { uid, ..header.assume_init() }
        }
    }

    fn uid(self) -> Option<*mut u64> {
        engine().layout.has_graph_uid.then(|| self.as_ptr().wrapping_byte_add(offset_of!(RawGraph, uid)).cast())
    }

    pub fn nodes(self) -> impl ExactSizeIterator<Item = Tensor> + DoubleEndedIterator {
        let header = self.header();
        // SAFETY: a live graph's first `n_nodes` entries are live tensors.
        (0..header.n_nodes as usize).map(move |index| unsafe { header.nodes.add(index).read() })
    }

    pub fn leafs(self) -> impl ExactSizeIterator<Item = Tensor> {
        let header = self.header();
        // SAFETY: a live graph's first `n_leafs` entries are live tensors.
        (0..header.n_leafs as usize).map(move |index| unsafe { header.leafs.add(index).read() })
    }

    pub fn set_leaf(self, index: usize, leaf: Tensor) {
        assert!(index < self.leafs().len());
        // SAFETY: a live graph has `n_leafs` entries.
        unsafe { self.header().leafs.add(index).write(leaf) }
    }

    pub fn set_node(self, index: usize, node: Tensor) {
        assert!(index < self.nodes().len());
        // SAFETY: a live graph has `n_nodes` entries.
        unsafe { self.header().nodes.add(index).write(node) }
    }

    pub fn set_uid(self, uid: u64) {
        // SAFETY: the graph is live.
        self.uid().into_iter().for_each(|field| unsafe { field.write(uid) })
    }
}

impl RawGraph {
    /// Calls `run` with a graph of `nodes`, which a backend may reorder. It keeps this graph's use counts, without
    /// which a backend fuses nothing.
    pub fn with_slice<T>(&self, nodes: &[std::cell::Cell<Tensor>], uid: u64, run: impl FnOnce(Graph) -> T) -> T {
        Self::slice(nodes, uid, self.visited, self.use_counts, self.order, run)
    }

    pub(super) fn empty<T>(run: impl FnOnce(Graph) -> T) -> T {
        Self::slice(&[], 0, HashSet { size: 0, used: null_mut(), keys: null_mut() }, null_mut(), 0, run)
    }

    pub(super) fn slice<T>(
        nodes: &[std::cell::Cell<Tensor>],
        uid: u64,
        visited: HashSet,
        use_counts: *mut i32,
        order: c_int,
        run: impl FnOnce(Graph) -> T,
    ) -> T {
        let mut slice = RawGraph {
            size: 0,
            n_nodes: nodes.len() as c_int,
            n_leafs: 0,
            nodes: nodes.as_ptr().cast::<Tensor>().cast_mut(),
            grads: null_mut(),
            grad_accs: null_mut(),
            leafs: null_mut(),
            use_counts,
            visited,
            order,
            uid,
        };
        run(Graph(NonNull::from(&mut slice)))
    }
}
