//! Refuses the system calls that lead around the cgroup's hooks. Everything else is allowed.
//!
//! Arguments are compared in their low 32 bits, which is all that the kernel reads of them.
//! A call through a foreign ABI kills the process: on i386, `socketcall` keeps its arguments in
//! memory, where no filter can read them.

use std::env::consts::ARCH;

use anyhow::Result;
use seccompiler::SeccompCmpOp::{Eq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, apply_filter,
};

/// Netlink stays in the kernel, and libc needs it to list interfaces.
const FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
const ALWAYS: Vec<SeccompRule> = Vec::new();

/// A system call, and the rules of which any one refuses it.
type Refusal = (i64, Vec<SeccompRule>);

pub(super) fn install() -> Result<()> {
    let typing = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| rule(1, Eq, &[request as i32]));
    refuse(
        libc::EPERM,
        &[
            (libc::SYS_socket, vec![rule(0, Ne, &FAMILIES)?]),
            (libc::SYS_socketpair, vec![rule(0, Ne, &[libc::AF_UNIX])?]),
            // A ring makes sockets without the `socket` call.
            (libc::SYS_io_uring_setup, ALWAYS),
            (libc::SYS_io_uring_enter, ALWAYS),
            (libc::SYS_io_uring_register, ALWAYS),
            // These type into the terminal, for the caller's unconfined shell to run.
            (libc::SYS_ioctl, typing.into_iter().collect::<Result<_>>()?),
        ],
    )?;
    // CLONE_INTO_CGROUP ignores read-only mounts, and its flag is out of a filter's sight.
    // ENOSYS makes libc fall back to `clone`.
    refuse(libc::ENOSYS, &[(libc::SYS_clone3, ALWAYS)])
}

/// Makes one system call fail for the calling thread, and for no other.
pub fn refuse_to_this_thread(call: i64) -> Result<()> {
    refuse(libc::EPERM, &[(call, ALWAYS)])
}

/// Matches when the comparison holds for all of `values`.
fn rule(argument: u8, comparison: SeccompCmpOp, values: &[i32]) -> Result<SeccompRule> {
    let condition = |value: &i32| {
        let value = value.cast_unsigned().into();
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison.clone(), value)
    };
    Ok(SeccompRule::new(values.iter().map(condition).collect::<Result<_, _>>()?)?)
}

fn refuse(errno: i32, refusals: &[Refusal]) -> Result<()> {
    let rules = refusals
        .iter()
        .flat_map(|(call, rules)| numbers(*call).into_iter().map(|number| (number, rules.clone())))
        .collect();
    let refusal = SeccompAction::Errno(errno.cast_unsigned());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, ARCH.try_into()?)?;
    Ok(apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// Every number that reaches `call`. x32 passes for x86-64 in a filter's architecture check.
fn numbers(call: i64) -> Vec<i64> {
    const X32: i64 = 0x4000_0000;
    const X32_IOCTL: i64 = 514;
    match ARCH {
        "x86_64" if call == libc::SYS_ioctl => vec![call, X32 | call, X32 | X32_IOCTL],
        "x86_64" => vec![call, X32 | call],
        _ => vec![call],
    }
}
