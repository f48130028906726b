//! Checks that each slot of each vtable is where Ferry takes it to be, by calling the function of stock's that reads it.
//!
//! The function gets a dummy whose every slot notes its own position. That tells apart vtables of one length.

use super::dummy::{Dummy, number};
use super::sizes::expect;
use crate::ggml::layout::{Layout, MOST_SLOTS, Slots};
use crate::ggml::raw::{DeviceProps, DeviceVtable, RegistryVtable, Vtable, Word};
use crate::ggml::stock;
use std::cell::Cell;
use std::ffi::CString;

thread_local! {
    static FIRST_CALLED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Its result passes for true, for a size and for a pointer that is not NULL.
extern "C" fn note<const POSITION: usize>() -> usize {
    FIRST_CALLED.set(FIRST_CALLED.get().or(Some(POSITION)));
    1
}

fn noting_slots(count: usize) -> impl Iterator<Item = Word> {
    macro_rules! notes {
        ($($position:literal)*) => { [$(note::<$position> as Word),*] };
    }
    let slots: [Word; MOST_SLOTS] = notes!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    slots.into_iter().take(count)
}

/// A slot, the function that reads it less its `ggml_backend_`, and that function's arguments. The slots that no
/// function calls plainly, or only to free its argument, lie where the others leave room.
type Reader<'a> = (&'static str, &'static str, &'a [Word]);

fn check_vtable<V: Vtable>(slots: Slots<V>, readers: &[Reader]) -> Result<(), String> {
    type Function = extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word);
    debug_assert!(readers.iter().all(|reader| V::SLOTS.contains(&reader.0)));
    for &(slot, reader, arguments) in readers {
        let name = CString::new(format!("ggml_backend_{reader}")).expect("the names hold no NUL");
        // SAFETY: the function takes only words, and the caller's side of the C convention removes those that it does
        // not take. It gets arguments that pass its assertions, and follows no result of a slot.
        let Ok(reader) = (unsafe { stock::function::<Function>(&name) }) else { continue };
        let Some((_, position)) = slots.present().find(|&(present, _)| present == slot) else { continue };
        let [a, b, c, d, e, f, g, h] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(number(0)));
        FIRST_CALLED.set(None);
        reader(a, b, c, d, e, f, g, h);
        expect(FIRST_CALLED.get() == Some(position), V::TITLE)?;
    }
    Ok(())
}

