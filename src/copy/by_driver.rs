//! The routes of a device whose driver pins memory, which are CUDA's and ROCm's.
//!
//! A transfer is staged if it is large and its host memory pageable. Otherwise it takes the plain route, which from
//! page-locked memory runs at the link's speed.

use super::calibration::{self, Routes};
use super::device::Record;
use super::ring::PinnedMemory;
use super::staging::{MIN_BYTES, RING_PAYS_AFTER, is_large};
use crate::buffer::page_locks::{Copying, Destination, When};
use crate::driver::{Access, Context, Error, Memory, Pinned, Vendor};
use crate::ggml::family::Pinning;
use crate::ggml::{Backend, Buffer, Direction, Tensor, Transfer, settings, watch};
use crate::{buffer, warning};
use std::fmt::Display;

pub struct ByDriver {
    vendor: &'static Vendor,
    record: &'static Record,
    /// The engine's backend for queued transfers, or none for blocking ones.
    backend: Option<Backend>,
}

impl ByDriver {
    /// `None` unless `buffer` is the ordinary memory of such a device, and `backend` can queue transfers to it.
    pub fn to(buffer: Option<Buffer>, backend: Option<Backend>) -> Option<Self> {
        let device = buffer?.buffer_type().main_type_of(|family| family.pinning == Pinning::Driver)?;
        let vendor = Vendor::of(device)?;
        let is_able = backend.is_none_or(|backend| backend.device() == Some(device) && backend.queues_transfers());
        is_able.then(|| Self { vendor, record: Record::of(device), backend })
    }

    fn routes(&self) -> Routes {
        if self.vendor.driver.is_proven() {
            Routes::ALL
        } else {
            self.record.calibrated.get().copied().unwrap_or_default()
        }
    }

    pub fn expect_upload(&self, from: Tensor, address: usize, when: When) {
        let may_lock = settings::transfer().pin_limit != Some(0) && !self.vendor.locking.has_failed();
        if from.nbytes() >= MIN_BYTES && may_lock && self.routes().locking && from.storage().is_some() {
            buffer::record::expect_upload(
                from,
                Destination { device: self.record.device, vendor: self.vendor, address },
                when,
            );
        }
    }

    /// The driver refuses a transfer that crosses the end of a page lock, so one that does is cut there.
    pub fn carry(&self, transfer: Transfer) {
        let (copying, host, rows) = (Copying::begin(self.vendor), transfer.host().addr(), transfer.rows());
        if transfer.is_set() {
            copying.note_upload(host, transfer.bytes());
        }
        let zone = copying.zone(host);
        if transfer.host_range().end <= zone.end {
            return self.carry_within(zone.access, transfer);
        }
        for row in 0..rows.count {
            let (start, mut done) = (host + row * rows.host_stride, 0);
            while done < rows.size {
                let zone = copying.zone(start + done);
                let end = rows.size.min(zone.end - start);
                self.carry_within(zone.access, transfer.slice(row..row + 1, done..end));
                done = end;
            }
        }
    }

    /// For host bytes that lie under one page lock, or under none.
    fn carry_within(&self, lock: Option<Access>, transfer: Transfer) {
        match lock {
            Some(Access::Read) if !transfer.is_set() => self.download_to_read_only(transfer),
            Some(_) => {
                watch::route("page-locked");
                self.plain(transfer)
            }
            None if self.stage(&[transfer]) => watch::route("staged"),
            None => self.plain(transfer),
        }
    }

    fn plain(&self, transfer: Transfer) {
        self.backend.map_or_else(|| transfer.run(), |backend| _ = backend.try_queue(transfer))
    }

