//! What real backends take for granted in a single call. Each check aborts, and names the backend that it stands for.
#![forbid(unsafe_code)]

use super::device::SimDevice;
use super::operands::whereabouts;
use super::simulator;
use crate::ensure;
use crate::ggml::{Buffer, Tensor};
use crate::os::{Mapped, maps};
use std::ops::Range;

/// For a tensor that the device is about to touch.
pub fn one_address(device: &SimDevice, tensor: Tensor) {
    let Some(root) = tensor.view_src().filter(|_| device.owns(tensor)) else { return };
    let offset = tensor.peek(|raw| raw.view_offs);
    ensure!(
        root.data().wrapping_add(offset) == tensor.data(),
        "{device}: view {tensor} ({}) is not at its view_offs of {offset} in {root} ({}). ggml-cuda goes by data and \
         ggml-vulkan by view_offs, so move both",
        whereabouts(tensor),
        whereabouts(root)
    );
}

/// For `init_tensor`.
pub fn view_beside_root(buffer: Buffer, tensor: Tensor) {
    let Some(root) = tensor.view_src() else { return };
    ensure!(
        root.buffer().is_some_and(|home| home.buffer_type() == buffer.buffer_type()),
        "view {tensor} is initialized in a {buffer} buffer, but its root {root} is not in one ({}). GPU backends \
         assert on that",
        whereabouts(root)
    );
}

/// For an asynchronous set or get.
pub fn queued_transfer(device: &SimDevice, tensor: Tensor) {
    let habits = simulator().settings.habits;
    ensure!(
        !habits.cuda || !tensor.is_on_host(),
        "{device}: an asynchronous set or get names tensor {tensor} ({}). ggml-cuda asserts that the buffer is of the \
         device's own type (FERRY_SIM_HABITS=cuda)",
        whereabouts(tensor)
    );
    ensure!(
        !habits.cann || !tensor.is_quantized(),
        "{device}: an asynchronous set or get names quantized tensor {tensor}. ggml-cann converts such tensors only in \
         its blocking calls, and asserts here (FERRY_SIM_HABITS=cann)"
    );
}

/// For the host bytes of an asynchronous set.
pub fn queued_source(device: &SimDevice, tensor: Tensor, bytes: Range<usize>) {
    ensure!(
        !simulator().settings.habits.sycl || maps::of(bytes) != Some(Mapped::SharedFile),
        "{device}: an asynchronous set of tensor {tensor} reads a mapped file. ggml-sycl keeps the device off such \
         pages only in its blocking set (FERRY_SIM_HABITS=sycl)"
    );
}
