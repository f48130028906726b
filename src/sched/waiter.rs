//! Carries out the commands that only order work: recording events and waiting for them.

use super::backends::Backends;
use crate::ggml::tally::{self, Count};
use crate::plan::devices::{BackendId, QueueId};
use crate::plan::ledger::Ledger;
use crate::plan::ranges::{Span, Tick};
use crate::plan::submit::{Command, Machine, Outcome};
use crate::queue::{self, conflicts, order};
use std::cell::Cell;
use std::ops::DerefMut;
use std::time::{Duration, Instant};

pub struct Waiter<'a> {
    pub backends: &'a Backends,
    /// The host's waits are added to it.
    pub blocked: &'a Cell<Duration>,
    pub waits_until_skip: &'a Cell<usize>,
    /// Whether the queues of other schedulers had work when the submission began.
    pub others_are_busy: bool,
}

impl Waiter<'_> {
    /// Comes before `backend` computes some of `graph`, a number for one set of tensor addresses.
    pub fn before_compute(&self, backend: BackendId, graph: impl FnOnce() -> u64) {
        if let Some(queue) = self.backends.devices.queue(backend) {
            queue::before_compute(self.backends.queue(queue), graph());
        }
    }

    fn skips_wait(&self) -> bool {
        self.waits_until_skip.replace(self.waits_until_skip.get().saturating_sub(1)) == 1
    }
}

impl Machine for Waiter<'_> {
    fn ledger(&self, queue: QueueId) -> impl DerefMut<Target = Ledger> {
        self.backends.queue(queue).ledger()
    }

    fn order_after_others(
        &self,
        waiter: Option<QueueId>,
        reads: impl Iterator<Item = Span> + Clone,
        writes: impl Iterator<Item = Span> + Clone,
    ) {
        if self.others_are_busy {
            let own = |backend| self.backends.id(backend).is_some();
            conflicts::settle_others(own, waiter.map(|queue| self.backends.members[queue].backend), reads, writes);
        }
    }

    fn note_order(&self, queue: QueueId, on: QueueId, tick: Tick) {
        order::put_behind(self.backends.members[queue].backend, self.backends.queue(on), tick);
    }

    fn execute(&self, command: Command) -> Outcome {
        match command {
            Command::Record { queue: id, event } => {
                let (member, queue) = (&self.backends.members[id], self.backends.queue(id));
                if member.family.events_pile_up && queue.ledger().has_passed(event) {
                    queue.block(Some(event));
                }
                member.backend.record(queue.event(event));
            }
            Command::Wait { .. } | Command::Await { .. } if self.skips_wait() => {}
            Command::Wait { queue, on, event } => {
                self.backends.members[queue].backend.wait(self.backends.queue(on).event(event))
            }
            Command::Await { queue, event } => {
                tally::add(Count::HostWaits, 1);
                let start = Instant::now();
                self.backends.queue(queue).block(event);
                self.blocked.set(self.blocked.get() + start.elapsed());
            }
            Command::Stage(_) | Command::Offer(..) | Command::Copy(..) | Command::Compute(_) => {
                return Outcome::Declined;
            }
        }
        Outcome::Done
    }
}