    /// Downloads into memory that the device may only read, by way of other memory.
    fn download_to_read_only(&self, transfer: Transfer) {
        let mut bytes = vec![0; transfer.bytes()];
        // SAFETY: `bytes` holds the rows until the backend has finished, and the transfer's own host rows are writable.
        unsafe {
            self.plain(transfer.packed_at(Direction::Get, bytes.as_mut_ptr()));
            self.backend.into_iter().for_each(Backend::synchronize);
            for (row, (_, at)) in bytes.chunks(transfer.rows().size).zip(transfer.rows().offsets()) {
                transfer.host().add(at).copy_from_nonoverlapping(row.as_ptr(), row.len());
            }
        }
    }

    /// Carries those of `singles` that the backend's own batch would be slow at or would fail on, and has `plain`
    /// complete the others.
    pub fn carry_batch(&self, singles: &[Transfer], plain: impl FnOnce(&[Transfer])) {
        let copying = Copying::begin(self.vendor);
        let mut runs: Vec<_> = Transfer::joined(singles).collect();
        runs.retain(|&(run, _)| {
            let zone = copying.zone(run.host().addr());
            let meets_lock = run.bytes() > 0 && (zone.access.is_some() || run.host_range().end > zone.end);
            meets_lock.then(|| self.carry(run)).is_none()
        });
        let large: Vec<_> = runs.iter().map(|&(run, _)| run).filter(|&run| is_large(run)).collect();
        if !large.is_empty() && self.stage(&large) {
            runs.retain(|&(run, _)| !is_large(run));
        }
        plain(&runs.into_iter().flat_map(|(_, singles)| singles).copied().collect::<Vec<_>>())
    }

    /// Stages all of `transfers`, which have one direction, or none.
    fn stage(&self, transfers: &[Transfer]) -> bool {
        let (driver, direction) = (self.vendor.driver, transfers[0].direction());
        if !transfers.iter().copied().all(is_large) || !settings::transfer().staging || self.vendor.staging.has_failed()
        {
            return false;
        }
        // Calibrating writes over the target, which only a blocking upload leaves it free to do.
        let may_calibrate = !driver.is_proven() && self.record.calibrated.get().is_none() && self.backend.is_none();
        let scratch =
            transfers.iter().find(|one| may_calibrate && one.is_set() && one.rows().size >= calibration::BYTES);
        if scratch.is_none() && !self.routes().stages(direction) {
            return false;
        }
        let Ok(Some(context)) = self.context_if_pageable(transfers).map_err(|why| self.stop_staging(why)) else {
            return false;
        };
        // While one thread uses the ring, another takes the plain route.
        let Some(mut staging) = self.record.staging.try_enter() else { return false };
        let pin = |bytes| Pinned::new(driver, context, bytes, Access::ReadWrite).map(PinnedMemory::Driver);
        let bytes = transfers.iter().map(|transfer| transfer.bytes()).sum();
        if staging.provide(bytes, RING_PAYS_AFTER, pin).map_err(|why| self.stop_staging(why)) != Ok(true) {
            return false;
        }
        staging.renew();
        if let Some(&scratch) = scratch {
            let routes = calibration::run(driver, context, scratch, |transfer| staging.carry(None, &[transfer]));
            if *self.record.calibrated.get_or_init(|| routes) != Routes::ALL {
                warning!("calibration on this device found only these right and faster: {routes:?}");
            }
        }
        self.routes().stages(direction).then(|| staging.carry(self.backend, transfers)).is_some()
    }

    fn stop_staging(&self, why: impl Display) {
        self.vendor.staging.fail(format_args!("copies take the plain route from now on: {why}"));
    }

    /// The device's context, if each transfer lies between pageable memory and the device's own.
    fn context_if_pageable(&self, transfers: &[Transfer]) -> Result<Option<Context>, Error> {
        let (driver, mut found) = (self.vendor.driver, None);
        for transfer in transfers {
            if driver.locate(transfer.host().addr())? != Memory::Pageable {
                return Ok(None);
            }
            let Memory::Device(context) = driver.locate(transfer.tensor().data().addr())? else { return Ok(None) };
            found = Some(context);
        }
        Ok(found)
    }
}
