//! ggml's names for the handles.
#![allow(non_camel_case_types)]

pub type ggml_backend_reg_t = Option<crate::host::Registry>;
