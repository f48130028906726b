//! The list of settings.

use super::entry;
use super::{apply, routed};
use crate::ggml;
use std::ffi::{CString, c_char, c_void};

/// An environment variable that concerns Ferry. Later versions may add fields at the end.
#[allow(non_camel_case_types)]
#[repr(C)]
pub struct ferry_setting {
    pub name: *const c_char,
    /// The values that it takes, in words. NULL if the name is no setting's, but close to one.
    pub accepts: *const c_char,
    /// NULL if it is not set.
    pub value: *const c_char,
    /// Why it is ignored or may not mean what was intended, or NULL.
    pub warning: *const c_char,
}

/// Calls `visit` with each setting as the environment has it now, and then with each variable that looks like a mistyped
/// one. The texts last for that call. It needs no ggml in the process, and does nothing if `visit` is NULL.
#[apply(routed!)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ferry_settings_visit(
    visit: Option<unsafe extern "C-unwind" fn(setting: *const ferry_setting, user_data: *mut c_void)>,
    user_data: *mut c_void,
) {
    entry(|| {
        let Some(visit) = visit else { return };
        for listed in ggml::settings::entries() {
            let texts = [Some(listed.name), listed.accepts, listed.value, listed.warning];
            let texts = texts.map(|text| text.map(|text| CString::new(text).expect("the environment holds no NUL")));
            let [name, accepts, value, warning] =
                texts.each_ref().map(|text| text.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()));
            // SAFETY: the callback takes its own user data, and `texts` outlives the call.
            unsafe { visit(&ferry_setting { name, accepts, value, warning }, user_data) }
        }
    })
}
