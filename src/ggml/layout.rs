//! What differs between versions of ggml, as run-time data. What all of them share is in [`super::raw`].
//!
//! A version string does not identify a layout, since ggml changes layouts without raising it. Each field here is the
//! answer to a question of its own, which [`super::recognise`] asks.

#[cfg(test)]
mod generated;

use super::raw::{BackendVtable, BufferTypeVtable, BufferVtable, RawTensor, Vtable, Word};
use std::ffi::c_int;
use std::marker::PhantomData;

/// The length of the longest vtable.
pub const MOST_SLOTS: usize = 16;

/// Slots that came to a vtable together, and that an engine has all or none of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Transfers of several rows.
    Rows,
    /// Calls on a list of tensors.
    Lists,
}

impl Group {
    fn of(slot: &str) -> Option<Self> {
        if slot.contains("_2d") { Some(Self::Rows) } else { slot.ends_with("_n").then_some(Self::Lists) }
    }
}

/// Where an engine keeps each slot of `V`: those that it has lie in `V`'s order.
#[derive(Clone, Copy)]
pub struct Slots<V> {
    positions: [Option<u8>; MOST_SLOTS],
    pub count: usize,
    vtable: PhantomData<V>,
}

impl<V: Vtable> Slots<V> {
    pub fn with(groups: &[Group]) -> Self {
        let mut slots = Self { positions: [None; MOST_SLOTS], count: 0, vtable: PhantomData };
        for (index, slot) in V::SLOTS.iter().enumerate() {
            if Group::of(slot).is_none_or(|group| groups.contains(&group)) {
                slots.positions[index] = Some(slots.count as u8);
                slots.count += 1;
            }
        }
        slots
    }

    /// The slots of a vtable of that length.
    pub fn counting(count: usize) -> Result<Self, String> {
        let choices: [&[Group]; 4] = [&[], &[Group::Rows], &[Group::Lists], &[Group::Rows, Group::Lists]];
        let fitting = choices.into_iter().map(Self::with).find(|slots| slots.count == count);
        fitting.ok_or_else(|| format!("its {} has {count} slots", V::TITLE))
    }

    /// The name and the position of each slot that the engine has.
    pub fn present(&self) -> impl Iterator<Item = (&'static str, usize)> + use<V> {
        V::SLOTS.iter().zip(self.positions).filter_map(|(&slot, position)| Some((slot, position?.into())))
    }

    pub fn has(&self, group: Group) -> bool {
        self.present().any(|(slot, _)| Group::of(slot) == Some(group))
    }

    /// The vtable at `first`, with NULL for the slots that the engine lacks.
    ///
    /// # Safety
    /// `first` must point at such a vtable of the engine's.
    #[inline(always)]
    pub unsafe fn read(&self, first: *const Word) -> V {
        // SAFETY: the vtable has a word at each position, which is NULL or a function of its slot's type. `V` is such
        // words, and no more than there are here.
        unsafe {
            std::mem::transmute_copy(&self.positions.map(|at| at.map_or(std::ptr::null(), |at| *first.add(at.into()))))
        }
    }

    /// `vtable` as the engine lays it out, in the first [`Self::count`] words.
    pub fn arrange(&self, vtable: &V) -> [Word; MOST_SLOTS] {
        // SAFETY: `V` is one word for each slot.
        let slots = unsafe { std::slice::from_raw_parts(std::ptr::from_ref(vtable).cast::<Word>(), V::SLOTS.len()) };
        let mut words = [std::ptr::null(); MOST_SLOTS];
        for (&slot, position) in slots.iter().zip(self.positions) {
            position.into_iter().for_each(|position| words[usize::from(position)] = slot);
        }
        words
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub buffer_type: Slots<BufferTypeVtable>,
    pub buffer: Slots<BufferVtable>,
    pub backend: Slots<BackendVtable>,
    pub tensor: TensorLayout,
    /// `GGML_BACKEND_API_VERSION`.
    pub api_version: c_int,
    /// A graph ends in its uid.
    pub has_graph_uid: bool,
    /// The flag without which a backend skips a node, or 0 if it computes every node.
    pub compute_flag: i32,
    /// It is the scheduler, not a copy callback of the engine's, that uploads only the experts that a batch selects.
    pub scheduler_selects_experts: bool,
}

/// What follows a tensor's name.
const EXTRA_AND_PADDING: usize = 16;

/// The size of a tensor and of its name, which a build may change through `GGML_MAX_NAME`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorLayout {
    pub size: usize,
    /// Bytes from the start of the name to the `extra` pointer.
    pub name_bytes: usize,
}

impl TensorLayout {
    /// From `ggml_tensor_overhead()`: a context's object header, then the tensor.
    pub fn from_overhead(overhead: usize) -> Option<Self> {
        const OBJECT_HEADER: usize = 32;
        let size = overhead.checked_sub(OBJECT_HEADER)?;
        let name_bytes = size.checked_sub(size_of::<RawTensor>() + EXTRA_AND_PADDING).filter(|&bytes| bytes > 0)?;
        Some(Self { size, name_bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_follows_the_length_of_its_name() {
        assert_eq!(TensorLayout::from_overhead(368), Some(TensorLayout { size: 336, name_bytes: 64 }));
        assert_eq!(TensorLayout::from_overhead(432), Some(TensorLayout { size: 400, name_bytes: 128 }));
        assert_eq!(TensorLayout::from_overhead(200), None);
    }

    #[test]
    fn slots_close_up_where_a_group_is_missing() {
        let clear = |count| Slots::<BufferVtable>::counting(count).unwrap().present().find(|slot| slot.0 == "clear");
        assert_eq!([9, 11, 12, 14].map(|count| clear(count).unwrap().1), [7, 9, 7, 9]);
        assert_eq!(Slots::<BufferVtable>::counting(15).err().unwrap(), "its buffer interface has 15 slots");
    }

    #[test]
    fn a_vtable_loses_only_the_slots_that_the_engine_lacks() {
        let words: [Word; 16] = std::array::from_fn(|at| std::ptr::without_provenance(at + 1));
        let (all, old) = (Slots::<BackendVtable>::with(&[Group::Rows]), Slots::with(&[]));
        // SAFETY: each array has a word for every slot, and none of them is called.
        let kept = unsafe { old.read(old.arrange(&all.read(words.as_ptr())).as_ptr()) };
        assert_eq!(all.arrange(&kept).map(Word::addr), [1, 2, 3, 4, 0, 0, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]);
    }
}
