//! A backend instance, which is one in-order queue on a device, and the events that order queues.

use super::device::SimDevice;
use super::kept::Kept;
use super::queues::{Mark, QueueId};
use super::replay::Replays;
use super::work::{End, Transfer, Work};
use super::{asserts, engine, simulator};
use crate::config::sim::Call;
use crate::ggml::raw::{BackendVtable, RawEvent, STATUS_FAILED, STATUS_SUCCESS, Status};
use crate::ggml::{Backend, Buffer, Device, Event, Graph, Rows, Tensor, watch};
use crate::{ensure, error, fatal};
use parking_lot::Mutex;
use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

static GUID: [u8; 16] = *b"ggml-ferry sim 1";

struct Stream {
    device: &'static SimDevice,
    queue: QueueId,
    /// Runs this queue's kernels.
    cpu: Backend,
    threads: Mutex<Option<c_int>>,
    replays: Mutex<Replays>,
    kept: Mutex<Kept>,
    /// The bytes that it took for itself at its first graph.
    scratch: OnceLock<usize>,
}

impl Stream {
    /// The state behind `backend`, for the length of a call on it.
    fn of<'a>(backend: Backend) -> &'a Self {
        ensure!(is_simulated(backend), "backend {backend} is not a simulated one");
        // SAFETY: `open` made this backend, and its context lives as long as it does.
        unsafe { &*backend.context().cast() }
    }

    fn end(&self) -> Mark {
        simulator().queues.end(self.queue)
    }

    /// Like a pool or a BLAS workspace, scratch memory is taken in the middle of a graph, with no way to fail.
    fn take_scratch(&self) {
        let (device, size) = (self.device, simulator().settings.scratch);
        if self.scratch.set(size).is_ok() {
            device.take(size).unwrap_or_else(|why| {
                fatal!("{device} is out of memory while it computes: FERRY_SIM_SCRATCH is {size} bytes, and {why}")
            });
        }
    }

    /// The device's end of a transfer of `rows`.
    fn rows_of(&self, tensor: Tensor, rows: Rows) -> End {
        asserts::queued_transfer(self.device, tensor);
        let start = self.device.required_bytes(tensor, rows.offset, rows.extent(rows.tensor_stride));
        End { start, stride: rows.tensor_stride }
    }

    /// # Safety
    /// As for [`Transfer::new`].
    unsafe fn transfer(&self, from: End, to: End, size: usize, rows: usize) {
        // SAFETY: both ends stay valid until the queue has run the copy.
        simulator().queues.submit(self.queue, Work::Copy(unsafe { Transfer::new(from, to, size, rows) }));
    }
}

fn is_simulated(backend: Backend) -> bool {
    std::ptr::eq(backend.guid(), &GUID)
}

/// The queue of `backend`, if that is a simulated one.
pub fn queue_of(backend: Backend) -> Option<QueueId> {
    is_simulated(backend).then(|| Stream::of(backend).queue)
}

pub extern "C-unwind" fn open(device: Device, _params: *const c_char) -> Option<Backend> {
    let simulator = simulator();
    let cpu = engine::cpu().open(None)?;
    let stream = Stream {
        device: SimDevice::of(device),
        queue: simulator.queues.open(),
        cpu,
        threads: Mutex::default(),
        replays: Mutex::default(),
        kept: Mutex::default(),
        scratch: OnceLock::new(),
    };
    let iface = BackendVtable {
        get_name: Some(name),
        free: Some(free),
        set_tensor_async: Some(set),
        get_tensor_async: Some(get),
        set_tensor_2d_async: Some(set_rows),
        get_tensor_2d_async: Some(get_rows),
        cpy_tensor_async: Some(copy),
        synchronize: Some(synchronize),
        graph_compute: Some(compute),
        event_record: simulator.settings.events.then_some(record_event),
        event_wait: simulator.settings.events.then_some(wait_for_event),
        ..Default::default()
    };
    let context = Box::into_raw(Box::new(stream)).cast();
    Some(Backend::new(&GUID, &iface, device, context))
}

unsafe extern "C-unwind" fn free(backend: Backend) {
    let stream = Stream::of(backend);
    simulator().queues.close(stream.queue);
    stream.device.give_back(stream.scratch.get().copied().unwrap_or(0));
    // SAFETY: `open` made both, the caller is done with them, and no queued work is left to use `cpu`.
    unsafe {
        watch::hidden(|| Box::from_raw(backend.context().cast::<Stream>()).cpu.free());
        backend.delete();
    }
}

extern "C-unwind" fn name(backend: Backend) -> *const c_char {
    Stream::of(backend).device.name.as_ptr()
}

/// Sets the threads of the graphs that are submitted from now on.
pub extern "C-unwind" fn set_threads(backend: Backend, threads: c_int) {
    *Stream::of(backend).threads.lock() = Some(threads);
}

extern "C-unwind" fn synchronize(backend: Backend) {
    let stream = Stream::of(backend);
    simulator().queues.reach(stream.end());
    stream.kept.lock().forget();
}

