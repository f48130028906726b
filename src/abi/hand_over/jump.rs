//! The stubs' machine code. A stub puts its [`Binding`]'s address in a register that no call from C passes anything in, and
//! jumps to the binding's target.

use super::destination::{self, Export};
#[cfg(target_os = "linux")]
use crate::ggml::{callers::Call, stock};
use std::arch::naked_asm;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

// The linker would otherwise export the names that it gives to the ends of the bindings' section.
#[cfg(target_os = "linux")]
std::arch::global_asm!(".hidden __start_ferry_bindings", ".hidden __stop_ferry_bindings");

/// The machine code expects the target first.
#[repr(C)]
pub struct Binding {
    /// [`ask`] at first. In a Ferry that gets no other ggml's calls, then the destination itself.
    target: AtomicPtr<c_void>,
    export: Export,
}

// SAFETY: the export's body is the address of a function, and never changes.
unsafe impl Sync for Binding {}

impl Binding {
    /// `name` ends in a NUL.
    pub const fn new(name: &'static str, body: *mut c_void) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the name lacks its NUL") };
        Self { target: AtomicPtr::new(ask as *mut c_void), export: Export { name, body } }
    }

    /// Every stub's.
    #[cfg(target_os = "linux")]
    fn all() -> &'static [Self] {
        unsafe extern "C" {
            static __start_ferry_bindings: [u8; 0];
            static __stop_ferry_bindings: [u8; 0];
        }
        let (start, stop) = ((&raw const __start_ferry_bindings).addr(), (&raw const __stop_ferry_bindings).addr());
        let count = (stop - start) / size_of::<Self>();
        // SAFETY: the linker gives these names to the ends of a section that holds only bindings.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), count) }
    }

    /// Threads that get here together all store the same. The callees are libffi's register, and a compiler's.
    #[cfg_attr(windows, expect(unused_variables, reason = "only one ggml's calls come here"))]
    extern "C" fn resolve(&self, return_address: usize, callee: usize, other_callee: usize) -> *mut c_void {
        if let Some(function) = destination::on_trial(self.export) {
            return function;
        }
        #[cfg(target_os = "linux")]
        if !stock::gets_all_calls() {
            let call = Call::new(self.export.name, return_address, [callee, other_callee]);
            return destination::routed(&call, self.export, Self::all().iter().map(|each| each.export));
        }
        let function = destination::own(self.export);
        self.target.store(function, Ordering::Release);
        function
    }
}

/// Defines `$function`, and exports a stub under its name.
macro_rules! stub {
    ($name:ident, $function:item) => {
        $function

        const _: () = {
            use $crate::abi::hand_over::jump::Binding;
            #[cfg_attr(target_os = "linux", unsafe(link_section = "ferry_bindings"))]
            static BINDING: Binding = Binding::new(concat!(stringify!($name), "\0"), $name as *mut _);

            // SAFETY: it changes only scratch registers, and goes on to a function that takes the caller's arguments.
            #[unsafe(naked)]
            #[unsafe(export_name = stringify!($name))]
            extern "C-unwind" fn stub() {
                #[cfg(windows)]
                std::arch::naked_asm!("lea r10, [rip + {0}]", "jmp [r10]", sym BINDING);
                #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
                std::arch::naked_asm!("mov r10, [rip + {0}@GOTPCREL]", "jmp [r10]", sym BINDING);
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!(
                    // `bti c`: a stub is called through a pointer or the PLT.
                    "hint #34",
                    // Not through the GOT: GNU ld drops the addend that some assemblers give a local symbol's entry.
                    ".hidden {0}",
                    "adrp x16, {0}",
                    "add x16, x16, :lo12:{0}",
                    "ldar x17, [x16]",
                    "br x17",
                    sym BINDING,
                );
            }
        };
    };
}
pub(in crate::abi) use stub;

/// Calls [`Binding::resolve`] with every register that can hold an argument saved, and jumps to the result.
#[cfg(windows)]
#[unsafe(naked)]
unsafe extern "C" fn ask() {
    naked_asm!(
        // Four words for the callee, four vectors, and one word that aligns the stack.
        ".irp register, rcx, rdx, r8, r9; push \\register; .endr",
        "sub rsp, 104",
        ".irp n, 0, 1, 2, 3; movaps [rsp + 32 + 16 * \\n], xmm\\n; .endr",
        "mov rcx, r10",
        "call {resolve}",
        ".irp n, 0, 1, 2, 3; movaps xmm\\n, [rsp + 32 + 16 * \\n]; .endr",
        "add rsp, 104",
        ".irp register, r9, r8, rdx, rcx; pop \\register; .endr",
        "jmp rax",
        resolve = sym Binding::resolve,
    )
}

/// Calls [`Binding::resolve`] with every register that can hold an argument saved, and jumps to the result.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[unsafe(naked)]
unsafe extern "C" fn ask() {
    naked_asm!(
        // With the return address, seven words leave the stack aligned to 16 bytes.
        ".irp register, rax, rdi, rsi, rdx, rcx, r8, r9; push \\register; .endr",
        "sub rsp, 128",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movaps [rsp + 16 * \\n], xmm\\n; .endr",
        "mov rdi, r10",
        "mov rsi, [rsp + 128 + 7 * 8]",
        "mov rdx, r11",
        "mov rcx, rax",
        "call {resolve}",
        "mov r11, rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
        "add rsp, 128",
        ".irp register, r9, r8, rcx, rdx, rsi, rdi, rax; pop \\register; .endr",
        "jmp r11",
        resolve = sym Binding::resolve,
    )
}

/// Calls [`Binding::resolve`] with every register that can hold an argument saved, and jumps to the result.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn ask() {
    naked_asm!(
        "hint #34",
        "sub sp, sp, #208",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; str q\\n, [sp, #16 * \\n]; str x\\n, [sp, #128 + 8 * \\n]; .endr",
        "stp x8, x30, [sp, #192]",
        "mov x0, x16",
        "mov x1, x30",
        "mov x2, x9",
        "mov x3, x8",
        "bl {resolve}",
        "mov x17, x0",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; ldr q\\n, [sp, #16 * \\n]; ldr x\\n, [sp, #128 + 8 * \\n]; .endr",
        "ldp x8, x30, [sp, #192]",
        "add sp, sp, #208",
        "br x17",
        resolve = sym Binding::resolve,
    )
}
