//! The process as one program that exports nothing, since no ggml is looked for in it.

use std::ffi::{CStr, OsStr, c_void};
use std::iter::empty;
use std::path::Path;
use std::ptr::NonNull;

#[derive(PartialEq)]
pub struct Image;

impl Image {
    pub(in crate::os) fn duplicate(&self) -> Self {
        Self
    }

    pub fn path(&self) -> &Path {
        Path::new("")
    }

    pub fn is_program(&self) -> bool {
        true
    }

    pub fn contains(&self, _address: usize) -> bool {
        true
    }

    pub(in crate::os) fn soname(&self) -> Option<&OsStr> {
        None
    }

    pub(in crate::os) fn needed(&self) -> impl Iterator<Item = &OsStr> {
        empty()
    }

    pub fn find(&self, _name: &CStr) -> Option<NonNull<c_void>> {
        None
    }

    pub fn exports(&self) -> impl Iterator<Item = &CStr> {
        empty()
    }

    pub fn is_bound_to(&self, _library: &Self) -> bool {
        false
    }
}
