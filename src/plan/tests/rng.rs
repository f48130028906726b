//! The choices that make a case: a fuzzer's bytes for as long as they last, and then a seeded generator's.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{Bound, RangeBounds};
use std::rc::Rc;

pub struct Rng {
    /// Shared with every fork. One byte makes one choice, so a small change of the bytes is a small change of the case.
    tape: Rc<RefCell<VecDeque<u8>>>,
    seeded: fastrand::Rng,
}

macro_rules! integers {
    ($($int:ident),*) => {$(
        pub fn $int(&mut self, range: impl RangeBounds<$int>) -> $int {
            let bounds = (range.start_bound().map(|&at| at as u64), range.end_bound().map(|&at| at as u64));
            self.taped(bounds).map_or_else(|| self.seeded.$int(range), |number| number as $int)
        }
    )*};
}

impl Rng {
    pub fn with_seed(seed: u64) -> Self {
        Self { tape: Rc::default(), seeded: fastrand::Rng::with_seed(seed) }
    }

    pub fn with_tape(bytes: &[u8]) -> Self {
        Self { tape: Rc::new(RefCell::new(bytes.iter().copied().collect())), ..Self::with_seed(0) }
    }

    pub fn fork(&mut self) -> Self {
        Self { tape: self.tape.clone(), seeded: self.seeded.fork() }
    }

    /// A number within bounds that are not negative, unless the tape has run out.
    fn taped(&mut self, bounds: (Bound<u64>, Bound<u64>)) -> Option<u64> {
        let byte = u64::from(self.tape.borrow_mut().pop_front()?);
        let first = if let Bound::Included(first) = bounds.0 { first } else { 0 };
        let count = match bounds.1 {
            Bound::Included(last) => (last - first).saturating_add(1),
            Bound::Excluded(end) => end - first,
            Bound::Unbounded => u64::MAX,
        };
        Some(first + if count <= 256 { byte % count } else { byte * (count / 256) })
    }

    integers!(u8, u16, u32, u64, usize, i32);

    pub fn bool(&mut self) -> bool {
        self.taped((Bound::Unbounded, Bound::Included(1))).map_or_else(|| self.seeded.bool(), |bit| bit == 1)
    }

    pub fn choice<I: IntoIterator<IntoIter: ExactSizeIterator>>(&mut self, items: I) -> Option<I::Item> {
        let mut items = items.into_iter();
        (items.len() > 0).then(|| self.usize(..items.len())).and_then(|index| items.nth(index))
    }
}

#[test]
fn the_tape_decides_until_it_runs_out() {
    let mut rng = Rng::with_tape(&[7, 1, 2]);
    assert_eq!((rng.usize(10..15), rng.fork().bool(), rng.choice("abc".bytes())), (12, true, Some(b'c')));
    assert_ne!(rng.u64(..), rng.u64(..));
}
