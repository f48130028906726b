//! Counts calls, to fail those that were asked for.
#![forbid(unsafe_code)]

use crate::config::sim::{Call, Failure};

/// Each failure, with the number of calls of its kind so far.
pub struct Failures(Vec<(Failure, u64)>);

impl Failures {
    pub fn new(failures: Vec<Failure>) -> Self {
        Self(failures.into_iter().map(|failure| (failure, 0)).collect())
    }

    /// Counts a call, and says whether it fails.
    pub fn strikes(&mut self, call: Call) -> bool {
        let mut strikes = false;
        for (failure, calls) in self.0.iter_mut().filter(|(failure, _)| failure.call == call) {
            *calls += 1;
            strikes |= failure.turns.contains(calls);
        }
        strikes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_call_is_counted_apart() {
        let mut failures = Failures::new(vec![
            Failure { call: Call::Alloc, turns: 2..=2 },
            Failure { call: Call::Alloc, turns: 4..=u64::MAX },
            Failure { call: Call::Event, turns: 1..=1 },
        ]);
        assert_eq!([Call::Alloc; 5].map(|call| failures.strikes(call)), [false, true, false, true, true]);
        assert_eq!([Call::Compute, Call::Event, Call::Event].map(|call| failures.strikes(call)), [false, true, false]);
    }
}
