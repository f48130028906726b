//! Byte ranges, and a map from ranges to their latest use.

/// The bytes `start..end` of `base`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Extent<B> {
    pub base: B,
    pub start: u64,
    pub end: u64,
}

/// An address space. Host memory is one; each device buffer is its own, since backends such as Vulkan give all their
/// buffers the same made-up base.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Space(pub usize);

impl Space {
    pub const HOST: Self = Self(0);
    /// Offsets into whichever slot a submission uses.
    pub const SLOT: Self = Self(1);
}

/// Real bytes.
pub type Span = Extent<Space>;

impl Span {
    pub fn new(base: Space, start: u64, bytes: u64) -> Self {
        Self { base, start, end: start.saturating_add(bytes) }
    }

    /// The bytes that both have, if any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (self.base == other.base && start < end).then_some(Self { start, end, ..self })
    }
}

/// Sorts `extents`, joins those that touch and drops the empty ones. The result is the returned number of leading entries.
pub fn coalesce<B: Copy + Ord>(extents: &mut [Extent<B>]) -> usize {
    extents.sort_unstable_by_key(|extent| (extent.base, extent.start));
    let mut kept = 0;
    for index in 0..extents.len() {
        let extent = extents[index];
        match extents[..kept].last_mut() {
            _ if extent.start == extent.end => {}
            Some(last) if last.base == extent.base && extent.start <= last.end => last.end = last.end.max(extent.end),
            _ => {
                extents[kept] = extent;
                kept += 1;
            }
        }
    }
    kept
}

/// A position in a queue. The first piece of work is 1.
pub type Tick = u64;

/// Disjoint spans in order, each with a value. It allocates only to grow past its capacity.
#[derive(Debug)]
pub struct SpanMap<T>(Vec<(Span, T)>);

pub type TickMap = SpanMap<Tick>;

impl<T> Default for SpanMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl TickMap {
    /// The latest tick of any byte of `span`, or 0.
    pub fn latest(&self, span: Span) -> Tick {
        self.overlapping(span).iter().map(|&(_, tick)| tick).max().unwrap_or(0)
    }

    pub fn forget_until(&mut self, tick: Tick) {
        self.retain(|&other| other > tick);
    }
}

impl<T: Clone> SpanMap<T> {
    /// Where the entries are that overlap `span`, which must not be empty.
    fn positions(&self, span: Span) -> std::ops::Range<usize> {
        let first = self.0.partition_point(|(other, _)| (other.base, other.end) <= (span.base, span.start));
        let overlaps =
            self.0[first..].iter().take_while(|(other, _)| other.base == span.base && other.start < span.end);
        first..first + overlaps.count()
    }

    pub fn overlapping(&self, span: Span) -> &[(Span, T)] {
        if span.start == span.end { &[] } else { &self.0[self.positions(span)] }
    }

    pub fn set(&mut self, span: Span, value: T) {
        if span.start == span.end {
            return;
        }
        let range = self.positions(span);
        let covered = &self.0[range.clone()];
        let below = covered
            .first()
            .filter(|(first, _)| first.start < span.start)
            .map(|(first, old)| (Span { end: span.start, ..*first }, old.clone()));
        let above = covered
            .last()
            .filter(|(last, _)| last.end > span.end)
            .map(|(last, old)| (Span { start: span.end, ..*last }, old.clone()));
        // The iterator's length is exact, so `splice` moves the tail in place.
        self.0.splice(range, below.into_iter().chain([(span, value)]).chain(above));
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.0.retain(|(_, value)| keep(value));
    }

    pub fn reserve_total(&mut self, entries: usize) {
        self.0.reserve(entries.saturating_sub(self.0.len()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_map_agrees_with_an_array_of_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut map, mut bytes) = (TickMap::default(), [[0; 64]; 2]);
        let mut random_span = || {
            let start = rng.u64(0..64);
            Span { base: Space(rng.usize(0..2)), start, end: rng.u64(start..=64.min(start + 12)) }
        };
        let range = |span: Span| span.start as usize..span.end as usize;
        for tick in 1..2000 {
            let (set, asked) = (random_span(), random_span());
            map.set(set, tick);
            bytes[set.base.0][range(set)].fill(tick);
            assert_eq!(map.latest(asked), bytes[asked.base.0][range(asked)].iter().copied().max().unwrap_or(0));
        }
        assert!(map.0.len() <= 128);
    }

    #[test]
    fn coalescing_joins_only_what_touches() {
        let span = |base, start, end| Span { base: Space(base), start, end };
        let mut spans = [span(0, 8, 12), span(1, 0, 4), span(0, 0, 4), span(0, 6, 6), span(0, 4, 5), span(0, 9, 10)];
        let kept = coalesce(&mut spans);
        assert_eq!(spans[..kept], [span(0, 0, 5), span(0, 8, 12), span(1, 0, 4)]);
    }
}
