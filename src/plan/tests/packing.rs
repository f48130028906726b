//! Layouts of random items, and the promise of a reservation.

use super::for_each_seed;
use super::fusions::overlaps;
use super::rig::Rig;
use super::rng::Rng;
use super::runs::{MAX_SCALE, assert_sound, random_setup};
use crate::plan::check::trace::{Case, overlap};
use crate::plan::devices::ArenaId;
use crate::plan::graph::TensorId;
use crate::plan::lifetimes::{Content, FOREVER, Item, ItemId, Lifetimes};
use crate::plan::pack::{Layout, Rules, STOCK_CHUNKS, in_birth_order, total};
use crate::plan::reserve::{Intent, Reservations};
use rustc_hash::FxHashSet;
use std::rc::Rc;

fn random_items(rng: &mut Rng, alignment: u64) -> Vec<Item> {
    let (mut items, mut now) = (Vec::<Item>::new(), 0);
    for _ in 0..rng.usize(..60) {
        // An item that takes over another is a node's result, and nothing else is born with one.
        let step = rng.u32(u32::from(items.last().is_some_and(|last| last.parents[0].is_some()))..3);
        now += step;
        let parent = items.iter().position(|item| step > 0 && item.death == now).filter(|_| rng.bool());
        let units = rng.u64(..=parent.map_or(24, |parent| items[parent].size / alignment));
        let death = if rng.u8(..12) == 0 { FOREVER } else { now + rng.u32(..10) };
        let content = if now == 0 { Content::Given } else { Content::Result };
        let (size, parents) = (units * alignment, [parent.map(ItemId::new), None]);
        items.push(Item { bytes: size, size, birth: now, death, parents, content, ..Item::default() });
    }
    items
}

fn assert_valid(items: &[Item], layout: &Layout, rules: Rules) {
    assert_eq!(layout.spots.len(), items.len());
    let limit = items.iter().map(|item| item.size).fold(rules.max_chunk, u64::max);
    let oversized = layout.extents.iter().filter(|&&extent| extent > limit).count();
    assert!(oversized <= usize::from(layout.extents.len() == STOCK_CHUNKS));
    let bytes = |index: usize| layout.spots[index].offset..layout.spots[index].offset + items[index].size;
    for (index, (item, spot)) in items.iter().zip(&layout.spots).enumerate() {
        assert_eq!(spot.offset % rules.alignment, 0, "item {index}");
        assert!(bytes(index).end <= layout.extents[usize::from(spot.chunk)], "item {index} is outside its chunk");
        for earlier in (0..index).filter(|&earlier| items[earlier].death >= item.birth) {
            let inherits = item.parents.contains(&Some(ItemId::new(earlier))) && layout.spots[earlier] == *spot;
            let shares = layout.spots[earlier].chunk == spot.chunk && overlap(&bytes(earlier), &bytes(index));
            assert!(inherits || !shares, "items {earlier} and {index} share bytes");
        }
    }
}

fn reserved(items: &[Item], rules: Rules, may_repack: bool) -> Layout {
    let lifetimes =
        Rc::new(Lifetimes { items: vec![items.to_vec()], fused: vec![Vec::new()], may_repack, ..Lifetimes::default() });
    let arrangement =
        Reservations::new([rules].into_iter(), false).arrange(&lifetimes, None, |_| Vec::new(), Intent::Reserve);
    arrangement.expect("no addresses were known").packings[0].layout.clone()
}

fn is_overwritten(items: &[Item], layout: &Layout, index: usize) -> bool {
    let bytes = |at: usize| layout.spots[at].offset..layout.spots[at].offset + items[at].size;
    let shares = |at: usize| layout.spots[at].chunk == layout.spots[index].chunk && overlap(&bytes(at), &bytes(index));
    (index + 1..items.len()).any(shares)
}

#[test]
fn layouts_are_valid_no_larger_than_stocks_and_spare_its_inputs() {
    let (mut improved, mut spared) = (0, 0);
    let enough = for_each_seed(1500, |rng| {
        let alignment = 1 << rng.u8(..6);
        let max_chunk = if rng.bool() { u64::MAX } else { rng.u64(1..80 * alignment) };
        let (rules, items) = (
            Rules { any_order: true, fuses: false, min_saving: Some(1), alignment, max_chunk },
            random_items(rng, alignment),
        );
        let (stock, searched) = (in_birth_order(&items, rules, STOCK_CHUNKS), reserved(&items, rules, true));
        assert_valid(&items, &stock, rules);
        assert_valid(&items, &searched, rules);
        assert!(searched.total() <= stock.total());
        let is_improved = searched.total() < stock.total();
        improved += usize::from(is_improved);
        for index in (0..items.len()).filter(|&index| items[index].content == Content::Given) {
            let is_spared = !is_overwritten(&items, &stock, index);
            assert!(!is_spared || !is_overwritten(&items, &searched, index), "item {index} is overwritten");
            spared += usize::from(is_spared && is_improved && items[index].size > 0 && items[index].death != FOREVER);
        }
        assert_eq!(reserved(&items, rules, false), stock.clone().largest_first());
        if stock.extents.len() < STOCK_CHUNKS {
            assert_eq!(reserved(&items, Rules { any_order: false, ..rules }, true), stock.largest_first());
        }
    });
    assert!(
        !enough || (improved >= 300 && spared >= 3),
        "{improved} layouts were improved, with {spared} inputs spared"
    );
}

