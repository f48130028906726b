//! Replays held graphs, whose commands come late and in turns.

use super::Replay;
use crate::plan::check::clocks::Actor;
use crate::plan::check::reference::{JUNK, Reference};
use crate::plan::check::trace::Call;
use crate::plan::check::{Verdict, require};
use crate::plan::graph::TensorId;
use std::rc::Rc;

pub struct HeldCall<'a> {
    plain: &'a Call,
    held: &'a Call,
    reference: Rc<Reference>,
    ran: Vec<TensorId>,
}

impl<'a> Replay<'a> {
    pub fn hold(&mut self, plain: &'a Call, held: &'a Call, inputs: &[TensorId]) -> Verdict {
        self.submit(plain)?;
        let (_, case, reference) = self.current();
        for (root, buffer) in case.tensors().filter_map(|id| Some((id, case.given[id]?))) {
            let value = reference.finally(case, root);
            self.promised.entry(buffer).or_insert_with(|| self.values[buffer].clone())[..value.len()]
                .copy_from_slice(value);
        }
        for &input in inputs {
            self.transfer(Actor::Host, &self.place(plain, input)?, &self.place(held, input)?)?;
        }
        self.window.push(HeldCall { plain, held, reference, ran: Vec::new() });
        self.current = None;
        Ok(())
    }

    /// The caller goes on to its next graph.
    pub fn hold_returned(&mut self) -> Verdict {
        self.leave_turn();
        let (host, case) = (self.clocks.issue(Actor::Host), &self.window.last().expect("a graph is held").plain.case);
        let arenas = self.trace.devices.arenas.iter().zip(&case.chunks).filter(|(arena, _)| arena.exposed);
        for &chunk in arenas.flat_map(|(_, chunks)| chunks) {
            self.write(&host, &self.whole(chunk), &vec![JUNK; self.values[chunk].len()])?;
        }
        Ok(())
    }

    fn leave_turn(&mut self) {
        let before =
            self.current.take().and_then(|(call, _)| self.window.iter_mut().find(|it| std::ptr::eq(it.held, call)));
        before.into_iter().for_each(|before| before.ran = std::mem::take(&mut self.ran));
    }

    pub fn turn(&mut self, graph: usize) -> Verdict {
        self.leave_turn();
        let HeldCall { held, reference, ran, .. } = &mut self.window[graph];
        (self.current, self.ran) = (Some((*held, reference.clone())), std::mem::take(ran));
        Ok(())
    }

    /// The results that the graph has computed are where the caller expects them, and not where it was held.
    pub fn ended(&mut self, graph: usize) -> Verdict {
        self.turn(graph)?;
        self.check_ran()?;
        let HeldCall { plain, reference, .. } = &self.window[graph];
        self.current = Some((plain, reference.clone()));
        let case = &*plain.case;
        let is_written = |root| case.nodes().any(|node| case.is_computed(node) && case.owner(node) == root);
        self.check_survivors(|id| case.given[case.owner(id)].is_none() && is_written(case.owner(id)))?;
        self.current = None;
        Ok(())
    }

    pub fn window_ran(&mut self) -> Verdict {
        self.window.clear();
        for (buffer, promised) in std::mem::take(&mut self.promised) {
            require!(self.values[buffer] == promised, Value, "{buffer:?} ends up wrong");
        }
        Ok(())
    }
}
