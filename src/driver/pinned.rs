//! Fresh page-locked memory: mapped, faulted in by several threads, then locked.

use super::{Access, Context, Driver};
use crate::memcpy;
use crate::os::pages::{map_for_device, page_size};
use memmap2::MmapRaw;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// The bytes of all the fresh memory that Ferry has page-locked in the process.
pub fn total() -> usize {
    TOTAL.load(Relaxed)
}

/// Bytes that are part of [`total`] while this lives.
pub(super) struct Counted(usize);

impl Counted {
    pub fn new(bytes: usize) -> Self {
        TOTAL.fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        TOTAL.fetch_sub(self.0, Relaxed);
    }
}

/// Its owner drops it only when no queued work uses it.
pub struct Pinned {
    pages: ManuallyDrop<(MmapRaw, Counted)>,
    driver: &'static dyn Driver,
    context: Context,
}

impl Pinned {
    pub fn new(driver: &'static dyn Driver, context: Context, bytes: usize, access: Access) -> Result<Self, String> {
        let mut map = map_for_device(bytes.next_multiple_of(page_size())).map_err(|error| error.to_string())?;
        memcpy::fault_in(&mut map);
        let start = map.as_mut_ptr().expose_provenance();
        // SAFETY: `drop` unlocks the pages before it unmaps them.
        unsafe { driver.lock(context, start..start + map.len(), access) }.map_err(|error| error.to_string())?;
        let counted = Counted::new(map.len());
        Ok(Self { pages: ManuallyDrop::new((map.into(), counted)), driver, context })
    }

    pub fn data(&self) -> *mut u8 {
        self.pages.0.as_mut_ptr()
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: `new` locked these pages, and the map is not used again. If they stay locked they stay mapped, or
        // the driver would take later memory at their address for them.
        unsafe {
            if self.driver.unlock(self.context, self.data().addr()).is_ok() {
                ManuallyDrop::drop(&mut self.pages);
            }
        }
    }
}
