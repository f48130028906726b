//! The bytes of a strided view, exactly, without listing its rows.

use crate::plan::ranges::Span;

const MAX_LEVELS: usize = 4;

/// A run of bytes, repeated at up to four levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// From the first byte to the last.
    pub hull: Span,
    run: u64,
    /// The count and the stride of each level, by rising stride. The unused ones come last, and count 1.
    levels: [(u64, u64); MAX_LEVELS],
}

impl From<Span> for Pattern {
    fn from(hull: Span) -> Self {
        Self { hull, run: hull.end - hull.start, levels: [(1, 0); MAX_LEVELS] }
    }
}

impl Pattern {
    /// `first`, repeated by each count and stride. Levels that leave no gap become part of the run.
    pub fn new(first: Span, mut repeats: [(u64, u64); MAX_LEVELS]) -> Self {
        let mut pattern = Self::from(first);
        if pattern.is_empty() || repeats.iter().any(|&(count, _)| count == 0) {
            return Span { end: first.start, ..first }.into();
        }
        repeats.sort_unstable_by_key(|&(_, stride)| stride);
        let mut depth = 0;
        for (count, stride) in repeats.into_iter().filter(|&(count, _)| count > 1) {
            let growth = (count - 1).saturating_mul(stride);
            pattern.hull.end = pattern.hull.end.saturating_add(growth);
            if stride <= pattern.run {
                pattern.run = pattern.run.saturating_add(growth);
            } else {
                pattern.levels[depth] = (count, stride);
                depth += 1;
            }
        }
        pattern
    }

    pub fn is_empty(&self) -> bool {
        self.run == 0
    }

    pub fn is_dense(&self) -> bool {
        self.levels[0].0 == 1
    }

    fn n_runs(&self) -> u64 {
        self.levels.iter().map(|&(count, _)| count).fold(1, u64::saturating_mul)
    }

    pub fn runs(&self) -> impl Iterator<Item = Span> {
        (0..self.n_runs()).map(|mut index| {
            let offset = |&(count, stride): &(u64, u64)| {
                let at = index % count;
                index /= count;
                at * stride
            };
            Span::new(self.hull.base, self.hull.start + self.levels.iter().map(offset).sum::<u64>(), self.run)
        })
    }

    /// A run of bytes that both have, if there is one.
    pub fn shared(&self, other: &Self) -> Option<Span> {
        self.hull.intersection(other.hull)?;
        let (few, many) = if self.n_runs() <= other.n_runs() { (self, other) } else { (other, self) };
        few.runs().find_map(|run| many.search(many.hull, MAX_LEVELS, run))
    }

    /// Looks for `wanted` in `block`, which is one repetition of the lowest `depth` levels.
    fn search(&self, block: Span, depth: usize, wanted: Span) -> Option<Span> {
        let both = block.intersection(wanted)?;
        let Some(level) = self.levels[..depth].iter().rposition(|&(count, _)| count > 1) else { return Some(both) };
        let (count, stride) = self.levels[level];
        let inner = (block.end - block.start).saturating_sub((count - 1).saturating_mul(stride));
        let first = (both.start - block.start + 1).saturating_sub(inner).div_ceil(stride);
        let last = ((both.end - 1 - block.start) / stride).min(count - 1);
        (first..=last).find_map(|at| self.search(Span::new(block.base, block.start + at * stride, inner), level, both))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::ranges::Space;
    use std::collections::BTreeSet;

    fn random(rng: &mut fastrand::Rng) -> (Pattern, BTreeSet<u64>) {
        let first = Span::new(Space::HOST, rng.u64(0..60), rng.u64(0..5));
        let repeats = [(); MAX_LEVELS].map(|()| (rng.u64(0..20).min(rng.u64(1..4)), rng.u64(0..40)));
        let mut bytes: BTreeSet<u64> = (first.start..first.end).collect();
        for (count, stride) in repeats {
            bytes = (0..count).flat_map(|at| bytes.iter().map(move |byte| byte + at * stride)).collect();
        }
        (Pattern::new(first, repeats), bytes)
    }

    #[test]
    fn patterns_agree_with_sets_of_bytes() {
        let mut rng = fastrand::Rng::with_seed(4);
        let mut interleaved = 0;
        for _ in 0..20_000 {
            let ((a, in_a), (b, in_b)) = (random(&mut rng), random(&mut rng));
            assert_eq!(a.runs().flat_map(|run| run.start..run.end).collect::<BTreeSet<_>>(), in_a, "{a:?}");
            match a.shared(&b) {
                Some(run) => assert!((run.start..run.end).all(|byte| in_a.contains(&byte) && in_b.contains(&byte))),
                None => assert!(in_a.is_disjoint(&in_b), "{a:?} {b:?}"),
            }
            interleaved += usize::from(a.hull.intersection(b.hull).is_some() && in_a.is_disjoint(&in_b));
        }
        assert!(interleaved > 1000, "only {interleaved} pairs had disjoint rows inside a shared hull");
    }

    #[test]
    fn a_permuted_tensor_is_one_run() {
        let pattern = Pattern::new(Span::new(Space::HOST, 100, 4), [(8, 64), (2, 32), (8, 4), (1, 512)]);
        assert_eq!(pattern, Span::new(Space::HOST, 100, 512).into());
    }
}
