//! What a test op does. The planner cannot see it: it is kept in the op's parameters.

use crate::plan::graph::Shape;
use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Part {
    #[default]
    Whole,
    Front,
    Back,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Whole, Self::Front, Self::Back];

    pub fn of(self, bytes: Range<usize>) -> Range<usize> {
        let middle = bytes.start.midpoint(bytes.end);
        match self {
            Self::Whole => bytes,
            Self::Front => bytes.start..middle,
            Self::Back => middle..bytes.end,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Kernel {
    /// Of its result, as `SET_ROWS` writes only some rows.
    pub writes: Part,
    /// Of its first source, as `MUL_MAT_ID` reads only some experts.
    pub selects: Part,
    /// One bit for each device that does not support it.
    pub refused_by: i32,
    /// One bit for each device that would upload its weight to run it.
    pub wanted_by: i32,
}

impl Kernel {
    pub fn of(shape: &Shape) -> Self {
        let [writes, selects, refused_by, wanted_by, ..] = shape.signature.params;
        Self { writes: Part::ALL[writes as usize], selects: Part::ALL[selects as usize], refused_by, wanted_by }
    }

    pub fn store(self, shape: &mut Shape) {
        let params = [self.writes as i32, self.selects as i32, self.refused_by, self.wanted_by];
        shape.signature.params[..params.len()].copy_from_slice(&params);
    }

    /// What it reads of the source in `slot`.
    pub fn reads(self, slot: u8) -> Part {
        if slot == 0 { self.selects } else { Part::Whole }
    }
}
