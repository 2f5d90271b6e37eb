//! The checked-in programs fit the stack of the oldest supported kernel.
//!
//! Linux 6.1 rounds each frame up to 32 bytes, and allows 512 for a chain of calls. A current kernel
//! is more generous, so loading the programs there proves nothing about this.

use std::collections::BTreeSet;

use aya_obj::Object;
use aya_obj::generated::{
    BPF_ADD, BPF_ALU, BPF_ALU64, BPF_CALL, BPF_JMP, BPF_LDX, BPF_MOV, BPF_PSEUDO_CALL, BPF_ST,
    BPF_STX, BPF_X, bpf_insn,
};

const LIMIT: u32 = 512;
const FRAME_UNIT: u32 = 32;
const FRAME_POINTER: u8 = 10;
const CLASS_MASK: u32 = 7;

/// Where the instruction at `index` leads, if it calls another function of the program.
fn callee(code: &[bpf_insn], index: usize) -> Option<usize> {
    let call = code[index];
    (u32::from(call.code) == BPF_JMP | BPF_CALL && u32::from(call.src_reg()) == BPF_PSEUDO_CALL)
        .then(|| index.strict_add_signed(call.imm as isize + 1))
}

/// The deepest byte that a function reads, writes or takes the address of.
fn frame(function: &[bpf_insn]) -> u32 {
    let (mut deepest, mut copies) = (0, BTreeSet::new());
    for instruction in function {
        let (code, to, from) =
            (u32::from(instruction.code), instruction.dst_reg(), instruction.src_reg());
        let offset = match code & CLASS_MASK {
            BPF_LDX if from == FRAME_POINTER => instruction.off.into(),
            BPF_ST | BPF_STX if to == FRAME_POINTER => instruction.off.into(),
            _ if code == BPF_ALU64 | BPF_ADD && copies.contains(&to) => instruction.imm,
            _ => 0,
        };
        deepest = deepest.min(offset);
        if code == BPF_ALU64 | BPF_MOV | BPF_X && from == FRAME_POINTER {
            copies.insert(to);
        } else if matches!(code & CLASS_MASK, BPF_LDX | BPF_ALU | BPF_ALU64) {
            copies.remove(&to);
        }
    }
    deepest.unsigned_abs()
}

/// The stack of the deepest chain that begins with the function at `start`.
fn chain(code: &[bpf_insn], start: usize) -> u32 {
    let starts = (0..code.len()).filter_map(|index| callee(code, index));
    let end = starts.filter(|&next| next > start).min().unwrap_or(code.len());
    let callees = BTreeSet::from_iter((start..end).filter_map(|index| callee(code, index)));
    let below = callees.into_iter().map(|next| chain(code, next)).max();
    frame(&code[start..end]).max(1).next_multiple_of(FRAME_UNIT) + below.unwrap_or(0)
}

#[test]
fn no_chain_of_calls_needs_more_stack_than_linux_6_1_allows() {
    for file in [
        "enforcer.bpf.o",
        "enforcer-basic.bpf.o",
        "enforcer-debug.bpf.o",
        "ancestry/ancestry.bpf.o",
    ] {
        let bytes = std::fs::read(format!("{}/src/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let mut object = Object::parse(&bytes).unwrap();
        let sections = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_calls(&sections).unwrap();
        let stacks = Vec::from_iter(object.programs.iter().map(|(name, program)| {
            (chain(&object.functions[&program.function_key()].instructions, 0), name)
        }));
        let (stack, program) = stacks.into_iter().max().unwrap();
        assert!(stack > FRAME_UNIT, "found no use of the stack in {file}");
        assert!(stack <= LIMIT, "`{program}` in {file} needs {stack} bytes");
    }
}
