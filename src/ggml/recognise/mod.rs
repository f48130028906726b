//! Finds out what a ggml is like, by asking it each question by itself: a size by measuring it, a slot by the function
//! that reads it, a behaviour by trying it. A release that changes nothing which is asked here is served as it is.
//!
//! In an engine that was built with Ferry there is no stock to ask. CMake has checked its headers, and its shim gives
//! the sizes, and stands in for those of stock's functions that are only a list of ops.

mod dummy;
mod sizes;
mod slots;
mod trials;

use super::layout::{Group, Layout, Slots, TensorLayout};
use super::ops::{Ops, Rules};
use super::raw::{Op, Word};
use super::symbols::Symbols;
use super::{attached, stock};
use std::ffi::{CStr, c_int};

/// The ops that every known ggml lets run in place.
const IN_PLACE: &str = "ADD ADD_ID DIV FILL LOG MUL RMS_NORM RMS_NORM_BACK ROPE ROPE_BACK SCALE SILU_BACK SOFT_MAX \
                        SOFT_MAX_BACK SQR SQRT SUB UNARY";

/// Fails with what is amiss.
pub fn recognise() -> Result<(Symbols, Layout, Ops), String> {
    stock::try_out(ask)
}

fn ask() -> Result<(Symbols, Layout, Ops), String> {
    let attached = attached::headers();
    let (buffer_type, buffer, backend) = match attached {
        None => sizes::of_vtables()?,
        Some(headers) => {
            let buffer = Slots::counting(headers.buffer_vtable / size_of::<Word>())?;
            let backend = Slots::with(if buffer.has(Group::Rows) { &[Group::Rows] } else { &[] });
            (Slots::counting(headers.buffer_type_vtable / size_of::<Word>())?, buffer, backend)
        }
    };
    let symbols = Symbols::resolve().map_err(|name| format!("it lacks {name}"))?;
    let names = Ops::names(&symbols).ok_or("its list of ops has no GLU")?;
    let layout = Layout {
        buffer_type,
        buffer,
        backend,
        tensor: TensorLayout::from_overhead((symbols.ggml_tensor_overhead)()).ok_or("its tensor is too small")?,
        // Only a registry holds it, and there may be none yet. It was raised for the lists.
        api_version: attached.map_or(2 + c_int::from(buffer_type.has(Group::Lists)), |headers| headers.api_version),
        has_graph_uid: sizes::has_graph_uid(&symbols)?,
        compute_flag: trials::compute_flag(&symbols)?,
        scheduler_selects_experts: !buffer.has(Group::Lists)
            && stock::find(c"ggml_backend_sched_set_copy_callback").is_none(),
    };
    // The shim of an earlier Ferry gives no lists.
    let named = |listed: &str| {
        (0..).zip(&names).filter(|op| listed.split(' ').any(|name| name == op.1)).map(|op| op.0).collect()
    };
    let apart_from_weights = match attached {
        None if !stock::is_replaced_by_another() => {
            stock::check_all_replaced()?;
            slots::check(&layout)?;
            trials::ops_apart_from_weights(&symbols, &layout, &names)?
        }
        _ => ops_listed_by(c"ferry_op_is_apart_from_weights").unwrap_or_else(|| named("ROPE FLASH_ATTN_EXT")),
    };
    let in_place = ops_listed_by(c"ggml_op_can_inplace").unwrap_or_else(|| named(IN_PLACE));
    let rules = Rules { in_place, expanding: ops_listed_by(c"ggml_op_alloc_size_may_expand"), apart_from_weights };
    Ok((symbols, layout, Ops::new(names, rules)))
}

/// The ops for which stock's function of that name is true, if it has the function.
fn ops_listed_by(name: &CStr) -> Option<Vec<Op>> {
    // SAFETY: each name that is asked for is that of a switch over an op, with a default.
    let is_listed = unsafe { stock::function::<extern "C" fn(Op) -> bool>(name) }.ok()?;
    Some((0..Ops::MOST).filter(|&op| is_listed(op)).collect())
}

/// A layout goes by the version of ggml that is known for the newest of its traits.
pub fn name(layout: &Layout, ops: &Ops) -> &'static str {
    let landmarks = [
        ("1.0.0", layout.buffer.has(Group::Lists)),
        ("0.26", layout.buffer_type.has(Group::Lists)),
        ("0.24", ops.named("ADD").is_some_and(|add| !add.may_expand)),
        ("0.19", ops.named("FLASH_ATTN_EXT").is_some_and(|attention| attention.ignores_weights)),
        ("0.12", layout.has_graph_uid),
        ("0.9.11", layout.buffer.has(Group::Rows)),
        ("0.9.7", layout.compute_flag != 0),
    ];
    landmarks.into_iter().find(|&(_, holds)| holds).map_or("0.9.5", |(name, _)| name)
}
