//! Picks each transfer's route by who pins memory for the tensor's device: its driver, its backend, or nobody, which
//! leaves the plain route. These calls wait for no pending work, and keep no ledger.

use super::by_driver::ByDriver;
use super::{by_backend, integrated};
use crate::buffer::{self, page_locks::When};
use crate::ggml::watch::calls;
use crate::ggml::{Backend, Buffer, Direction, Rows, Tensor, Transfer};

/// Returns when the transfer is complete.
pub fn run(transfer: Transfer) {
    calls::transfer(transfer, || match ByDriver::to(transfer.tensor().storage(), None) {
        Some(routes) => routes.carry(transfer),
        None if by_backend::stage(None, transfer) || integrated::stage(transfer) => {}
        None => transfer.run(),
    })
}

/// Queues the transfer, if the backend can. The host may block while it stages.
pub fn try_queue(backend: Backend, transfer: Transfer) -> bool {
    calls::queued_transfer(backend, transfer, || match ByDriver::to(transfer.tensor().storage(), Some(backend)) {
        Some(routes) => {
            routes.carry(transfer);
            true
        }
        None => by_backend::stage(Some(backend), transfer) || backend.try_queue(transfer),
    })
}

/// Says that the host weight `from`, or some of it, is about to be uploaded to `to`. Saying it twice does no harm.
pub fn expect_upload(from: Tensor, to: Tensor) {
    ByDriver::to(to.storage(), None).inspect(|routes| routes.expect_upload(from, to.data().addr(), When::Now));
}

/// Says that a graph which has been reserved uploads the host weight `from` to the device of `to`.
pub fn expect_later_upload(from: Tensor, to: Buffer) {
    ByDriver::to(Some(to), None).inspect(|routes| routes.expect_upload(from, to.base().addr(), When::Later));
}

/// A copy between allocated tensors, as a set of `to` or a get of `from`. `None` unless that one is in a buffer and the
/// host can address the other.
pub fn as_transfer(direction: Direction, from: Tensor, to: Tensor) -> Option<Transfer> {
    let ((tensor, host), bytes) = (if direction == Direction::Set { (to, from) } else { (from, to) }, from.nbytes());
    let is_addressable =
        (host.is_on_host() || buffer::is_shared(host)) && !host.data().is_null() && host.nbytes() >= bytes;
    // SAFETY: the host's end has these bytes. They last until their buffer is freed, which waits for pending work.
    tensor
        .storage()
        .filter(|_| is_addressable)
        .map(|_| unsafe { Transfer::new(direction, tensor, host.data(), Rows::one(0, bytes)) })
}
