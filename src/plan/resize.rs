//! Keeps a routing for a graph that differs only in its sizes, as an engine's next batch does.
//!
//! Sizes reach a routing in two ways: through what the backends answer about each node, and through a twin's operands.

use super::devices::BackendId;
use super::graph::{Graph, Shape, Tensor, TensorId};
use super::place::Oracle;
use super::routing::Routing;
use std::cell::RefCell;

struct Answer {
    backend: BackendId,
    tensor: TensorId,
    is_about_wanting: bool,
    yes: bool,
}

/// An oracle that notes what it answers.
pub struct Recorder<'a, O>(&'a O, RefCell<Vec<Answer>>);

impl<'a, O: Oracle> Recorder<'a, O> {
    pub fn new(oracle: &'a O) -> Self {
        Self(oracle, RefCell::default())
    }

    fn note(&self, backend: BackendId, tensor: TensorId, is_about_wanting: bool, yes: bool) -> bool {
        self.1.borrow_mut().push(Answer { backend, tensor, is_about_wanting, yes });
        yes
    }

    pub fn finish(self) -> Answers {
        Answers(self.1.into_inner())
    }
}

impl<O: Oracle> Oracle for Recorder<'_, O> {
    fn supports(&self, backend: BackendId, tensor: TensorId) -> bool {
        self.note(backend, tensor, false, self.0.supports(backend, tensor))
    }

    fn wants(&self, backend: BackendId, tensor: TensorId) -> bool {
        self.note(backend, tensor, true, self.0.wants(backend, tensor))
    }
}

/// All that the backends said while a graph was routed.
pub struct Answers(Vec<Answer>);

impl Answers {
    /// Whether `graph` would get the `routing` that these gave to `earlier`. `oracle` answers for `graph`.
    pub fn hold_for(&self, graph: &Graph, (earlier, routing): (&Graph, &Routing), oracle: &impl Oracle) -> bool {
        let is_repeated = |&Answer { backend, tensor, is_about_wanting, yes }: &Answer| {
            yes == if is_about_wanting { oracle.wants(backend, tensor) } else { oracle.supports(backend, tensor) }
        };
        routing.traffic.iter().all(|traffic| traffic.twins.is_empty())
            && is_resized(graph, earlier)
            && self.0.iter().all(is_repeated)
    }
}

fn is_resized(graph: &Graph, earlier: &Graph) -> bool {
    let traits = |&Shape { signature: _, bytes: _, op, quantized, input, output, computed }: &Shape| {
        (op, [quantized, input, output, computed])
    };
    let is_alike = |(Tensor { shape, sources, root, offset: _, storage }, was): (&Tensor, &Tensor)| {
        (sources, root, storage) == (&was.sources, &was.root, &was.storage)
            && traits(&graph.shapes[*shape]) == traits(&earlier.shapes[was.shape])
    };
    let Graph { n_leafs, n_nodes, shapes: _, tensors, sources, wishes } = graph;
    (*n_leafs, *n_nodes, tensors.len()) == (earlier.n_leafs, earlier.n_nodes, earlier.tensors.len())
        && (sources, wishes) == (&earlier.sources, &earlier.wishes)
        && tensors.iter().zip(&earlier.tensors).all(is_alike)
}
