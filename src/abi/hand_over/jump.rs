//! The stubs' machine code. A stub puts its [`Binding`]'s address in a register that no call from C passes anything in, and
//! jumps to the binding's target.

use super::Scope;
use std::arch::naked_asm;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

/// The return addresses of calls that are known to be of this Ferry's own ggml, each at the index of its low bits. A
/// call from anywhere else may be the first sign of another ggml.
static CALL_SITES: [AtomicUsize; 2048] = [const { AtomicUsize::new(0) }; 2048];

/// The machine code expects the first two fields where they are.
#[repr(C)]
pub struct Binding {
    /// [`ask`] at first. Then [`check_caller`] or, in a Ferry that gets no other ggml's calls, the destination itself.
    target: AtomicPtr<c_void>,
    /// Where calls from [`CALL_SITES`] go.
    destination: AtomicPtr<c_void>,
    own: *mut c_void,
    name: &'static CStr,
}

// SAFETY: `own` is the address of a function, and never changes.
unsafe impl Sync for Binding {}

impl Binding {
    /// `name` ends in a NUL.
    pub const fn new(name: &'static str, own: *mut c_void) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the name lacks its NUL") };
        let ask = ask as *mut c_void;
        Self { target: AtomicPtr::new(ask), destination: AtomicPtr::new(ask), own, name }
    }

    /// Threads that get here together all store the same. `callee` and `other_callee` are the registers that calls
    /// through a pointer tend to use: libffi's, and a compiler's.
    extern "C" fn resolve(&self, caller: usize, callee: usize, other_callee: usize) -> *mut c_void {
        let forget = || CALL_SITES.iter().for_each(|site| site.store(0, Ordering::Relaxed));
        let (function, scope) = super::destination(self.name, self.own, caller, &[callee, other_callee], forget);
        match scope {
            Scope::ThisCall => {}
            Scope::CallSite => {
                self.destination.store(function, Ordering::Release);
                self.target.store(check_caller as *mut c_void, Ordering::Release);
                CALL_SITES[caller % CALL_SITES.len()].store(caller, Ordering::Relaxed);
            }
            Scope::AllCalls => self.target.store(function, Ordering::Release),
        }
        function
    }
}

/// Defines `$function`, and exports a stub under its name.
macro_rules! stub {
    ($name:ident, $function:item) => {
        $function

        const _: () = {
            use $crate::abi::hand_over::jump::Binding;
            static BINDING: Binding = Binding::new(concat!(stringify!($name), "\0"), $name as *mut _);

            // SAFETY: it changes only scratch registers, and goes on to a function that takes the caller's arguments.
            #[unsafe(naked)]
            #[unsafe(export_name = stringify!($name))]
            extern "C-unwind" fn stub() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!("mov r10, [rip + {0}@GOTPCREL]", "jmp [r10]", sym BINDING);
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!(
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

/// Jumps to the binding's destination if the caller is among [`CALL_SITES`], and otherwise to [`ask`].
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn check_caller() {
    naked_asm!(
        "push rax",
        "mov eax, [rsp + 8]",
        "and eax, {mask}",
        "shl eax, 3",
        "add rax, [rip + {sites}@GOTPCREL]",
        "mov rax, [rax]",
        "cmp rax, [rsp + 8]",
        "pop rax",
        "jne {ask}",
        "jmp [r10 + 8]",
        mask = const CALL_SITES.len() - 1,
        sites = sym CALL_SITES,
        ask = sym ask,
    )
}

/// Calls [`Binding::resolve`] with every register that can hold an argument saved, and jumps to the result.
#[cfg(target_arch = "x86_64")]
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

/// Jumps to the binding's destination if the caller is among [`CALL_SITES`], and otherwise to [`ask`].
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn check_caller() {
    naked_asm!(
        // `bti c`, which processors without branch protection ignore.
        "hint #34",
        ".hidden {sites}",
        "adrp x17, {sites}",
        "add x17, x17, :lo12:{sites}",
        "and x15, x30, #{mask}",
        "ldr x17, [x17, x15, lsl #3]",
        "cmp x17, x30",
        "b.eq 1f",
        "b {ask}",
        "1: add x17, x16, #8",
        "ldar x17, [x17]",
        "br x17",
        mask = const CALL_SITES.len() - 1,
        sites = sym CALL_SITES,
        ask = sym ask,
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