extern "C-unwind" fn compute(backend: Backend, graph: Graph) -> Status {
    let stream = Stream::of(backend);
    if simulator().fails(Call::Compute) {
        error!("{} cannot compute a graph: a failure was injected", stream.device);
        return STATUS_FAILED;
    }
    stream.take_scratch();
    if simulator().settings.habits.vulkan {
        stream.kept.lock().submit(graph, stream.device);
    }
    if let Some(Err(fault)) = simulator().with_initialized(|initialized| initialized.check(graph, stream.device)) {
        fatal!("{fault}");
    }
    let captured = stream.replays.lock().capture(graph, stream.device);
    if let Some(graph) = captured {
        let threads = *stream.threads.lock();
        simulator().queues.submit(stream.queue, Work::Compute { graph, cpu: stream.cpu, threads });
    }
    STATUS_SUCCESS
}

unsafe extern "C-unwind" fn set(backend: Backend, tensor: Tensor, data: *mut u8, offset: usize, size: usize) {
    // SAFETY: the same promise, for one row.
    unsafe { set_rows(backend, tensor, data, offset, size, 1, 0, 0) }
}

unsafe extern "C-unwind" fn get(backend: Backend, tensor: Tensor, data: *mut u8, offset: usize, size: usize) {
    // SAFETY: the same promise, for one row.
    unsafe { get_rows(backend, tensor, data, offset, size, 1, 0, 0) }
}

unsafe extern "C-unwind" fn set_rows(
    backend: Backend,
    tensor: Tensor,
    data: *mut u8,
    offset: usize,
    size: usize,
    count: usize,
    tensor_stride: usize,
    host_stride: usize,
) {
    let stream = Stream::of(backend);
    let rows = Rows { offset, size, count, tensor_stride, host_stride };
    let to = stream.rows_of(tensor, rows);
    asserts::queued_source(stream.device, tensor, data.addr()..data.addr() + rows.extent(host_stride));
    // SAFETY: ggml's caller keeps `data` until it has waited, and a buffer outlasts the work that uses it.
    unsafe { stream.transfer(End { start: data, stride: host_stride }, to, size, count) }
}

unsafe extern "C-unwind" fn get_rows(
    backend: Backend,
    tensor: Tensor,
    data: *mut u8,
    offset: usize,
    size: usize,
    count: usize,
    tensor_stride: usize,
    host_stride: usize,
) {
    let stream = Stream::of(backend);
    let from = stream.rows_of(tensor, Rows { offset, size, count, tensor_stride, host_stride });
    // SAFETY: as in `set_rows`.
    unsafe { stream.transfer(from, End { start: data, stride: host_stride }, size, count) }
}

/// A copy between devices runs on the source's queue, so it does not wait for the destination's earlier work.
unsafe extern "C-unwind" fn copy(source: Backend, destination: Backend, from: Tensor, to: Tensor) -> bool {
    let (receiver, size) = (Stream::of(destination), from.nbytes());
    let (sender, from) = if from.storage().is_some_and(Buffer::is_host) {
        (receiver, simulator().settings.host_copies.then(|| from.data()))
    } else if is_simulated(source) {
        let sender = Stream::of(source);
        (sender, sender.device.bytes(from, 0, size))
    } else {
        return false;
    };
    let Some((from, to)) = from.zip(receiver.device.bytes(to, 0, size)) else { return false };
    // SAFETY: a simulated buffer outlasts the work that uses it, and ggml's caller keeps any other until it has waited.
    unsafe { sender.transfer(End { start: from, stride: 0 }, End { start: to, stride: 0 }, size, 1) };
    simulator().queues.wait(receiver.queue, sender.end());
    true
}

/// An event's context: the point at which it was last recorded.
type Recorded = Mutex<Option<Mark>>;

/// The state behind `event`, for the length of a call on it.
fn recorded<'a>(event: Event) -> &'a Recorded {
    // SAFETY: the event is live.
    let RawEvent { device, context } = unsafe { event.as_ptr().read() };
    ensure!(simulator().devices.contains(&device), "a simulated device was given an event of another kind of device");
    // SAFETY: `new_event` made this event, and its context lives as long as it does.
    unsafe { &*context.cast() }
}

pub extern "C-unwind" fn new_event(device: Device) -> Option<Event> {
    if !simulator().settings.events {
        return None;
    }
    if simulator().fails(Call::Event) {
        error!("{} cannot make an event: a failure was injected", SimDevice::of(device));
        return None;
    }
    let raw = RawEvent { device, context: Box::into_raw(Box::<Recorded>::default()).cast() };
    // SAFETY: a complete event, which lives until `free_event`.
    Some(unsafe { Event::from_raw(Box::leak(Box::new(raw)).into()) })
}

pub unsafe extern "C-unwind" fn free_event(_: Device, event: Event) {
    // SAFETY: both boxes are those of `new_event`, and the caller is done with them. Waits hold marks, not events.
    unsafe { drop(Box::from_raw(Box::from_raw(event.as_ptr()).context.cast::<Recorded>())) }
}

extern "C-unwind" fn record_event(backend: Backend, event: Event) {
    *recorded(event).lock() = Some(Stream::of(backend).end());
}

extern "C-unwind" fn wait_for_event(backend: Backend, event: Event) {
    let mark = *recorded(event).lock();
    if let Some(mark) = mark {
        simulator().queues.wait(Stream::of(backend).queue, mark);
    }
}

pub extern "C-unwind" fn synchronize_event(_: Device, event: Event) {
    let mark = *recorded(event).lock();
    if let Some(mark) = mark {
        simulator().queues.reach(mark);
    }
}
