//! A queue whose submissions count up one timeline semaphore.
//!
//! Each submission comes after all earlier work on the queue and ends in a host barrier. So once the timeline shows
//! its tick, what it and all before it wrote is available to the host.

use super::{Cause, Device, Error, Result, failed};
use crate::plan::ranges::Tick;
use ash::vk;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// How long a wait polls before it sleeps in the driver. Waking up takes longer than a small copy does.
const SPIN: Duration = Duration::from_micros(500);

/// A value of a timeline semaphore.
#[derive(Clone, Copy)]
pub struct Point {
    pub semaphore: vk::Semaphore,
    pub value: u64,
}

pub enum Command<'a> {
    Copy {
        from: vk::Buffer,
        to: vk::Buffer,
        regions: &'a [vk::BufferCopy],
    },
    /// The offset and the size are multiples of 4.
    Fill {
        to: vk::Buffer,
        offset: usize,
        size: usize,
        value: u8,
    },
}

pub struct Queue {
    device: Rc<Device>,
    timeline: vk::Semaphore,
    pool: vk::CommandPool,
    /// Oldest first, each with the tick after which it is free.
    recordings: VecDeque<(Tick, vk::CommandBuffer)>,
    submitted: Tick,
    done: Tick,
    lost: Option<Error>,
}