pub fn check(layout: &Layout) -> Result<(), String> {
    let device = Dummy::of(noting_slots(DeviceVtable::SLOTS.len()));
    let buft = Dummy::of(noting_slots(layout.buffer_type.count));
    let buffer = Dummy::buffer(noting_slots(layout.buffer.count), &buft, 0);
    let backend =
        Dummy::of([number(0)].into_iter().chain(noting_slots(layout.backend.count)).chain([device.address()]));
    let registry = Dummy::of([number(0)].into_iter().chain(noting_slots(MOST_SLOTS)));
    let [tensor, other] = [(); 2].map(|()| Dummy::tensor(layout, &buffer));
    let [event, tensors, others, ones] =
        [device.address(), tensor.address(), other.address(), number(1)].map(|first| Dummy::of([first]));
    let zeros = Dummy::zeroed(1024);

    let [device, buft, buffer, backend, registry, tensor, other, event, tensors, others, ones, zeros] =
        [&device, &buft, &buffer, &backend, &registry, &tensor, &other, &event, &tensors, &others, &ones, &zeros]
            .map(Dummy::address);
    let [zero, one, two] = [0, 1, 2].map(number);

    check_vtable(
        layout.buffer_type,
        &[
            ("get_name", "buft_name", &[buft]),
            ("alloc_buffer", "buft_alloc_buffer", &[buft, one]),
            ("alloc_buffer_n", "buft_alloc_buffer_n", &[buft, tensors, one]),
            ("get_alignment", "buft_get_alignment", &[buft]),
            ("get_max_size", "buft_get_max_size", &[buft]),
            ("get_alloc_size", "buft_get_alloc_size", &[buft, tensor]),
            ("get_alloc_size_n", "buft_get_alloc_size_n", &[buft, tensors, one]),
            ("is_host", "buft_is_host", &[buft]),
        ],
    )?;
    check_vtable(
        layout.buffer,
        &[
            ("get_base", "buffer_get_base", &[buffer]),
            ("init_tensor", "buffer_init_tensor", &[buffer, tensor]),
            ("memset_tensor", "tensor_memset", &[tensor, zero, zero, one]),
            ("set_tensor", "tensor_set", &[tensor, zeros, zero, one]),
            ("get_tensor", "tensor_get", &[tensor, zeros, zero, one]),
            ("set_tensor_2d", "tensor_set_2d", &[tensor, zeros, zero, one, two]),
            ("get_tensor_2d", "tensor_get_2d", &[tensor, zeros, zero, one, two]),
            ("cpy_tensor", "buffer_copy_tensor", &[tensor, other]),
            ("clear", "buffer_clear", &[buffer]),
            ("reset", "buffer_reset", &[buffer]),
            ("set_tensor_n", "tensor_set_n", &[tensors, zeros, zeros, ones, zeros, one]),
            ("get_tensor_n", "tensor_get_n", &[tensors, zeros, zeros, ones, zeros, one]),
            ("cpy_tensor_n", "tensor_copy_n", &[tensors, others, one]),
        ],
    )?;
    check_vtable(
        layout.backend,
        &[
            ("get_name", "name", &[backend]),
            ("free", "free", &[backend]),
            ("set_tensor_async", "tensor_set_async", &[backend, tensor, zeros, zero, one]),
            ("get_tensor_async", "tensor_get_async", &[backend, tensor, zeros, zero, one]),
            ("set_tensor_2d_async", "tensor_set_2d_async", &[backend, tensor, zeros, zero, one, two]),
            ("get_tensor_2d_async", "tensor_get_2d_async", &[backend, tensor, zeros, zero, one, two]),
            ("cpy_tensor_async", "tensor_copy_async", &[backend, backend, tensor, other]),
            ("synchronize", "synchronize", &[backend]),
            ("graph_plan_create", "graph_plan_create", &[backend, zeros]),
            ("graph_plan_free", "graph_plan_free", &[backend, zeros]),
            ("graph_plan_compute", "graph_plan_compute", &[backend, zeros]),
            ("graph_compute", "graph_compute_async", &[backend, zeros]),
            ("event_record", "event_record", &[event, backend]),
            ("event_wait", "event_wait", &[backend, event]),
        ],
    )?;
    check_vtable(
        Slots::<DeviceVtable>::with(&[]),
        &[
            ("get_name", "dev_name", &[device]),
            ("get_description", "dev_description", &[device]),
            ("get_memory", "dev_memory", &[device, zeros, zeros]),
            ("get_type", "dev_type", &[device]),
            ("get_props", "dev_get_props", &[device, zeros]),
            ("init_backend", "dev_init", &[device]),
            ("get_buffer_type", "dev_buffer_type", &[device]),
            ("get_host_buffer_type", "dev_host_buffer_type", &[device]),
            ("buffer_from_host_ptr", "dev_buffer_from_host_ptr", &[device, zeros, one, one]),
            ("supports_op", "dev_supports_op", &[device, tensor]),
            ("supports_buft", "dev_supports_buft", &[device, buft]),
            ("offload_op", "dev_offload_op", &[device, tensor]),
            ("event_new", "event_new", &[device]),
            ("event_free", "event_free", &[event]),
            ("event_synchronize", "event_synchronize", &[event]),
        ],
    )?;
    check_vtable(
        Slots::<RegistryVtable>::with(&[]),
        &[
            ("get_name", "reg_name", &[registry]),
            ("get_device_count", "reg_dev_count", &[registry]),
            ("get_device", "reg_dev_get", &[registry]),
            ("get_proc_address", "reg_get_proc_address", &[registry, zeros]),
        ],
    )?;
    check_properties(device)
}

/// Stock clears a device's properties before it asks for them, which shows how long they are.
fn check_properties(device: Word) -> Result<(), String> {
    // SAFETY: the type is that of ggml's declaration.
    let get = unsafe { stock::function::<extern "C" fn(Word, *mut u64)>(c"ggml_backend_dev_get_props") }?;
    let mut words = [u64::MAX; 128];
    get(device, words.as_mut_ptr());
    let cleared = words.iter().take_while(|&&word| word == 0).count();
    expect(cleared * size_of::<u64>() == size_of::<DeviceProps>(), "list of a device's properties")
}
