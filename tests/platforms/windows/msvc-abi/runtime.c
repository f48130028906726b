// What Rust's code for MSVC takes from Microsoft's static start-up library. Nothing reads either.
int _fltused;
const void *const type_info_vtable __asm__("\"??_7type_info@@6B@\"") = 0;
