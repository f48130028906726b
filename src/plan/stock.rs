//! The buffers that stock ggml would hold for an arena, after the same graphs.

use super::pack::{fits, total};

/// By chunk: its bytes.
#[derive(Clone, Debug, Default)]
pub struct StockBuffers(Vec<u64>);

impl StockBuffers {
    pub fn sizes(&self) -> &[u64] {
        &self.0
    }

    pub fn total(&self) -> u64 {
        total(&self.0)
    }

    /// Stock replaces all of them if one is too small for a layout, even by less in all.
    pub fn sizes_for<'a>(&'a self, extents: &'a [u64]) -> &'a [u64] {
        if fits(extents, &self.0) { &self.0 } else { extents }
    }

    /// Notes a layout that gets its memory. Returns whether the buffers are replaced for it.
    pub fn provide(&mut self, extents: &[u64]) -> bool {
        let replaces = !fits(extents, &self.0);
        if replaces {
            extents.clone_into(&mut self.0);
        }
        replaces
    }

    /// Notes a layout that is only measured. Stock frees the buffers if they are too small for it.
    pub fn measure(&mut self, extents: &[u64]) {
        if !fits(extents, &self.0) {
            self.0.clear();
        }
    }
}
