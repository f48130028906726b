//! The meaning of a graph: its nodes run in their own order, and every root has memory to itself.

use super::kernel::Kernel;
use super::trace::Case;
use crate::plan::graph::TensorId;
use std::ops::Range;

/// What a byte holds. Each byte that is ever written gets a symbol of its own, which copies carry along.
pub type Symbol = u64;

/// Held by bytes that nothing meaningful was written to.
pub const JUNK: Symbol = 0;

#[derive(Default)]
pub struct Symbols(Symbol);

impl Symbols {
    pub fn fresh(&mut self, bytes: usize) -> Vec<Symbol> {
        self.0 += bytes as Symbol;
        (self.0 + 1 - bytes as Symbol..=self.0).collect()
    }
}

pub struct Reference {
    /// By edge: what the node reads of that source.
    pub reads: Vec<Vec<Symbol>>,
    /// By edge: what it writes to that source, if it does.
    pub source_writes: Vec<Option<Vec<Symbol>>>,
    /// By tensor: what it writes of its result.
    pub results: Vec<Vec<Symbol>>,
    /// By root.
    memory: Vec<Vec<Symbol>>,
}

fn bytes_in_root(case: &Case, id: TensorId) -> Range<usize> {
    let start = case.graph.tensors[id].offset as usize;
    start..start + case.shape(id).bytes as usize
}

impl Reference {
    /// `memory` has the bytes of each root as the caller left them.
    pub fn run(case: &Case, mut memory: Vec<Vec<Symbol>>, symbols: &mut Symbols) -> Self {
        let sources = &case.graph.sources;
        let (mut reads, mut source_writes) = (vec![Vec::new(); sources.len()], vec![None; sources.len()]);
        let mut results = vec![Vec::new(); case.graph.tensors.len()];
        for node in case.nodes().filter(|&node| case.is_computed(node)) {
            let kernel = Kernel::of(case.shape(node));
            // A cast names itself as a source, and only writes it.
            for edge in case.edges(node).filter(|&edge| sources[edge].tensor != node) {
                let source = sources[edge].tensor;
                let bytes = kernel.reads(sources[edge].slot).of(bytes_in_root(case, source));
                reads[edge] = memory[case.owner(source)][bytes].to_vec();
                assert!(!reads[edge].contains(&JUNK), "the graph itself is wrong: {node:?} reads unwritten bytes");
            }
            let mut write = |id, bytes: Range<usize>| {
                let value = symbols.fresh(bytes.len());
                memory[case.owner(id)][bytes].copy_from_slice(&value);
                value
            };
            results[node] = write(node, kernel.writes.of(bytes_in_root(case, node)));
            for edge in case.edges(node) {
                if case.shape(node).op.written_sources & (1 << sources[edge].slot) != 0 {
                    source_writes[edge] = Some(write(sources[edge].tensor, bytes_in_root(case, sources[edge].tensor)));
                }
            }
        }
        Self { reads, source_writes, results, memory }
    }

    /// What the tensor holds when the graph is over.
    pub fn finally(&self, case: &Case, id: TensorId) -> &[Symbol] {
        &self.memory[case.owner(id)][bytes_in_root(case, id)]
    }
}
