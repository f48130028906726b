//! The tensors that a graph's kernels touch.
#![forbid(unsafe_code)]

use crate::ggml::{Graph, Tensor};

pub fn kernels(graph: Graph) -> impl Iterator<Item = Tensor> {
    graph.nodes().filter(|node| node.op().runs() && node.is_computed() && node.nbytes() > 0)
}

/// Each kernel with each of its sources that has bytes, and with itself.
pub fn of(graph: Graph) -> impl Iterator<Item = (Tensor, Tensor)> {
    let named = |node: Tensor| node.sources().into_iter().flatten().chain([node]).map(move |operand| (node, operand));
    kernels(graph).flat_map(named).filter(|(_, operand)| operand.nbytes() > 0)
}

/// Where a tensor is, for a message.
pub fn whereabouts(tensor: Tensor) -> String {
    let buffer = tensor.storage().map_or("no buffer".to_owned(), |buffer| format!("a {buffer} buffer"));
    format!("{} bytes at {:p}, in {buffer}", tensor.nbytes(), tensor.data())
}
