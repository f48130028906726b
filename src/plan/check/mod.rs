//! Proves that a recorded run of the planner computes what its graphs say.
//!
//! The checker shares the planner's data types and none of its logic. It never looks at lifetimes, at the bytes that
//! steps declare or at a ledger: it works out what each command touches from the graph and the addresses.
//!
//! The proof has two halves. [`replay`] does the commands in the order in which they were issued, on bytes that hold
//! symbols, and compares each read with a run of the original graph on private memory ([`reference`]). [`clocks`]
//! shows that every two conflicting accesses are ordered as they were issued. So every order that the devices may
//! choose gives the values that were replayed. [`layout`] adds the rules that hold for addresses alone.
//!
//! A held graph's reference runs when it is submitted, so a window is proved equal to running its graphs in turn.

mod clocks;
pub mod kernel;
mod layout;
mod reference;
mod replay;
pub mod trace;

use trace::{Event, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Bytes do not hold what the graph says.
    Value,
    /// Two conflicting accesses may happen in either order.
    Race,
    /// A backend is given memory that it cannot use.
    Reach,
    /// A command that the backend does not have, or a node that does not run once.
    Protocol,
    /// An address breaks a rule of its buffer or of a kernel.
    Layout,
}

#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    pub message: String,
}

type Verdict<T = ()> = Result<T, Fault>;

/// Returns a [`Fault`] of some [`Kind`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        match $condition {
            true => {}
            false => {
                let kind = $crate::plan::check::Kind::$kind;
                return Err($crate::plan::check::Fault { kind, message: format!($($message)+) });
            }
        }
    };
}
use require;

impl Fault {
    fn during(self, what: impl std::fmt::Display) -> Self {
        Self { message: format!("{what}: {}", self.message), ..self }
    }
}

/// The first fault of a run, if it has any.
pub fn check(trace: &Trace) -> Verdict {
    let mut layouts = layout::Layouts::new(trace);
    let mut replay = replay::Replay::new(trace);
    trace.events.iter().enumerate().try_for_each(|(index, event)| {
        let verdict = match event {
            Event::Planned(case) => layouts.check(case),
            Event::Submit(call) => layouts.check(&call.case).and_then(|()| replay.submit(call)),
            Event::Hold { plain, held, inputs } => replay.hold(plain, held, inputs),
            Event::HoldReturned => replay.hold_returned(),
            &Event::Turn(graph) => replay.turn(graph),
            &Event::Ended(graph) => replay.ended(graph),
            Event::WindowRan => replay.window_ran(),
            &Event::Command(command) => replay.command(command),
            &Event::CallbackCopied { copy, part, route } => replay.copy(copy, part, route),
            &Event::Returned { complete } => replay.returned(complete),
        };
        verdict.map_err(|fault| fault.during(format_args!("event {index}, {event}")))
    })
}
