//! Copying past the cache. The next reader of staged bytes is a device, which fetches them much faster from memory
//! than from the cache of the core that wrote them.

/// Copies rows, each given as its source, its target and its length.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], for each row.
#[cfg(target_arch = "x86_64")]
pub unsafe fn copy(rows: impl Iterator<Item = (*const u8, *mut u8, usize)>) {
    use std::arch::x86_64::{__m128i, _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm_stream_si128};
    const LINE: usize = 64;
    /// The processor's own prefetcher stops at the end of a page.
    const AHEAD: usize = 4096;
    // SAFETY: the caller's promise. Lines of the target are aligned, a prefetch may name any address, every x86-64
    // has these instructions, and nothing touches the streamed lines before the fence.
    unsafe {
        for (from, to, bytes) in rows {
            let head = (to.addr().wrapping_neg() % LINE).min(bytes);
            let tail = bytes - (bytes - head) % LINE;
            to.copy_from_nonoverlapping(from, head);
            for at in (head..tail).step_by(LINE) {
                _mm_prefetch::<_MM_HINT_T1>(from.wrapping_add(at + AHEAD).cast());
                let line = from.add(at).cast::<[__m128i; 4]>().read_unaligned();
                for (index, quarter) in line.into_iter().enumerate() {
                    _mm_stream_si128(to.add(at).cast::<__m128i>().add(index), quarter);
                }
            }
            to.add(tail).copy_from_nonoverlapping(from.add(tail), bytes - tail);
        }
        _mm_sfence();
    }
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], for each row.
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn copy(rows: impl Iterator<Item = (*const u8, *mut u8, usize)>) {
    // SAFETY: the caller's promise.
    rows.for_each(|(from, to, bytes)| unsafe { to.copy_from_nonoverlapping(from, bytes) });
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_alignment_and_length_moves_exactly_its_bytes() {
        let source: Vec<u8> = (1..=255).collect();
        for (start, bytes) in (0..64).flat_map(|start| (0..200).map(move |bytes| (start, bytes))) {
            let (mut target, mut expected) = ([0; 300], [0; 300]);
            expected[start..][..bytes].copy_from_slice(&source[3..][..bytes]);
            // SAFETY: both have room for `bytes` from there.
            unsafe { super::copy([(source[3..].as_ptr(), target[start..].as_mut_ptr(), bytes)].into_iter()) };
            assert_eq!(target, expected);
        }
    }
}
