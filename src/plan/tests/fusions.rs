//! What a fused kernel finds overlapping, in a tight layout and in a window.

use super::builder::Builder;
use super::for_each_seed;
use super::rig::{Member, Rig};
use super::rng::Rng;
use super::runs::{MAX_SCALE, random_setup};
use crate::plan::check::trace::{Case, overlap};
use crate::plan::graph::{Fusion, OpTraits, TensorId};
use crate::plan::memory::Base;
use std::rc::Rc;

/// Each source of two or three consecutive kernels that pass on their results, with the last result.
pub fn fused_pairs(case: &Case) -> Vec<(TensorId, TensorId)> {
    let readers = |root| {
        let reads = move |&node: &TensorId| case.graph.sources_of(node).any(|source| case.owner(source) == root);
        case.nodes().filter(|&node| case.is_computed(node)).filter(reads).collect::<Vec<_>>()
    };
    let passes_on = |two: &[TensorId]| readers(case.owner(two[0])) == [two[1]] && !case.shape(two[0]).output;
    let mut pairs = Vec::new();
    for split in &case.routing.splits {
        let order = case.schedule.order[split.nodes.clone()].iter().copied();
        let kernels: Vec<_> = order.filter(|&node| case.is_computed(node)).collect();
        for chain in [2, 3].into_iter().flat_map(|length| kernels.windows(length)) {
            let sources = case.routing.operands[case.edges(chain[0])].iter();
            let is_fused = chain.windows(2).all(passes_on);
            pairs.extend(sources.filter(|_| is_fused).map(|&source| (source, chain[chain.len() - 1])));
        }
    }
    pairs.retain(|&(source, result)| case.owner(source) != case.owner(result));
    pairs
}

pub fn overlaps(case: &Case, (source, result): (TensorId, TensorId)) -> bool {
    let bytes = |id: TensorId| case.addresses[id].offset..case.addresses[id].offset + case.shape(id).bytes;
    case.addresses[source].base == case.addresses[result].base && overlap(&bytes(source), &bytes(result))
}

/// The graph as a card reserves it: in stock's layout unless it is `tight`.
fn reserved(seed: u64, tight: bool, fuses: bool, graph: Option<&Builder>) -> Rc<Case> {
    let mut rig = Rig::with(&[Member::discrete(0)]);
    for (ty, &is_host) in rig.types.iter_mut().zip(&rig.is_host) {
        (ty.rules.min_saving, ty.rules.fuses) = ((tight && !is_host).then_some(1), fuses);
    }
    let (mut model, graphs) = random_setup(&mut Rng::with_seed(seed), &rig, 1);
    let mut built = graph.unwrap_or(&graphs[0]).build(MAX_SCALE);
    built.graph.wishes.is_strict = true;
    model.reserve(&built);
    model.allocate(&built);
    model.allocated.expect("a graph is allocated").0
}

#[test]
fn a_tight_layout_gives_a_fused_kernel_no_overlap_that_stocks_does_not() {
    let (mut tighter, mut caught) = (0, 0);
    let enough = for_each_seed(4000, |rng| {
        let seed = rng.u64(..);
        let stock = reserved(seed, false, true, None);
        let is_new =
            |case: &Case| fused_pairs(case).into_iter().any(|pair| overlaps(case, pair) && !overlaps(&stock, pair));
        let tight = reserved(seed, true, true, None);
        assert!(!is_new(&tight));
        tighter += usize::from(tight.addresses != stock.addresses);
        // The control: the layout minds only lifetimes.
        caught += usize::from(is_new(&reserved(seed, true, false, None)));
    });
    assert!(!enough || (tighter > 100 && caught > 10), "{tighter} were tighter, and {caught} caught");
}

/// gpt-oss's router: in stock's layout its weights lie on its logits, so CUDA does not fuse it.
#[test]
fn a_router_overlaps_where_it_does_on_stock() {
    let mut builder = Builder::default();
    let input = builder.leaf(1, None);
    let mut node =
        |fusion, bytes, sources: &[_]| builder.node(OpTraits { fusion, ..OpTraits::default() }, bytes, sources);
    let logits = node(Fusion::Heavy, 4, &[input]);
    let ids = node(Fusion::Sort, 4, &[logits]);
    let chosen = node(Fusion::Any, 2, &[logits, ids]);
    let weights = node(Fusion::Any, 2, &[chosen]);
    // Birth order packs these badly.
    let small = node(Fusion::Heavy, 16, &[weights, ids]);
    let middle = node(Fusion::Heavy, 16, &[small]);
    node(Fusion::Heavy, 40, &[middle]);

    let pair = (TensorId::new(logits), TensorId::new(weights));
    let [stock, ours, careless] =
        [(false, true), (true, true), (true, false)].map(|(tight, fuses)| reserved(0, tight, fuses, Some(&builder)));
    assert!(matches!(stock.addresses[pair.0].base, Base::Chunk(..)) && overlaps(&stock, pair));
    assert_eq!(ours.addresses, stock.addresses);
    assert_ne!(careless.addresses, stock.addresses);
}
