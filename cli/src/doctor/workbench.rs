//! What the checks work with: a device, matrices of known values, and a clock.

use super::ggml::*;
use anyhow::{Context as _, Result, bail, ensure};
use std::time::{Duration, Instant};

/// Matrices have rows of this many floats.
pub const COLUMNS: usize = 512;
pub const ROWS_PER_MIB: usize = (1 << 20) / (COLUMNS * size_of::<f32>());

pub struct Workbench {
    pub device: Device,
    pub backend: Backend,
    pub memory: BufferType,
    pub cpu: Device,
}

impl Workbench {
    pub fn open(device: Device) -> Result<Self> {
        Ok(Self {
            device,
            backend: ggml_backend_dev_init(device, None).context("the device does not start")?,
            memory: ggml_backend_dev_buffer_type(device),
            cpu: ggml_backend_dev_by_type(DEVICE_TYPE_CPU).context("the engine has no CPU backend")?,
        })
    }

    /// Over the device and the CPU. As in llama.cpp, the CPU computes in the device's pinned memory.
    pub fn scheduler(&self) -> Result<Scheduler> {
        let backends = [self.backend, ggml_backend_dev_init(self.cpu, None).context("the CPU backend does not start")?];
        let host = ggml_backend_dev_host_buffer_type(self.device).unwrap_or(ggml_backend_dev_buffer_type(self.cpu));
        // SAFETY: both arrays have two entries.
        Ok(unsafe { ggml_backend_sched_new(backends.as_ptr(), [self.memory, host].as_ptr(), 2, 2048, false, true) })
    }

    /// A node that keeps the device busy for milliseconds, if it can be done in little memory. Devices differ in speed
    /// by a factor of 100,000, so the size is found by trial.
    pub fn slow_node(&self, graph_context: Context) -> Result<Tensor> {
        let ([square], _) = matrices(self.memory, COLUMNS)?;
        let mut rows = 8;
        loop {
            let (([other], _), trial) = (matrices(self.memory, rows)?, context()?);
            let graph = ggml_new_graph(trial);
            ggml_build_forward_expand(graph, ggml_mul_mat(trial, square, other));
            ggml_backend_alloc_ctx_tensors_from_buft(trial, self.memory).context("cannot allocate a matrix product")?;
            let time = best_time(|| _ = ggml_backend_graph_compute(self.backend, graph));
            if time > Duration::from_millis(1) || rows >= 64 * ROWS_PER_MIB {
                return Ok((0..4).fold(other, |product, _| ggml_mul_mat(graph_context, square, product)));
            }
            rows *= 8;
        }
    }

    /// Copies `values` to `tensor` from its float number `first` on, with a blocking call or through the queue.
    pub fn upload(&self, tensor: Tensor, first: usize, values: &[f32], queued: bool) {
        let (offset, size) = (first * size_of::<f32>(), size_of_val(values));
        // SAFETY: `values` has that size, and the copy is over before the borrow is.
        unsafe {
            match queued {
                true => ggml_backend_tensor_set_async(self.backend, tensor, values.as_ptr(), offset, size),
                false => return ggml_backend_tensor_set(tensor, values.as_ptr(), offset, size),
            }
        }
        ggml_backend_synchronize(self.backend);
    }

    /// The reverse of [`Self::upload`].
    pub fn download(&self, tensor: Tensor, first: usize, values: &mut [f32], queued: bool) {
        let (offset, size) = (first * size_of::<f32>(), size_of_val(values));
        // SAFETY: `values` has that size, and the copy is over before the borrow is.
        unsafe {
            match queued {
                true => ggml_backend_tensor_get_async(self.backend, tensor, values.as_mut_ptr(), offset, size),
                false => return ggml_backend_tensor_get(tensor, values.as_mut_ptr(), offset, size),
            }
        }
        ggml_backend_synchronize(self.backend);
    }

    pub fn expect(&self, what: &str, tensor: Tensor, expected: impl Fn(usize) -> f32) -> Result<()> {
        let mut values = vec![f32::NAN; ggml_nbytes(tensor) / size_of::<f32>()];
        self.download(tensor, 0, &mut values, false);
        compare(what, &values, expected)
    }
}

/// For tensors without memory, and one graph.
pub fn context() -> Result<Context> {
    ggml_init(InitParams { mem_size: 1 << 20, mem_buffer: None, no_alloc: true }).context("ggml_init failed")
}

pub fn matrix(context: Context, rows: usize) -> Tensor {
    ggml_new_tensor_2d(context, TYPE_F32, COLUMNS as i64, rows as i64)
}

/// Matrices of zeros, in one buffer.
pub fn matrices<const N: usize>(memory: BufferType, rows: usize) -> Result<([Tensor; N], Buffer)> {
    let context = context()?;
    let tensors = std::array::from_fn(|_| matrix(context, rows));
    let buffer = ggml_backend_alloc_ctx_tensors_from_buft(context, memory).with_context(|| {
        let name = ggml_backend_buft_name(memory).get().unwrap_or_default();
        format!("cannot allocate {} MiB of {name} memory", (N * rows).div_ceil(ROWS_PER_MIB))
    })?;
    ggml_backend_buffer_clear(buffer, 0);
    Ok((tensors, buffer))
}

/// A tensor's floats, through its raw pointer.
///
/// # Safety
/// Nothing else may write them while the slice is in use.
pub unsafe fn host_values<'a>(tensor: Tensor) -> Result<&'a mut [f32]> {
    ensure!(tensor.buffer().is_some_and(ggml_backend_buffer_is_host), "a host tensor was given device memory");
    // SAFETY: the tensor has that many floats in host memory, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts_mut(ggml_get_data(tensor), ggml_nbytes(tensor) / size_of::<f32>()) })
}

/// Whole numbers, small enough for their sums to be exact. The period is prime, so a misplaced piece shows.
pub fn pattern(salt: usize, index: usize) -> f32 {
    ((index + 977 * salt) % 65_521 + salt) as f32
}

pub fn fill(values: &mut [f32], salt: usize) {
    values.iter_mut().enumerate().for_each(|(index, value)| *value = pattern(salt, index));
}

pub fn compare(what: &str, values: &[f32], expected: impl Fn(usize) -> f32) -> Result<()> {
    let mut wrong = (0..values.len()).filter(|&index| values[index] != expected(index));
    let Some(first) = wrong.next() else { return Ok(()) };
    let (count, total) = (wrong.count() + 1, values.len());
    bail!("{what}: {count} of {total} values are wrong; number {first} is {}, not {}", values[first], expected(first))
}

/// The shortest of five runs, or of as many as start within half a second.
fn best_time(mut work: impl FnMut()) -> Duration {
    let first = Instant::now();
    let runs = (0..5).take_while(|&run| run == 0 || first.elapsed() < Duration::from_millis(500));
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    runs.map(time).min().unwrap_or_default()
}

/// In bytes per second.
pub fn rate(bytes: usize, work: impl FnMut()) -> u64 {
    (bytes as f64 / best_time(work).as_secs_f64()) as u64
}

pub fn allocate(sched: Scheduler, context: Context, results: &[Tensor]) -> Result<Graph> {
    let graph = ggml_new_graph(context);
    results.iter().for_each(|&result| ggml_build_forward_expand(graph, result));
    ensure!(ggml_backend_sched_alloc_graph(sched, graph), "cannot allocate the graph");
    Ok(graph)
}

pub fn submit(sched: Scheduler, graph: Graph) -> Result<()> {
    let status = ggml_backend_sched_graph_compute_async(sched, graph);
    ensure!(status == 0, "computing the graph failed with status {status}");
    Ok(())
}
