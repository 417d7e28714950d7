//! Variadic entry points, which stable Rust cannot define. A naked prologue builds the `va_list`
//! that the System V ABI (§3.5.7) describes, and hands it to an ordinary function.

/// The size of the six integer registers that carry arguments.
const REGISTER_BYTES: u32 = 48;

#[repr(C)]
pub(crate) struct VaList {
    integer_offset: u32,
    float_offset: u32,
    stack: *const usize,
    registers: *const u8,
}

impl VaList {
    /// Returns the next argument, which must be an integer or a pointer. The list begins with the
    /// named arguments.
    pub(crate) unsafe fn next(&mut self) -> usize {
        if self.integer_offset < REGISTER_BYTES {
            let value = self.registers.add(self.integer_offset as usize).cast::<usize>().read();
            self.integer_offset += 8;
            value
        } else {
            self.stack = self.stack.add(1);
            self.stack.sub(1).read()
        }
    }
}

/// Exports `$name`, which calls `unsafe extern "C-unwind" fn $body(&mut VaList) -> c_int`.
macro_rules! variadic {
    ($name:ident => $body:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub(super) unsafe extern "C-unwind" fn $name() -> std::ffi::c_int {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 200",
                ".cfi_adjust_cfa_offset 200",
                "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
                "movaps [rsp + 48], xmm0; movaps [rsp + 64], xmm1; movaps [rsp + 80], xmm2",
                "movaps [rsp + 96], xmm3; movaps [rsp + 112], xmm4; movaps [rsp + 128], xmm5",
                "movaps [rsp + 144], xmm6; movaps [rsp + 160], xmm7",
                "mov dword ptr [rsp + 176], 0; mov dword ptr [rsp + 180], 48",
                "lea rax, [rsp + 208]; mov [rsp + 184], rax; mov [rsp + 192], rsp",
                "lea rdi, [rsp + 176]",
                "call {body}",
                "add rsp, 200",
                ".cfi_adjust_cfa_offset -200",
                "ret",
                ".cfi_endproc",
                body = sym $body,
            )
        }
    };
}

pub(crate) use variadic;
