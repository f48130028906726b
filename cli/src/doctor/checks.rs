//! The self-test: one check for each route. A check compares every value, and observes whether its route was taken.

use super::ggml::*;
use super::probe::Variable;
use super::report::Rates;
use super::vulkan::{self, Vulkan};
use super::workbench::*;
use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

pub struct Check<Subject> {
    pub name: &'static str,
    /// What keeps other routes out of the way.
    pub settings: &'static [Variable],
    /// What turns the route on where Ferry does not choose it.
    pub switch: Option<Variable>,
    pub run: fn(&Subject) -> Result<Finding>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Finding {
    pub took_route: bool,
    /// The check had to ask for the route.
    pub forced: bool,
    pub rates: Rates,
}

impl Finding {
    fn new(took_route: bool, rates: Rates) -> Self {
        Self { took_route, forced: false, rates }
    }
}

pub const CHECKS: &[Check<Workbench>] = &[
    Check { name: "input ring", settings: &[], switch: None, run: input_ring },
    Check { name: "in-place reads", settings: &[], switch: Some(("FERRY_IN_PLACE", "on")), run: in_place_reads },
    Check { name: "plain copies", settings: &[("FERRY_STAGING", "off")], switch: None, run: plain_copies },
    Check { name: "staging", settings: &[], switch: Some(("FERRY_STAGING", "on")), run: staging },
    Check {
        name: "staged reads",
        settings: &[],
        switch: Some(("GGML_VK_UMA_NON_CACHED_DIRECT_READ_THRESHOLD", "off")),
        run: staged_reads,
    },
    Check { name: "pinned copies", settings: &[], switch: None, run: pinned_copies },
    Check { name: "fast pinning", settings: &[], switch: Some(("FERRY_FAST_PINNING", "on")), run: fast_pinning },
    Check {
        name: "page-locking",
        settings: &[("FERRY_STREAM", "off")],
        switch: Some(("FERRY_PIN_LIMIT", "auto")),
        run: page_locking,
    },
    Check { name: "streamed offload", settings: &[], switch: Some(("FERRY_STREAM", "on")), run: streamed_offload },
    Check { name: "device copies", settings: &[], switch: None, run: device_copies },
    Check {
        name: "system memory",
        settings: &[("FERRY_SYSTEM_MEMORY_MIN", "0"), ("FERRY_VK_IMPORT", "off")],
        switch: Some(("FERRY_SYSTEM_MEMORY", "large")),
        run: buffers_in_ram,
    },
    Check {
        name: "Vulkan import",
        settings: &[("FERRY_SYSTEM_MEMORY", "off")],
        switch: Some(("FERRY_VK_IMPORT", "on")),
        run: buffers_in_ram,
    },
];

/// No check uses managed memory. None of the routes applies to it, and it can hang a virtual GPU.
pub const NO_MANAGED_MEMORY: Variable = ("FERRY_AUTO_UMA", "off");
/// Unset for every check: they would divert the log, overwrite a timeline, or ask for managed memory.
pub const EXCLUDED_SETTINGS: &[&str] = &["FERRY_LOG", "FERRY_TRACE", "GGML_CUDA_ENABLE_UNIFIED_MEMORY"];

/// Twice what it takes for a device to get its staging ring.
const COPY_ROWS: usize = 64 * ROWS_PER_MIB;

pub fn run(check: &str, device: &str) -> Result<Finding> {
    if let Some(index) = device.strip_prefix(vulkan::BACKEND) {
        return run_among(vulkan::CHECKS, check, &Vulkan::open(index.parse()?)?);
    }
    let named = |&candidate: &Device| ggml_backend_dev_name(candidate).get().as_deref() == Some(device);
    run_among(CHECKS, check, &Workbench::open(devices().find(named).context("the device has gone")?)?)
}

fn run_among<Subject>(checks: &[Check<Subject>], name: &str, subject: &Subject) -> Result<Finding> {
    (checks.iter().find(|check| check.name == name).context("there is no such check")?.run)(subject)
}

fn input_ring(bench: &Workbench) -> Result<Finding> {
    let (sched, _) = rewrite_inputs_in_flight(bench)?;
    Ok(Finding::new(ferry_sched_get_ring_size(sched) > 0, Rates::new()))
}

fn in_place_reads(bench: &Workbench) -> Result<Finding> {
    let (_, reader) = rewrite_inputs_in_flight(bench)?;
    let operand = reader.second_source().and_then(Tensor::buffer);
    Ok(Finding::new(operand.is_some_and(ggml_backend_buffer_is_host), Rates::new()))
}

/// Sums an input on a busy device, and rewrites it straight after each submit, as llama.cpp does. Returns the scheduler
/// and the node that reads the input.
fn rewrite_inputs_in_flight(bench: &Workbench) -> Result<(Scheduler, Tensor)> {
    const ROUNDS: usize = 8;
    const ROWS: usize = 16;
    let (sched, context) = (bench.scheduler()?, context()?);
    let (delay, ([sum], _)) = (bench.slow_node(context)?, matrices(bench.memory, ROWS)?);
    let input = matrix(context, ROWS);
    ggml_set_input(input);
    let reader = ggml_add_inplace(context, sum, input);
    let graph = allocate(sched, context, &[delay, reader])?;
    for round in 0..ROUNDS {
        // SAFETY: a device at most reads the input.
        fill(unsafe { host_values(input) }?, round);
        submit(sched, graph)?;
    }
    ggml_backend_sched_synchronize(sched);
    bench.expect("the sum of the inputs", sum, |index| (0..ROUNDS).map(|round| pattern(round, index)).sum())?;
    Ok((sched, reader))
}

fn plain_copies(bench: &Workbench) -> Result<Finding> {
    Ok(Finding::new(true, round_trips(bench, &mut vec![0.0; COPY_ROWS * COLUMNS])?))
}

fn staging(bench: &Workbench) -> Result<Finding> {
    let rates = plain_copies(bench)?.rates;
    Ok(Finding::new(ferry_pinned_bytes() > 0, rates))
}

/// Blocking reads of an integrated GPU, for which Ferry gets a ring only if it stages them.
fn staged_reads(bench: &Workbench) -> Result<Finding> {
    const INTEGRATED_GPU: usize = 2;
    if ggml_backend_dev_type(bench.device) as usize != INTEGRATED_GPU {
        return Ok(Finding::default());
    }
    let (([tensor], _), mut host) = (matrices(bench.memory, COPY_ROWS)?, vec![0.0; COPY_ROWS * COLUMNS]);
    fill(&mut host, 0);
    bench.upload(tensor, 0, &host, false);
    host.fill(f32::NAN);
    ferry_release_optional_memory();
    let download = rate(size_of_val(&*host), || bench.download(tensor, 0, &mut host, false));
    compare("a blocking download", &host, |index| pattern(0, index))?;
    Ok(Finding::new(ferry_release_optional_memory() > 0, Rates::from([("download".to_owned(), download)])))
}

fn pinned_copies(bench: &Workbench) -> Result<Finding> {
    let Some(pinned) = ggml_backend_dev_host_buffer_type(bench.device) else {
        return Ok(Finding::default());
    };
    let ([host], _) = matrices(pinned, COPY_ROWS)?;
    // SAFETY: the tensor is this function's own.
    Ok(Finding::new(true, round_trips(bench, unsafe { host_values(host) }?)?))
}

fn fast_pinning(bench: &Workbench) -> Result<Finding> {
    // Ferry pins in the thread's current context, which the backend's first allocation makes.
    matrices::<1>(bench.memory, 1)?;
    pinned_copies(bench)?;
    Ok(Finding::new(ferry_pinned_bytes() >= COPY_ROWS * COLUMNS * size_of::<f32>(), Rates::new()))
}

/// Moves `host` to the device and back by each pair of a blocking and a queued call, then times the blocking ones.
fn round_trips(bench: &Workbench, host: &mut [f32]) -> Result<Rates> {
    let ([tensor], _) = matrices(bench.memory, host.len() / COLUMNS)?;
    for (salt, (up_queued, down_queued)) in [(false, true), (true, false)].into_iter().enumerate() {
        // The two directions cut the range in different places, and off any page, so that their mistakes cannot cancel.
        let (up_cut, down_cut) = (host.len() / 3, host.len() / 7);
        fill(host, salt);
        bench.upload(tensor, 0, &host[..up_cut], up_queued);
        bench.upload(tensor, up_cut, &host[up_cut..], up_queued);
        host.fill(f32::NAN);
        bench.download(tensor, down_cut, &mut host[down_cut..], down_queued);
        bench.download(tensor, 0, &mut host[..down_cut], down_queued);
        let up = if up_queued {
            "a queued upload and a blocking download"
        } else {
            "a blocking upload and a queued download"
        };
        compare(up, host, |index| pattern(salt, index))?;
    }
    let upload = rate(size_of_val(host), || bench.upload(tensor, 0, host, false));
    let download = rate(size_of_val(host), || bench.download(tensor, 0, host, false));
    Ok(Rates::from([("upload".to_owned(), upload), ("download".to_owned(), download)]))
}

fn page_locking(bench: &Workbench) -> Result<Finding> {
    // This makes the staging ring, which is pinned too, and runs the trial on devices that need one.
    plain_copies(bench)?;
    let before = ferry_pinned_bytes();
    let (_, rates) = sum_host_weights(bench)?;
    Ok(Finding::new(ferry_pinned_bytes() > before, rates))
}

fn streamed_offload(bench: &Workbench) -> Result<Finding> {
    let (sched, rates) = sum_host_weights(bench)?;
    Ok(Finding::new(ferry_sched_get_stream_size(sched, bench.backend) > 0, rates))
}

/// Has the device add up weights that stay in pageable memory, again and again.
fn sum_host_weights(bench: &Workbench) -> Result<(Scheduler, Rates)> {
    const WEIGHTS: usize = 8;
    const ROWS: usize = 8 * ROWS_PER_MIB;
    let (sched, context) = (bench.scheduler()?, context()?);
    let (weights, buffer) = matrices::<WEIGHTS>(ggml_backend_dev_buffer_type(bench.cpu), ROWS)?;
    ggml_backend_buffer_set_usage(buffer, USAGE_WEIGHTS);
    let ([mut sum], _) = matrices(bench.memory, ROWS)?;
    for (salt, weight) in weights.into_iter().enumerate() {
        // SAFETY: nothing is using the weight yet.
        fill(unsafe { host_values(weight) }?, salt);
        sum = ggml_add(context, sum, weight);
        ggml_backend_sched_set_tensor_backend(sched, sum, bench.backend);
    }
    ggml_set_output(sum);
    let graph = allocate(sched, context, &[sum])?;
    let compute = || submit(sched, graph).map(|()| ggml_backend_sched_synchronize(sched));
    let verify = |what| bench.expect(what, sum, |index| (0..WEIGHTS).map(|salt| pattern(salt, index)).sum());

    compute()?;
    verify("the first sum of the weights")?;
    let mut outcome = Ok(());
    let upload = rate(WEIGHTS * ggml_nbytes(sum), || _ = compute().map_err(|error| outcome = Err(error)));
    outcome?;
    // Weights are locked from their second upload on.
    verify("a later sum of the weights")?;
    Ok((sched, Rates::from([("upload".to_owned(), upload)])))
}

/// To the next device of the same backend, or within this one if it is alone.
fn device_copies(bench: &Workbench) -> Result<Finding> {
    let registry = ggml_backend_dev_backend_reg(bench.device);
    let family: Vec<_> = devices().filter(|&other| ggml_backend_dev_backend_reg(other) == registry).collect();
    let next = family.iter().cycle().skip_while(|&&other| other != bench.device).nth(1);
    let peer = Workbench::open(*next.context("the device has gone")?)?;
    let (([from], _), ([to], _)) = (matrices(bench.memory, COPY_ROWS)?, matrices(peer.memory, COPY_ROWS)?);
    let mut values = vec![0.0; COPY_ROWS * COLUMNS];
    fill(&mut values, 0);
    bench.upload(from, 0, &values, false);
    let copy = rate(ggml_nbytes(from), || {
        ggml_backend_tensor_copy_async(bench.backend, peer.backend, from, to);
        ggml_backend_synchronize(peer.backend);
    });
    peer.expect("the copy", to, |index| pattern(0, index))?;
    Ok(Finding::new(true, Rates::from([("copy".to_owned(), copy)])))
}

/// Computes in, and copies to and from, device buffers that Ferry made of the host's memory.
fn buffers_in_ram(bench: &Workbench) -> Result<Finding> {
    let (_, buffer) = matrices::<1>(bench.memory, ROWS_PER_MIB)?;
    if ggml_backend_buffer_is_host(buffer) || ferry_buffer_host_ptr(buffer).is_null() {
        return Ok(Finding::default());
    }
    rewrite_inputs_in_flight(bench)?;
    plain_copies(bench)
}
