//! What Ferry needs to know of each op. Op numbers differ between versions of ggml, so ops go by name, or by what the
//! engine says of them.

use super::raw::Op;
use super::symbols::{self, Symbols};
use crate::plan::graph::{Fusion, OpTraits};

/// What stock's allocator and scheduler make of the ops.
pub struct Rules {
    pub in_place: Vec<Op>,
    /// The ops whose results a backend may pad. `None` if it may pad any.
    pub expanding: Option<Vec<Op>>,
    pub apart_from_weights: Vec<Op>,
}

/// An op without a name has no trait that goes by name, which is the safe assumption for each.
fn traits_of(op: Op, name: &str, rules: &Rules) -> OpTraits {
    OpTraits {
        none: name == "NONE",
        view: matches!(name, "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE"),
        can_run_in_place: rules.in_place.contains(&op),
        may_expand: rules.expanding.as_ref().is_none_or(|expanding| expanding.contains(&op)),
        ignores_weights: rules.apart_from_weights.contains(&op),
        // AdamW updates its two moments.
        written_sources: if name == "OPT_STEP_ADAMW" { 0b1100 } else { 0 },
        writes_by_source: name == "CPY" || name.contains("CUSTOM"),
        is_custom: name.contains("CUSTOM"),
        fusion: match name {
            "MUL_MAT" | "MUL_MAT_ID" | "FLASH_ATTN_EXT" => Fusion::Heavy,
            "GLU" => Fusion::Gate,
            "ARGSORT" => Fusion::Sort,
            _ => Fusion::Any,
        },
    }
}

pub struct Ops {
    /// By number. The newest ops may be missing.
    pub names: Vec<String>,
    traits: Vec<OpTraits>,
}

impl Ops {
    pub const MOST: Op = 256;

    /// ggml does not say how many ops it has, and `ggml_op_name` has no bounds check. So the names are read up to `GLU`,
    /// and then one more for each function that is known to make a later op.
    pub(super) fn names(symbols: &Symbols) -> Option<Vec<String>> {
        // SAFETY: it is asked only for ops that the engine has. Op names are literals.
        let name_of = |op: usize| unsafe { super::text((symbols.ggml_op_name)(op as Op)) }.into_owned();
        let glu = (0..Self::MOST as usize).find(|&op| name_of(op) == "GLU")?;
        let mut names: Vec<_> = (0..=glu).map(name_of).collect();
        let later = [("SLEEP", c"ggml_sleep"), ("SIGMOID_BACK", c"ggml_sigmoid_back")];
        let is_later = |(name, maker)| !names.iter().any(|known| known == name) && symbols::find(maker).is_some();
        let count = later.into_iter().filter(|&op| is_later(op)).count();
        names.extend((glu + 1..).take(count).map(name_of));
        Some(names)
    }

    pub(super) fn new(names: Vec<String>, rules: Rules) -> Self {
        let name = |op: Op| names.get(op as usize).map_or("", String::as_str);
        Self { traits: (0..Self::MOST).map(|op| traits_of(op, name(op), &rules)).collect(), names }
    }

    #[inline]
    pub fn traits(&self, op: Op) -> OpTraits {
        self.traits.get(op as usize).copied().unwrap_or_default()
    }

    pub fn named(&self, name: &str) -> Option<OpTraits> {
        Some(self.traits[self.names.iter().position(|known| known == name)?])
    }
}
