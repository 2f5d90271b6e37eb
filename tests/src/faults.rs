//! Failing the real binary at a chosen system call, through strace. It needs no hook in the product.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Lab, Outcome, tool};

/// A question mark lets a call be absent from an architecture.
const TRACED: &str = "bpf,?mkdir,mkdirat,?unlink,unlinkat,?rmdir,?rename,?renameat,renameat2";
/// The commands of `bpf` that change something which outlasts the process.
const WRITING: [&str; 8] = [
    "BPF_MAP_UPDATE_ELEM",
    "BPF_MAP_DELETE_ELEM",
    "BPF_MAP_UPDATE_BATCH",
    "BPF_MAP_DELETE_BATCH",
    "BPF_OBJ_PIN",
    "BPF_LINK_CREATE",
    "BPF_LINK_UPDATE",
    "BPF_LINK_DETACH",
];

/// What happens in place of a call.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fault {
    Kill,
    Error,
}

/// One call by which an apply changes the kernel's state.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Write {
    /// The command of `bpf`, or else the system call.
    pub name: String,
    call: String,
    /// Which use of that system call this is, counting from 1.
    ordinal: usize,
}

impl Lab {
    /// Applies a policy, which must succeed, and lists each write that this made.
    #[track_caller]
    pub fn trace_apply(&self, policy: &str) -> Vec<Write> {
        self.apply_through(self.strace(&[]), policy).succeeded();
        let calls = self.traced().into_iter().filter(|(_, line)| !line.contains(") = -1 "));
        let writes = |write: &Write| write.call != "bpf" || WRITING.contains(&write.name.as_str());
        calls.map(|(call, _)| call).filter(writes).collect()
    }

    /// Applies a policy, and injects a fault at the position of a traced write. Also returns the call
    /// that got the fault, which differs from that write if this apply took another course.
    #[track_caller]
    pub fn apply_with_fault(&self, policy: &str, fault: Fault, at: &Write) -> (Outcome, Write) {
        let (action, mark) = match fault {
            Fault::Kill => ("signal=KILL", "= ?"),
            Fault::Error => ("error=ENOMEM", "(INJECTED)"),
        };
        let option = format!("--inject={}:{action}:when={}", at.call, at.ordinal);
        let outcome = self.apply_through(self.strace(&[&option]), policy);
        let faulted = self.traced().into_iter().find(|(_, line)| line.ends_with(mark));
        let (faulted, _) = faulted.unwrap_or_else(|| panic!("no fault at {at:?}: {outcome:#?}"));
        (outcome, faulted)
    }

    fn strace(&self, options: &[&str]) -> Command {
        let mut command = self.command(tool("strace", "strace"));
        command.args(["-qq", "--columns=1", "--verbose=none", "--signal=none"]);
        command.arg(format!("--trace={TRACED}")).arg("--output").arg(self.trace_path());
        command.args(options).arg(self.enforcer_path());
        command
    }

    fn trace_path(&self) -> PathBuf {
        self.directory().join("trace")
    }

    /// Every call of the latest trace, with its line.
    fn traced(&self) -> Vec<(Write, String)> {
        let trace = fs::read_to_string(self.trace_path()).expect("read the trace");
        let mut seen = HashMap::new();
        let parse = |line: &str| {
            let (call, arguments) = line.split_once('(')?;
            let name = if call == "bpf" { arguments.split_once(',')?.0 } else { call };
            let ordinal = *seen.entry(call.to_owned()).and_modify(|count| *count += 1).or_insert(1);
            Some((Write { name: name.into(), call: call.into(), ordinal }, line.to_owned()))
        };
        trace.lines().filter_map(parse).collect()
    }
}
