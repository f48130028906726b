//! Learns how a ggml behaves by trying it on tiny graphs.

use super::dummy::{Dummy, number};
use crate::ggml::layout::{Layout, Slots};
use crate::ggml::ops::Ops;
use crate::ggml::raw::{
    DeviceVtable, FLAG_COMPUTE, InitParams, MAX_SRC, Op, RawDevice, TYPE_I32, USAGE_WEIGHTS, Vtable, Word,
};
use crate::ggml::symbols::Symbols;
use crate::ggml::{Graph, Tensor, stock};
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;

/// Runs `trial` on a graph in which each of `ops` reads one leaf through all its sources.
fn with_graph<T>(symbols: &Symbols, ops: &[Op], trial: impl FnOnce(Graph, Tensor) -> T) -> Result<T, String> {
    let size = ops.len() + 1;
    let mem_size = size * (symbols.ggml_tensor_overhead)() + (symbols.ggml_graph_overhead_custom)(size, false);
    // SAFETY: with no `mem_buffer`, ggml allocates its own.
    let context = unsafe { (symbols.ggml_init)(InitParams { mem_size, mem_buffer: null_mut(), no_alloc: true }) };
    let context = context.ok_or("it makes no context")?;
    let (graph, tensor) = ((symbols.ggml_new_graph_custom)(context, size, false), symbols.ggml_new_tensor_1d);
    let leaf = tensor(context, TYPE_I32, 1);
    for &op in ops {
        let node = tensor(context, TYPE_I32, 1);
        node.edit(|raw| (raw.op, raw.src) = (op, [Some(leaf); MAX_SRC]));
        (symbols.ggml_build_forward_expand)(graph, node);
    }
    let result = trial(graph, leaf);
    // SAFETY: nothing in the context outlives the trial.
    unsafe { (symbols.ggml_free)(context) };
    Ok(result)
}

/// The flag that a node gets as it joins a graph.
pub fn compute_flag(symbols: &Symbols) -> Result<i32, String> {
    // SAFETY: the graph has that one node.
    let flags = with_graph(symbols, &[1], |graph, _| unsafe { (*graph.as_ptr()).nodes.read() }.peek(|raw| raw.flags))?;
    if flags & !FLAG_COMPUTE == 0 { Ok(flags) } else { Err(format!("it gives a node the flags {flags:#x}")) }
}

thread_local! {
    /// It has no destructor, since the loader takes its lock to register one.
    static OFFERED: [Cell<bool>; Ops::MOST as usize] = const { [const { Cell::new(false) }; Ops::MOST as usize] };
}

/// Slots that answer what a scheduler must hear of the CPU, and otherwise nothing. A device's context is the only
/// buffer type that it takes.
fn obliging_slots<V: Vtable>(slots: Slots<V>) -> impl Iterator<Item = Word> {
    extern "C" fn constant<const VALUE: usize>() -> usize {
        VALUE
    }
    extern "C" fn name() -> *const c_char {
        c"trial".as_ptr()
    }
    extern "C" fn decline(_device: Word, node: Tensor) -> bool {
        OFFERED.with(|offered| offered[node.peek(|raw| raw.op) as usize].set(true));
        false
    }
    extern "C" fn takes(device: &RawDevice, buft: *mut c_void) -> bool {
        device.context == buft
    }
    slots.present().map(|(slot, _)| match slot {
        "get_name" | "get_description" => name as Word,
        "offload_op" => decline as Word,
        "get_alignment" | "is_host" | "supports_op" => constant::<1> as Word,
        "supports_buft" => takes as Word,
        "get_max_size" => constant::<{ usize::MAX }> as Word,
        _ => constant::<0> as Word,
    })
}

/// The ops that stock's scheduler does not place with their weights. Those that it does place so, it first offers to
/// the device ahead of the CPU.
pub fn ops_apart_from_weights(symbols: &Symbols, layout: &Layout, names: &[String]) -> Result<Vec<Op>, String> {
    type New = extern "C" fn(*const Word, *const Word, c_int, usize, bool, bool) -> Word;
    // SAFETY: the types are those of ggml's declarations.
    let (new, split, free) = unsafe {
        (
            stock::function::<New>(c"ggml_backend_sched_new")?,
            stock::function::<extern "C" fn(Word, Graph)>(c"ggml_backend_sched_split_graph")?,
            stock::function::<extern "C" fn(Word)>(c"ggml_backend_sched_free")?,
        )
    };
    let bufts = [(); 2].map(|()| Dummy::of(obliging_slots(layout.buffer_type)));
    let weights = Dummy::buffer(obliging_slots(layout.buffer), &bufts[1], USAGE_WEIGHTS as usize);
    let devices = bufts
        .each_ref()
        .map(|buft| Dummy::of(obliging_slots(Slots::<DeviceVtable>::with(&[])).chain([number(0), buft.address()])));
    let backends = devices.each_ref().map(|device| {
        Dummy::of([number(0)].into_iter().chain(obliging_slots(layout.backend)).chain([device.address()]))
    });

    let ops: Vec<_> = (1..names.len() as Op).collect();
    with_graph(symbols, &ops, |graph, leaf| {
        // SAFETY: stock alone sees the leaf, and the dummy outlives it.
        leaf.edit(|raw| unsafe { (&raw mut raw.buffer).cast::<Word>().write(weights.address()) });
        let (backends, bufts) = (backends.each_ref().map(Dummy::address), bufts.each_ref().map(Dummy::address));
        let scheduler = new(backends.as_ptr(), bufts.as_ptr(), 2, 2 * ops.len(), false, true);
        quietly(|| split(scheduler, graph));
        free(scheduler);
    })?;
    let (offered, apart): (Vec<_>, _) = ops.iter().partition(|&&op| OFFERED.with(|offered| offered[op as usize].get()));
    if !offered.iter().any(|&op| names[op as usize] == "MUL_MAT") {
        return Err("its scheduler places nodes by other rules".into());
    }
    Ok(apart)
}

/// Keeps what `GGML_SCHED_DEBUG` has stock print about the trial out of the engine's log.
fn quietly(call: impl FnOnce()) {
    extern "C" fn discard() {}
    // SAFETY: the types are those of ggml's declarations.
    let (get, set) = unsafe {
        (
            stock::function::<extern "C" fn(&mut Word, &mut Word)>(c"ggml_log_get"),
            stock::function::<extern "C" fn(Word, Word)>(c"ggml_log_set"),
        )
    };
    let (Some(_), Ok(get), Ok(set)) = (std::env::var_os("GGML_SCHED_DEBUG"), get, set) else { return call() };
    let (mut callback, mut user_data) = (number(0), number(0));
    get(&mut callback, &mut user_data);
    set(discard as Word, user_data);
    call();
    set(callback, user_data);
}
