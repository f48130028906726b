//! Makes the copies of a plan on a scheduler's backends.

use super::backends::Backends;
use crate::copy::{between, peer, route};
use crate::ggml::tally::{self, Count};
use crate::ggml::watch::{self, Purpose, calls};
use crate::ggml::{Direction, Tensor};
use crate::plan::devices::{BackendId, QueueId};
use crate::plan::routing::Route;
use crate::queue::redirect::{self, Redirect};
use std::cell::RefCell;

impl Backends {
    /// Runs `offer`, which may upload some of `weight` to `copy` on `backend`. If the route has an upload queue, that
    /// takes those uploads.
    pub fn offer(
        &self,
        backend: BackendId,
        weight: Tensor,
        copy: Tensor,
        route: Route,
        offer: impl FnOnce() -> bool,
    ) -> bool {
        route::expect_upload(weight, copy);
        let moved = match route {
            Route::Upload(queue) if queue.index() >= self.n_given => {
                let (from, to) = (self.members[backend].backend, self.members[queue].backend);
                Some(Redirect { from, to, since: self.queue(backend).ledger().issued(), weight, copy })
            }
            _ => None,
        };
        redirect::during(moved, offer)
    }

    /// Makes a plan's copy, or declines its route.
    pub fn carry(&self, from: Tensor, to: Tensor, route: Route, bounce: &RefCell<Vec<u8>>) -> bool {
        let (backend, on_host) =
            (|id: QueueId| self.members[id].backend, if matches!(route, Route::Download(_)) { to } else { from });
        // The ledger keeps other work off both ends until a queued copy has run.
        let queue = |id, direction| {
            route::as_transfer(direction, from, to).is_some_and(|transfer| route::try_queue(backend(id), transfer))
        };
        let carry = || match route {
            Route::Upload(id) => {
                let (device, cpu) = (backend(id), backend(self.devices.cpu()));
                calls::upload_source(from);
                queue(id, Direction::Set) || (from.buffer().is_some() && device.try_copy_async(cpu, from, to))
            }
            Route::Download(id) => queue(id, Direction::Get),
            Route::Peer { from: source, to: target } => peer::try_queue(backend(source), backend(target), from, to),
            Route::Blocking => {
                between::run_at_once(from, to, &mut bounce.borrow_mut());
                true
            }
        };
        let is_carried = watch::for_purpose(|step| Purpose { host_tensor: Some(on_host), ..step }, carry);
        // In a pipeline, stock may order a copy by events alone.
        if is_carried && route != Route::Blocking && !self.devices.pipelined {
            tally::add(Count::QueuedCopies, 1);
        }
        is_carried
    }
}