/// Each two tensors that share bytes, and how far the one starts behind the other.
fn overlapping(case: &Case) -> FxHashSet<(TensorId, TensorId, u64)> {
    let roots = || case.graph.ids().filter(|&id| case.graph.needs_bytes(id));
    let pairs = roots().flat_map(|a| roots().filter(move |&b| a < b).map(move |b| (a, b)));
    let shift = |a: TensorId, b: TensorId| case.addresses[a].offset.wrapping_sub(case.addresses[b].offset);
    pairs.filter(|&pair| overlaps(case, pair)).map(|(a, b)| (a, b, shift(a, b))).collect()
}

#[test]
fn backends_that_are_kept_apart_overwrite_only_what_stock_does() {
    let (mut differed, mut caught) = (0, 0);
    let enough = for_each_seed(3000, |rng| {
        let (rig, seed, scale) = (Rig { optimizes: false, ..Rig::random(rng) }, rng.u64(..), rng.u64(1..=MAX_SCALE));
        let allocated = |shares, is_strict| {
            let (mut model, mut graphs) = random_setup(&mut Rng::with_seed(seed), &Rig { shares, ..rig.clone() }, 1);
            graphs[0].is_strict = is_strict;
            model.reserve(&graphs[0].build(MAX_SCALE));
            model.allocate(&graphs[0].build(scale));
            model.allocated.expect("a graph is allocated").0
        };
        let (stock, apart) = (allocated(true, false), allocated(false, false));
        assert!(overlapping(&apart).is_subset(&overlapping(&stock)));
        differed += usize::from(apart.addresses != stock.addresses);
        // The control: the layout is Ferry's own.
        caught += usize::from(!overlapping(&allocated(false, true)).is_subset(&overlapping(&stock)));
    });
    assert!(!enough || (differed > 200 && caught > 200), "{differed} layouts differed, and {caught} were caught");
}

#[test]
fn no_arena_holds_more_than_stock_would() {
    for_each_seed(1500, |rng| {
        let rig = Rig { streaming: None, ..Rig::random(rng) };
        let (mut model, graphs) = random_setup(rng, &rig, 4);
        for _ in 0..8 {
            let graph = graphs[rng.usize(..graphs.len())].build(rng.u64(1..=MAX_SCALE));
            if rng.bool() {
                model.reserve(&graph)
            } else {
                model.allocate(&graph)
            }
            for arena in (0..model.machine.devices.arenas.len()).map(ArenaId::new) {
                assert!(
                    total(&model.chunk_sizes(arena)) <= model.reservations.stock_buffers(arena).total(),
                    "{arena:?}"
                );
            }
        }
    });
}

#[test]
fn a_reserved_shape_never_grows_a_buffer() {
    for_each_seed(1500, |rng| {
        // A backend that reorders differently each time would not give graphs of one shape.
        let mut rig = Rig { optimizes: false, streaming: None, ..Rig::random(rng) };
        // Stock lets go of a reservation in several buffers when another graph needs other buffers.
        let others = if rng.bool() { 6 } else { 0 };
        rig.types.iter_mut().filter(|_| others > 0).for_each(|ty| ty.rules.max_chunk = u64::MAX);
        // How kernels fuse on stock comes before a promise.
        rig.types.iter_mut().for_each(|ty| ty.rules.fuses = false);
        let (mut model, mut graphs) = random_setup(rng, &rig, 1 + others);
        // After another graph, any other caller gets the layout that stock makes anew.
        graphs[0].is_strict |= others > 0;
        let (reserved, others) = graphs.split_first().expect("there are graphs");
        model.reserve(&reserved.build(MAX_SCALE));
        for scale in [1, MAX_SCALE, 2] {
            for other in &others[..rng.usize(..=others.len())] {
                model.allocate(&other.build(rng.u64(1..=MAX_SCALE)));
            }
            let buffers = model.buffers.len();
            model.allocate(&reserved.build(scale));
            assert_eq!(model.buffers.len(), buffers, "scale {scale} made a new buffer");
            model.submit(false, None);
        }
        assert_sound(&model.trace());
    });
}
