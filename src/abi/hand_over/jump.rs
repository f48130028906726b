//! The stubs' machine code. A stub puts its [`Binding`]'s address in a register that no call may pass anything in, and
//! jumps to the binding's target.

use std::arch::naked_asm;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

#[repr(C)]
pub struct Binding {
    /// [`first_call`], until it is known where calls go. The stubs expect it first.
    target: AtomicPtr<c_void>,
    own: *mut c_void,
    name: &'static CStr,
}

// SAFETY: `own` is the address of a function, and never changes.
unsafe impl Sync for Binding {}

impl Binding {
    /// `name` ends in a NUL.
    pub const fn new(name: &'static str, own: *mut c_void) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the name lacks its NUL") };
        Self { target: AtomicPtr::new(first_call as *mut c_void), own, name }
    }

    /// Threads that get here together all find the same target.
    extern "C" fn bind(&self) -> *mut c_void {
        let target = super::destination(self.name, self.own);
        target.inspect(|&target| self.target.store(target, Ordering::Release)).unwrap_or(self.own)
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
                std::arch::naked_asm!("mov r11, [rip + {0}@GOTPCREL]", "jmp [r11]", sym BINDING);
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

/// Calls [`Binding::bind`] with every register that can hold an argument saved, and jumps to the result.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn first_call() {
    naked_asm!(
        // With the return address, seven words leave the stack aligned to 16 bytes.
        ".irp register, rax, rdi, rsi, rdx, rcx, r8, r9; push \\register; .endr",
        "sub rsp, 128",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movaps [rsp + 16 * \\n], xmm\\n; .endr",
        "mov rdi, r11",
        "call {bind}",
        "mov r11, rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
        "add rsp, 128",
        ".irp register, r9, r8, rcx, rdx, rsi, rdi, rax; pop \\register; .endr",
        "jmp r11",
        bind = sym Binding::bind,
    )
}

/// Calls [`Binding::bind`] with every register that can hold an argument saved, and jumps to the result.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn first_call() {
    naked_asm!(
        // `bti c`, which processors without branch protection ignore.
        "hint #34",
        "sub sp, sp, #208",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; str q\\n, [sp, #16 * \\n]; str x\\n, [sp, #128 + 8 * \\n]; .endr",
        "stp x8, x30, [sp, #192]",
        "mov x0, x16",
        "bl {bind}",
        "mov x17, x0",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; ldr q\\n, [sp, #16 * \\n]; ldr x\\n, [sp, #128 + 8 * \\n]; .endr",
        "ldp x8, x30, [sp, #192]",
        "add sp, sp, #208",
        "br x17",
        bind = sym Binding::bind,
    )
}
