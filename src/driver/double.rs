//! A driver and its device, for tests. Queued copies run as late as they may, so a missing wait moves wrong bytes, and
//! whatever CUDA refuses or would corrupt panics.

use super::{Access, Context, Driver, Error, Memory, page_size};
use parking_lot::{Mutex, MutexGuard};
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

const CONTEXT: Context = Context(7);

/// One run of bytes to move. `at` is an offset in the device's memory.
#[derive(Clone, Copy)]
pub struct Move {
    pub upload: bool,
    pub host: usize,
    pub at: usize,
    pub bytes: usize,
}

#[derive(Default)]
pub struct State {
    pub memory: Vec<u8>,
    pub locks: Vec<(Range<usize>, Access)>,
    /// Host memory that can be locked only for reading.
    pub read_only: Range<usize>,
    pub unproven: bool,
    /// Flips a bit of each copy from or to locked memory.
    pub garbles: bool,
    /// How many driver calls there were, and which of them fail.
    pub calls: usize,
    pub failing: Range<usize>,
    /// The bytes that were copied from or to pageable memory.
    pub pageable_bytes: usize,
    /// Each queue's moves, with their tickets.
    queues: [VecDeque<(usize, Move)>; 2],
    tickets: usize,
    events: HashMap<usize, (usize, usize)>,
}

pub struct Double(Mutex<State>);

impl Double {
    pub fn leak(bytes: usize) -> &'static Self {
        Box::leak(Box::new(Self(Mutex::new(State { memory: vec![0; bytes], ..State::default() }))))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    fn call(&self, call: &'static str) -> Result<MutexGuard<'_, State>, Error> {
        let mut state = self.state();
        state.calls += 1;
        if state.failing.contains(&(state.calls - 1)) { Err(Error { call, code: 999 }) } else { Ok(state) }
    }
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

impl State {
    /// # Safety
    /// The host bytes must be valid until the move has run.
    pub unsafe fn issue(&mut self, queue: usize, step: Move) {
        let host = step.host..step.host + step.bytes;
        let lock = self.locks.iter().find(|(pages, _)| overlap(pages, &host)).cloned();
        if let Some((pages, access)) = lock {
            assert!(pages.start <= host.start && host.end <= pages.end, "a copy crosses the end of a lock");
            assert!(step.upload || access != Access::Read, "a download into memory that is locked for reading");
            self.tickets += 1;
            self.queues[queue].push_back((self.tickets, step));
        } else {
            self.pageable_bytes += step.bytes;
            self.finish(queue);
            self.run(step, false);
        }
    }

    fn run(&mut self, step: Move, garbled: bool) {
        let device = &mut self.memory[step.at..][..step.bytes];
        // SAFETY: the promise made to `issue`.
        unsafe {
            let (from, to) = match step.upload {
                true => (with_exposed_provenance(step.host), device.as_mut_ptr()),
                false => (device.as_ptr(), with_exposed_provenance_mut::<u8>(step.host)),
            };
            to.copy_from_nonoverlapping(from, step.bytes);
            *to ^= u8::from(garbled);
        }
    }

    fn run_until(&mut self, queue: usize, last: usize) {
        while let Some(&(_, step)) = self.queues[queue].front().filter(|(ticket, _)| *ticket <= last) {
            self.queues[queue].pop_front();
            self.run(step, self.garbles);
        }
    }

    pub fn record(&mut self, queue: usize, event: usize) {
        self.events.insert(event, (queue, self.tickets));
    }

    pub fn wait(&mut self, event: usize) {
        let (queue, ticket) = self.events[&event];
        self.run_until(queue, ticket);
    }

    pub fn finish(&mut self, queue: usize) {
        self.run_until(queue, usize::MAX);
    }

    pub fn locked_within(&self, range: &Range<usize>) -> usize {
        self.locks.iter().filter(|(pages, _)| overlap(pages, range)).map(|(pages, _)| pages.len()).sum()
    }
}

impl Driver for Double {
    fn is_proven(&self) -> bool {
        !self.state().unproven
    }

    fn locate(&self, address: usize) -> Result<Memory, Error> {
        let state = self.call("locate")?;
        Ok(if address.wrapping_sub(state.memory.as_ptr().addr()) < state.memory.len() {
            Memory::Device(CONTEXT)
        } else if state.locked_within(&(address..address + 1)) > 0 {
            Memory::Other
        } else {
            Memory::Pageable
        })
    }

    fn current(&self) -> Result<Option<Context>, Error> {
        self.call("current").map(|_| Some(CONTEXT))
    }

    unsafe fn lock(&self, context: Context, pages: Range<usize>, access: Access) -> Result<(), Error> {
        let mut state = self.call("lock")?;
        assert_eq!((context, pages.start % page_size(), pages.end % page_size()), (CONTEXT, 0, 0));
        assert!(!pages.is_empty() && state.locked_within(&pages) == 0, "pages are locked twice");
        if access != Access::Read && overlap(&state.read_only, &pages) {
            return Err(Error { call: "lock", code: 1 });
        }
        state.locks.push((pages, access));
        Ok(())
    }

    unsafe fn unlock(&self, context: Context, start: usize) -> Result<(), Error> {
        let mut state = self.call("unlock")?;
        let at = state.locks.iter().position(|(pages, _)| pages.start == start).expect("the pages are locked");
        let (pages, _) = state.locks.remove(at);
        assert_eq!(context, CONTEXT);
        assert!(!state.queues.iter().flatten().any(|(_, step)| pages.contains(&step.host)), "unlocked while in use");
        Ok(())
    }
}
