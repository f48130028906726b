//! What Ferry needs to know of each op. Op numbers differ between versions of ggml, so ops go by name.

use super::layout::Layout;
use super::raw::Op;
use crate::plan::graph::{Fusion, OpTraits};
use std::borrow::Cow;

fn traits_of(layout: &Layout, name: &str) -> OpTraits {
    let among = |names: &str| names.split_whitespace().any(|listed| listed == name);
    OpTraits {
        none: name == "NONE",
        view: among("VIEW RESHAPE PERMUTE TRANSPOSE"),
        can_run_in_place: among(
            "ADD ADD1 ADD_ID CLAMP DIAG_MASK_INF DIAG_MASK_ZERO DIV FILL LOG MUL RMS_NORM RMS_NORM_BACK ROPE \
                 ROPE_BACK SCALE SIGMOID_BACK SILU_BACK SOFT_MAX SOFT_MAX_BACK SQR SQRT SUB UNARY",
        ),
        may_expand: !layout.padding_is_declared
            || among("ARGMAX ARGSORT CONV_2D CUMSUM FLASH_ATTN_EXT MUL_MAT MUL_MAT_ID TOP_K"),
        ignores_weights: layout.ops_apart_from_weights.contains(&name),
        // AdamW updates its two moments.
        written_sources: if name == "OPT_STEP_ADAMW" { 0b1100 } else { 0 },
        is_custom: name.contains("CUSTOM"),
        fusion: match name {
            "MUL_MAT" | "MUL_MAT_ID" | "FLASH_ATTN_EXT" => Fusion::Heavy,
            "GLU" => Fusion::Gate,
            "ARGSORT" => Fusion::Sort,
            _ => Fusion::Any,
        },
    }
}

pub struct Ops(Vec<OpTraits>);

impl Ops {
    /// Reads the engine's op names. Fails if they do not end as `layout` says.
    pub(super) fn read<'a>(layout: &Layout, name_of: impl Fn(Op) -> Cow<'a, str>) -> Option<Self> {
        const MOST_OPS: Op = 256;
        let glu = (0..MOST_OPS).find(|&op| name_of(op) == "GLU")?;
        let ends_as_listed = layout.ops_after_glu.iter().zip(glu + 1..).all(|(listed, op)| name_of(op) == *listed);
        let last = glu + layout.ops_after_glu.len() as Op;
        ends_as_listed.then(|| Self((0..=last).map(|op| traits_of(layout, &name_of(op))).collect()))
    }

    /// An op that Ferry does not know has no special trait, which is the safe assumption for each.
    #[inline]
    pub fn traits(&self, op: Op) -> OpTraits {
        self.0.get(op as usize).copied().unwrap_or_default()
    }
}
