//! One graph that two schedulers have allocated.
//!
//! Stock leaves such a graph where the first has put it, with its nodes reading the first one's copies. The first can
//! go on computing it, and pointers into it stay good. So the second *borrows* it as it lies. Unlike stock, it makes
//! those copies too, and it outlasts the lender: one that is freed, or moves on too soon, leaves its stand-ins and
//! buffers to the loan.

mod lifetimes;
mod terms;

pub use terms::Terms;

use crate::alloc::workspace::{Chunk, Owned};
use crate::ggml::Tensor;
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;

/// A source of a node that the lender has pointed at a stand-in.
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
}

/// Its borrowers hold it until they place another graph.
pub struct Loan {
    pub witness: Witness,
    owned: Arc<Owned>,
    /// The buffers that the lender has left.
    chunks: Mutex<Vec<Chunk>>,
    claim: Claim,
    /// A borrower holds the lock while it submits.
    pub is_recalled: RwLock<bool>,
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

    /// Frees the buffers that the lender has left, for want of memory. False if none could be.
    pub fn recall(&self) -> bool {
        let Some(mut is_recalled) = self.is_recalled.try_write().filter(|is_recalled| !**is_recalled) else {
            return false;
        };
        *is_recalled = true;
        drop(is_recalled);
        let mut chunks = std::mem::take(&mut *self.chunks.lock());
        self.owned.release(&mut chunks);
        true
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.owned.release(self.chunks.get_mut());
    }
}
