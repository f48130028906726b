//! Sets into device memory that ggml-vulkan has mapped, as it does while the driver lets it.
//!
//! Its blocking set is then a plain copy, which needs no queue and which several threads may make at once.

use super::staging::MIN_BYTES;
use crate::buffer::record;
use crate::ggml::{Buffer, Direction, Rows, TensorPool, Transfer, watch};
use crate::memcpy;
use crate::os::catch;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// On an H100, a set of four bytes takes 1 µs where it is a store, and over 50 where it goes through a queue.
const LONGEST_STORE: Duration = Duration::from_micros(8);

struct Shared(Transfer);

// SAFETY: threads run parts that lie apart. The backend's set keeps no state for mapped memory, and locks the device for
// any other.
unsafe impl Sync for Shared {}

impl Shared {
    fn run(&self, bytes: Range<usize>) {
        self.0.slice(0..1, bytes).run()
    }
}

/// The backend does not tell which buffers it has mapped, so this times the first bytes. A wrong guess costs only time.
fn is_a_store(transfer: Transfer) -> bool {
    (0..3).any(|_| {
        let start = Instant::now();
        transfer.slice(0..1, 0..4).run();
        start.elapsed() <= LONGEST_STORE
    })
}

/// For a new buffer of at least four bytes, which it overwrites.
pub fn is_mapped(buffer: Buffer) -> bool {
    let (mut pool, zeros) = (TensorPool::default(), [0; 4]);
    let number = pool.floats_in(buffer, zeros.len());
    // SAFETY: `zeros` has these bytes, and outlives the blocking sets.
    is_a_store(unsafe { Transfer::new(Direction::Set, number, zeros.as_ptr(), Rows::one(0, zeros.len())) })
}

/// Whether a set is a small one to such memory. Nothing may be using its target, whose first bytes it may write.
pub fn is_a_small_store(set: Transfer) -> bool {
    (4..MIN_BYTES).contains(&set.bytes()) && record::is_mapped(set.tensor().required_storage(), || is_a_store(set))
}

/// Completes a large set, if it goes to such memory.
pub(super) fn set(transfer: Transfer) -> bool {
    if transfer.rows().count > 1 || !is_a_store(transfer) {
        return false;
    }
    watch::route("mapped");
    let (shared, threw) = (Shared(transfer), AtomicBool::new(false));
    let part = |bytes: Range<usize>| _ = threw.fetch_or(!catch::succeeds(|| shared.run(bytes.clone())), Relaxed);
    memcpy::share(transfer.bytes(), &part);
    !threw.into_inner()
}
