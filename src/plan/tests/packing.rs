//! Layouts of random items, and the promise of a reservation.

use super::for_each_seed;
use super::rig::Rig;
use super::rng::Rng;
use super::runs::{MAX_SCALE, assert_sound, random_setup};
use crate::plan::check::trace::overlap;
use crate::plan::lifetimes::{FOREVER, Item, ItemId};
use crate::plan::pack::{Layout, MAX_CHUNKS, Rules, in_birth_order};
use crate::plan::reserve::{Intent, Reservation};

fn random_items(rng: &mut Rng, alignment: u64) -> Vec<Item> {
    let (mut items, mut now) = (Vec::<Item>::new(), 0);
    for _ in 0..rng.usize(..60) {
        // An item that takes over another is a node's result, and nothing else is born with one.
        let step = rng.u32(u32::from(items.last().is_some_and(|last| last.parents[0].is_some()))..3);
        now += step;
        let parent = items.iter().position(|item| step > 0 && item.death == now).filter(|_| rng.bool());
        let units = rng.u64(..=parent.map_or(24, |parent| items[parent].size / alignment));
        let death = if rng.u8(..12) == 0 { FOREVER } else { now + rng.u32(..10) };
        items.push(Item { size: units * alignment, birth: now, death, parents: [parent.map(ItemId::new), None] });
    }
    items
}

fn assert_valid(items: &[Item], layout: &Layout, rules: Rules) {
    assert_eq!(layout.spots.len(), items.len());
    assert!(layout.extents.len() <= MAX_CHUNKS);
    let largest = items.iter().map(|item| item.size).max().unwrap_or(0);
    assert!(layout.extents.iter().take(MAX_CHUNKS - 1).all(|&extent| extent <= rules.max_chunk.max(largest)));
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

#[test]
fn layouts_are_valid_and_never_larger_than_birth_order() {
    let mut improved = 0;
    let enough = for_each_seed(1500, |rng| {
        let alignment = 1 << rng.u8(..6);
        let rules = Rules {
            any_order: true,
            alignment,
            max_chunk: if rng.bool() { u64::MAX } else { rng.u64(1..80 * alignment) },
        };
        let items = random_items(rng, alignment);
        let plain = in_birth_order(&items, rules);
        let searched = Reservation::new(rules).arrange(&items, &[], Intent::Reserve);
        assert_valid(&items, &plain, rules);
        assert_valid(&items, &searched.layout, rules);
        assert!(searched.layout.total() <= plain.total());
        let unsearched = Reservation::new(Rules { any_order: false, ..rules }).arrange(&items, &[], Intent::Reserve);
        assert_eq!(unsearched.layout, plain);
        improved += usize::from(searched.layout.total() < plain.total());
    });
    assert!(!enough || improved >= 300, "the search improved only {improved} layouts");
}

#[test]
fn a_reserved_shape_never_grows_a_buffer() {
    for_each_seed(1500, |rng| {
        // A backend that reorders differently each time would not give graphs of one shape. Nor would a limit on
        // streamed weights: these graphs scale their weights, which an engine's do not.
        let rig = Rig { optimizes: false, streaming: None, ..Rig::random(rng) };
        let (mut model, graphs) = random_setup(rng, &rig, 7);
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
