//! One graph that two schedulers have allocated.
//!
//! Stock leaves such a graph where the first has put it, with its nodes reading the first one's copies. The first can
//! go on computing it, and pointers into it stay good. So the second *borrows* it as it lies. Unlike stock, it makes
//! those copies too, and it outlasts the lender: one that is freed, or moves on too soon, leaves its stand-ins and
//! buffers to the loan.

mod terms;

pub use terms::Terms;

use crate::alloc::workspace::{Chunk, Owned};
use crate::buffer::spare;
use crate::ggml::{BufferType, Tensor};
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;

/// A source of a node for which the lender has a stand-in.
#[derive(Clone, Copy)]
pub struct Witness {
    pub node: Tensor,
    pub slot: u8,
    pub stand_in: Tensor,
}

impl Witness {
    /// Whether the node still reads the stand-in. The caller must have kept the graph alive.
    pub fn stands(self) -> bool {
        self.node.peek(|raw| raw.src[usize::from(self.slot)]) == Some(self.stand_in)
    }

    /// Has the node read the stand-in until the result is dropped.
    pub fn show(self) -> impl Drop {
        let (node, slot) = (self.node, usize::from(self.slot));
        let source = node.sources()[slot];
        node.edit(|raw| raw.src[slot] = Some(self.stand_in));
        scopeguard::guard(source, move |source| node.edit(|raw| raw.src[slot] = source))
    }
}

/// Its borrowers hold it until they place another graph.
pub struct Loan {
    pub witness: Witness,
    owned: Arc<Owned>,
    /// The buffers that the lender has left.
    chunks: Mutex<Vec<Chunk>>,
    claim: Claim,
    is_recalled: RwLock<bool>,
}

/// A borrower holds one while it has the graph allocated.
#[derive(Clone, Default)]
pub struct Claim(Arc<()>);

impl Loan {
    pub fn new(witness: Witness, owned: Arc<Owned>) -> Self {
        Self { witness, owned, chunks: Mutex::default(), claim: Claim::default(), is_recalled: RwLock::default() }
    }

    pub fn claim(&self) -> Claim {
        self.claim.clone()
    }

    pub fn is_claimed(&self) -> bool {
        Arc::strong_count(&self.claim.0) > 1
    }

    pub fn keep(&self, chunks: Vec<Chunk>) {
        self.chunks.lock().extend(chunks);
    }

    /// Keeps the loan from being recalled until the result is dropped. `None` if it has been.
    pub fn enter(&self) -> Option<impl Drop> {
        Some(self.is_recalled.read_recursive()).filter(|is_recalled| !**is_recalled)
    }

    /// Frees the buffers that the lender has left, if that makes room for `bytes` of `buft`. Returns whether it has.
    pub fn recall(&self, buft: BufferType, bytes: u64) -> bool {
        let of_type = |chunk: &&Chunk| chunk.buffer.buffer_type() == buft;
        let lent: u64 = self.chunks.lock().iter().filter(of_type).map(|chunk| chunk.size()).sum();
        let helps = lent > 0 && spare::has_room(buft, bytes.saturating_sub(lent) as usize);
        let is_recalled = helps && self.is_recalled.try_write().map(|mut is_recalled| *is_recalled = true).is_some();
        if is_recalled {
            let mut chunks = std::mem::take(&mut *self.chunks.lock());
            self.owned.release(&mut chunks);
        }
        is_recalled
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.owned.release(self.chunks.get_mut());
    }
}
