//! Many transfers in one call. Each buffer type gets its share as one batch, if it takes batches.

use super::by_driver::ByDriver;
use super::{before_blocking, between, integrated};
use crate::buffer::is_shared;
use crate::ggml::watch::calls;
use crate::ggml::{Buffer, Tensor, Transfer};

/// Groups `items` into batches, keeping their order within each buffer type. Each comes with its first buffer.
///
/// A backend takes each buffer in a batch for one of its own, and follows its context. A buffer in shared memory has
/// the backend's type but not its context, so a batch ends where the one kind gives way to the other.
fn batches<T>(items: impl Iterator<Item = T>, tensor: impl Fn(&T) -> Tensor) -> Vec<(Buffer, Vec<T>)> {
    let mut groups: Vec<(Buffer, Vec<T>)> = Vec::new();
    for item in items {
        let buffer = tensor(&item).required_storage();
        match groups.iter_mut().rfind(|(first, _)| first.buffer_type() == buffer.buffer_type()) {
            Some((_, group)) if is_shared(tensor(&group[0])) == is_shared(tensor(&item)) => group.push(item),
            _ => groups.push((buffer, vec![item])),
        }
    }
    groups
}

/// Completes transfers of one row each, all in one direction.
pub fn run(singles: impl Iterator<Item = Transfer>) {
    let groups = batches(singles, |single| single.tensor());
    for &single in groups.iter().flat_map(|(_, group)| group) {
        single.rows().check(single.tensor(), single.direction());
        before_blocking(single);
    }
    for (buffer, group) in groups {
        calls::batch(&group, || match ByDriver::to(group[0].tensor().storage(), None) {
            Some(routes) => routes.carry_batch(&group, |left| run_plainly(buffer, left)),
            None => run_plainly(buffer, integrated::stage_some(&group).as_deref().unwrap_or(&group)),
        });
    }
}

/// As one batch, as one 2D transfer, or one by one.
fn run_plainly(buffer: Buffer, singles: &[Transfer]) {
    if !singles.is_empty() && !buffer.try_batch(singles) {
        let whole = Transfer::joined(singles).next().filter(|(_, part)| part.len() == singles.len());
        let transfers = whole.as_ref().map_or(singles, |(whole, _)| std::slice::from_ref(whole));
        transfers.iter().for_each(|transfer| transfer.run());
    }
}

/// Copies the first tensor of each pair onto the second.
pub fn copy(pairs: impl Iterator<Item = (Tensor, Tensor)>) {
    for (buffer, group) in batches(pairs.inspect(|&(from, to)| between::check_layouts(from, to)), |&(_, to)| to) {
        let may_batch = buffer.vtable().cpy_tensor_n.is_some() && !group.iter().any(|&(from, _)| is_shared(from));
        for &(from, to) in group.iter().filter(|_| may_batch) {
            between::before_blocking(from, to);
        }
        if !(may_batch && buffer.try_copy_n(&group)) {
            group.into_iter().for_each(|(from, to)| between::run(from, to));
        }
    }
}