impl Queue {
    pub fn new(device: &Rc<Device>) -> Result<Self> {
        let mut queue = Self {
            device: device.clone(),
            timeline: vk::Semaphore::null(),
            pool: vk::CommandPool::null(),
            recordings: VecDeque::new(),
            submitted: 0,
            done: 0,
            lost: None,
        };
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let timeline = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        let pool = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::TRANSIENT | vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER)
            .queue_family_index(device.handles.family);
        // SAFETY: the device is live, and has timeline semaphores and this family.
        unsafe {
            queue.timeline = device.calls.create_semaphore(&timeline, None).map_err(failed("vkCreateSemaphore"))?;
            queue.pool = device.calls.create_command_pool(&pool, None).map_err(failed("vkCreateCommandPool"))?;
        }
        Ok(queue)
    }

    /// The point that is reached when all work so far is complete.
    pub fn end(&self) -> Point {
        Point { semaphore: self.timeline, value: self.submitted }
    }

    /// How far the queue is known to have come.
    pub fn done(&self) -> Tick {
        self.done
    }

    /// Fails once the device has been lost.
    pub fn check(&self) -> Result<()> {
        self.lost.clone().map_or(Ok(()), Err)
    }

    /// Remembers the error if it says that the device is lost.
    pub fn note(&mut self, error: Error) -> Error {
        if error.cause == Cause::DeviceLost {
            self.lost.get_or_insert_with(|| error.clone());
        }
        error
    }

    /// Queues `commands`, which wait for `after`. If it fails, nothing was queued.
    ///
    /// # Safety
    /// The commands must lie inside their buffers and write no byte that another of them uses. The buffers and the
    /// semaphore must live until the tick is reached.
    pub unsafe fn submit(&mut self, after: Option<Point>, commands: &[Command]) -> Result<Tick> {
        self.check()?;
        let recording = self.free_recording()?;
        // SAFETY: the caller's promise, and the recording is not in use.
        let sent = unsafe { self.record(recording, commands).and_then(|()| self.send(recording, after)) };
        if let Err(error) = sent {
            self.recordings.push_front((0, recording));
            return Err(self.note(error));
        }
        self.submitted += 1;
        self.recordings.push_back((self.submitted, recording));
        Ok(self.submitted)
    }

    fn free_recording(&mut self) -> Result<vk::CommandBuffer> {
        if let Some(&(tick, recording)) = self.recordings.front()
            && (tick <= self.done || tick <= self.poll()?)
        {
            self.recordings.pop_front();
            return Ok(recording);
        }
        let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool).command_buffer_count(1);
        // SAFETY: the pool is this queue's own.
        Ok(unsafe { self.device.calls.allocate_command_buffers(&info) }.map_err(failed("vkAllocateCommandBuffers"))?[0])
    }

    unsafe fn record(&self, recording: vk::CommandBuffer, commands: &[Command]) -> Result<()> {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
        let calls = &self.device.calls;
        let begin = vk::CommandBufferBeginInfo::default().flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: the promise made to `submit`.
        unsafe {
            let all_before = |stages, access| {
                let memory =
                    [vk::MemoryBarrier::default().src_access_mask(Access::MEMORY_WRITE).dst_access_mask(access)];
                let flags = vk::DependencyFlags::empty();
                calls.cmd_pipeline_barrier(recording, Stage::ALL_COMMANDS, stages, flags, &memory, &[], &[]);
            };
            calls.begin_command_buffer(recording, &begin).map_err(failed("vkBeginCommandBuffer"))?;
            if !commands.is_empty() {
                all_before(Stage::TRANSFER, Access::TRANSFER_READ | Access::TRANSFER_WRITE);
            }
            for command in commands {
                match *command {
                    Command::Copy { from, to, regions } => calls.cmd_copy_buffer(recording, from, to, regions),
                    Command::Fill { to, offset, size, value } => {
                        calls.cmd_fill_buffer(recording, to, offset as u64, size as u64, u32::from_ne_bytes([value; 4]))
                    }
                }
            }
            let any = Access::MEMORY_READ | Access::MEMORY_WRITE | Access::HOST_READ | Access::HOST_WRITE;
            all_before(Stage::ALL_COMMANDS | Stage::HOST, any);
            calls.end_command_buffer(recording).map_err(failed("vkEndCommandBuffer"))
        }
    }

    unsafe fn send(&self, recording: vk::CommandBuffer, after: Option<Point>) -> Result<()> {
        let (waits, wait_values) = (after.map(|point| point.semaphore), after.map(|point| point.value));
        let stages = after.map(|_| vk::PipelineStageFlags::ALL_COMMANDS);
        let (recordings, signals, signal_values) = ([recording], [self.timeline], [self.submitted + 1]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(wait_values.as_slice())
            .signal_semaphore_values(&signal_values);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(waits.as_slice())
            .wait_dst_stage_mask(stages.as_slice())
            .command_buffers(&recordings)
            .signal_semaphores(&signals)
            .push_next(&mut values);
        // SAFETY: the promise made to `submit`. The queue's owner keeps other threads off it during a call.
        unsafe { self.device.calls.queue_submit(self.device.handles.queue, &[info], vk::Fence::null()) }
            .map_err(failed("vkQueueSubmit"))
    }

    /// Asks how far the queue has come.
    pub fn poll(&mut self) -> Result<Tick> {
        self.check()?;
        // SAFETY: the semaphore is this queue's own timeline.
        let value = unsafe { self.device.calls.get_semaphore_counter_value(self.timeline) };
        self.done = match value.map_err(failed("vkGetSemaphoreCounterValue")) {
            // A driver may end every wait on a lost device by setting its timelines to their maximum.
            Ok(value) if value > self.submitted => {
                return Err(self.note(Cause::DeviceLost.because("the device is lost: its timeline ran ahead")));
            }
            Ok(value) => value,
            Err(error) => return Err(self.note(error)),
        };
        Ok(self.done)
    }

    /// Blocks until the queue has reached `tick`, which has been submitted.
    pub fn wait(&mut self, tick: Tick, deadline: Option<Instant>) -> Result<()> {
        let mut spinning_since = None;
        while tick > self.done && tick > self.poll()? {
            let now = Instant::now();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(now));
            if now - *spinning_since.get_or_insert(now) < SPIN && left != Some(Duration::ZERO) {
                std::thread::yield_now();
                continue;
            }
            let (semaphores, values) = ([self.timeline], [tick]);
            let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
            let timeout = left.and_then(|left| left.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
            // SAFETY: the semaphore is this queue's own timeline.
            let waited = unsafe { self.device.calls.wait_semaphores(&info, timeout) };
            waited.map_err(|result| self.note(failed("vkWaitSemaphores")(result)))?;
        }
        Ok(())
    }

    /// Returns once nothing that was submitted can still run, whatever the driver says.
    pub fn finish(&mut self) {
        if self.wait(self.submitted, None).is_err() {
            // SAFETY: as in `send`. On a lost device this too returns in finite time.
            unsafe { self.device.calls.queue_wait_idle(self.device.handles.queue) }.ok();
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.finish();
        // SAFETY: nothing runs any more, and Vulkan accepts null handles.
        unsafe {
            self.device.calls.destroy_command_pool(self.pool, None);
            self.device.calls.destroy_semaphore(self.timeline, None);
        }
    }
}
