//! Small eBPF programs, assembled by hand, that stand in for other tools'.

#![expect(unsafe_code, reason = "the `bpf` system call has no wrapper in libc")]

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

use crate::{Cgroup, bpf};

const PROG_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;

pub const SET: u8 = 0xb4;
pub const EXIT: u8 = 0x95;

/// `struct bpf_insn`, on a little-endian machine.
#[repr(C)]
pub struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: u32,
}

pub fn op(code: u8, target: u8, source: u8, offset: i16, immediate: u32) -> Instruction {
    Instruction { code, registers: source << 4 | target, offset, immediate }
}

/// A program that runs until this is dropped.
#[must_use]
pub struct Attached {
    pub program: OwnedFd,
    _link: OwnedFd,
}

/// `hook` is a `bpf_attach_type`.
pub fn attach(code: &[Instruction], hook: u32, cgroup: &Cgroup) -> Attached {
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        code: u64,
        license: u64,
        unused: [u32; 11],
        hook: u32,
    }
    let mut load = Load {
        // For packets, for sockets, or for socket addresses.
        kind: match hook {
            0 | 1 => 8,
            2 | 12 | 13 => 9,
            _ => 18,
        },
        length: code.len() as u32,
        code: code.as_ptr() as u64,
        license: c"MIT".as_ptr() as u64,
        unused: [0; 11],
        hook,
    };
    // SAFETY: both pointers in `load` are to data that outlives the call.
    let program = unsafe { bpf::open(PROG_LOAD, &mut load) }.expect("load a program");
    let cgroup = File::open(cgroup.path()).expect("open a cgroup");
    let mut link = [program.as_raw_fd() as u32, cgroup.as_raw_fd() as u32, hook, 0];
    // SAFETY: `link` holds no pointer.
    let _link = unsafe { bpf::open(LINK_CREATE, &mut link) }.expect("attach a program");
    Attached { program, _link }
}
