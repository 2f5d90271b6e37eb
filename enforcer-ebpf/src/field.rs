//! Reads the fields of contexts and sockets, and writes those of a call's address.
//!
//! The verifier allows each only at its own size, and at a constant offset from the pointer. The
//! compiler would merge similar loads into one with a computed address, even volatile ones, so
//! each load is written out as its instruction.

macro_rules! load {
    ($pointer:expr, $struct:ident.$field:ident + $extra:literal, $width:literal) => {{
        let (pointer, value): (*mut $struct, u64);
        pointer = $pointer;
        // SAFETY: the kernel gave this pointer to the program, and the verifier checks the access.
        unsafe {
            core::arch::asm!(
                concat!("{value} = *(", $width, " *)({pointer} + {offset})"),
                value = lateout(reg) value,
                pointer = in(reg) pointer,
                offset = const core::mem::offset_of!($struct, $field) + $extra,
                options(nostack, readonly),
            );
        }
        value
    }};
}

/// A load of 32 bits or fewer, which leaves the rest of its register zero. Unless it is told so, the
/// compiler clears that half again before each use.
macro_rules! narrow {
    ($pointer:expr, $struct:ident.$field:ident + $extra:literal, $width:literal) => {{
        let value = $crate::field::load!($pointer, $struct.$field + $extra, $width);
        // SAFETY: the instruction extends its value with zeros.
        unsafe { core::hint::assert_unchecked(value >> 32 == 0) };
        value as u32
    }};
}

/// Writes 32 bits.
macro_rules! store {
    ($pointer:expr, $struct:ident.$field:ident + $extra:literal, $value:expr) => {{
        let (pointer, value): (*mut $struct, u32) = ($pointer, $value);
        // SAFETY: the kernel gave this pointer to the program, and the verifier checks the access.
        unsafe {
            core::arch::asm!(
                "*(u32 *)({pointer} + {offset}) = {value}",
                value = in(reg) u64::from(value),
                pointer = in(reg) pointer,
                offset = const core::mem::offset_of!($struct, $field) + $extra,
                options(nostack),
            );
        }
    }};
}

/// A number, of 32 bits unless a width is given.
macro_rules! field {
    ($pointer:expr, $struct:ident.$field:ident) => {
        $crate::field::field!($pointer, $struct.$field, "u32")
    };
    ($pointer:expr, $struct:ident.$field:ident, $width:literal) => {
        $crate::field::narrow!($pointer, $struct.$field + 0, $width)
    };
}

/// A pointer to a socket.
macro_rules! socket_field {
    ($pointer:expr, $struct:ident.$field:ident) => {
        $crate::field::load!($pointer, $struct.$field + 0, "u64")
            as *mut aya_ebpf::bindings::bpf_sock
    };
}

/// The start or the end of a packet's bytes.
macro_rules! pointer_field {
    ($pointer:expr, $struct:ident.$field:ident) => {
        $crate::field::load!($pointer, $struct.$field + 0, "u32") as *const u8
    };
}

/// An IPv6 address.
macro_rules! address {
    ($pointer:expr, $struct:ident.$field:ident) => {
        enforcer_common::Address([
            $crate::field::narrow!($pointer, $struct.$field + 0, "u32"),
            $crate::field::narrow!($pointer, $struct.$field + 4, "u32"),
            $crate::field::narrow!($pointer, $struct.$field + 8, "u32"),
            $crate::field::narrow!($pointer, $struct.$field + 12, "u32"),
        ])
    };
}

pub(crate) use {address, field, load, narrow, pointer_field, socket_field, store};
