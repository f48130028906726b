//! Optional buffers of a scheduler's: the slots of its input ring, of one upload queue, or of its window.

use crate::alloc::workspace::{Chunk, Owned};
use crate::buffer;
use crate::buffer::spare::{self, Spare};
use crate::ggml::{self, BufferType};
use crate::optional::{Cause, Reclaim};
use crate::queue::conflicts;
use std::time::{Duration, Instant};

/// After memory was not to be had, it is not asked for again this soon.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Slots {
    buft: BufferType,
    pub chunks: Vec<Chunk>,
    /// Changes whenever the chunks do.
    pub generation: u64,
    /// The caller's inputs lie in them, so they must stay.
    pub in_use_by_caller: bool,
    /// Tensors of the caller's have pointed into them, so their headers belong to the workspace.
    lent: bool,
    refused_at: Option<Instant>,
}

impl Slots {
    pub fn new(buft: BufferType) -> Self {
        Self { buft, chunks: Vec::new(), generation: 0, in_use_by_caller: false, lent: false, refused_at: None }
    }

    pub fn sizes(&self) -> impl Iterator<Item = u64> + Clone {
        self.chunks.iter().map(|chunk| chunk.size())
    }

    /// The most that they may come to, if the backend is to keep `scratch` bytes beyond its usual room.
    pub fn allowance(&self, scratch: u64) -> u64 {
        (self.bytes() as u64).saturating_add_signed(spare::bytes(self.buft, scratch as usize) as i64)
    }

    pub fn may_ask(&self) -> bool {
        self.refused_at.is_none_or(|at| at.elapsed() >= PAUSE)
    }

    pub fn note_refusal(&mut self) {
        self.refused_at = Some(Instant::now());
    }

    /// Replaces the chunks by some of these sizes, as far as the backend grants them. Returns whether it granted all.
    pub fn replace(&mut self, sizes: impl IntoIterator<Item = u64>) -> bool {
        self.release();
        let granted = sizes.into_iter().all(|bytes| {
            let buffer = Spare::new(self.buft, bytes as usize).map(Spare::into_buffer);
            self.chunks.extend(buffer.map(Chunk::of));
            buffer.is_some()
        });
        self.refused_at = (!granted).then(Instant::now);
        granted
    }

    /// A chunk of at least `bytes` that is not taken. If there is none it adds one, for which others may go.
    pub fn take(&mut self, bytes: u64, scratch: u64, is_taken: impl Fn(&Chunk) -> bool) -> Option<Chunk> {
        let suits =
            |chunk: &&Chunk| !is_taken(chunk) && (bytes..=bytes.saturating_add(bytes / 8)).contains(&chunk.size());
        if let Some(&chunk) = self.chunks.iter().filter(suits).min_by_key(|chunk| chunk.size()) {
            return Some(chunk);
        }
        let has_room = |slots: &Self| (slots.bytes() as u64).saturating_add(bytes) <= slots.allowance(scratch);
        if !has_room(self) {
            self.keep(is_taken);
        }
        let chunk = Chunk::of(has_room(self).then(|| Spare::new(self.buft, bytes as usize))??.into_buffer());
        self.chunks.push(chunk);
        Some(chunk)
    }

    /// Frees the other chunks, once nothing is using them. None may have been lent.
    pub fn keep(&mut self, is_kept: impl Fn(&Chunk) -> bool) {
        self.chunks.extract_if(.., |chunk| !is_kept(chunk)).for_each(|chunk| free(chunk, false));
    }

    pub fn lend(&mut self, owned: &Owned) {
        if !std::mem::replace(&mut self.lent, true) {
            self.chunks.iter().for_each(|chunk| owned.insert(chunk.buffer));
        }
        self.in_use_by_caller = true;
    }

    /// Frees the chunks, once nothing is using them.
    pub fn release(&mut self) {
        self.generation = ggml::fresh_uids(1);
        while let Some(chunk) = self.chunks.pop() {
            free(chunk, self.lent);
        }
        self.lent = false;
    }
}

/// Frees a chunk that has just been taken out of its slots. The header of one that was lent stays.
fn free(Chunk { buffer, .. }: Chunk, was_lent: bool) {
    // SAFETY: the buffer is ours. Only a submission follows a tensor into it, and points that there anew.
    unsafe { if was_lent { buffer::retire(buffer) } else { buffer::free(buffer) } }
}

impl Reclaim for Slots {
    fn bytes(&self) -> usize {
        self.sizes().sum::<u64>() as usize
    }

    fn reclaim(&mut self, cause: Cause) {
        let is_busy = || self.chunks.iter().any(|chunk| conflicts::is_busy(chunk.buffer));
        if !self.in_use_by_caller && (cause == Cause::Shortage || !is_busy()) {
            self.release();
        }
    }
}
