//! Builds and installs seccomp filters.

use std::env::consts::ARCH;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// No condition on the arguments.
pub const ALWAYS: Vec<SeccompRule> = Vec::new();

/// A system call, and the rules of which any one makes it match.
pub type Call = (i64, Vec<SeccompRule>);

/// Makes one system call fail for the calling thread, and for no other.
pub fn refuse_to_this_thread(call: i64) -> Result<()> {
    refuse(libc::EPERM, &[(call, ALWAYS)])
}

/// Matches when the comparison holds for all of `values`.
pub fn rule(argument: u8, comparison: SeccompCmpOp, values: &[i32]) -> Result<SeccompRule> {
    all_of(&Vec::from_iter(values.iter().map(|&value| (argument, comparison.clone(), value))))
}

/// Matches when each argument compares so with its value, in the low 32 bits. The kernel reads no
/// more of the arguments that we filter.
pub fn all_of(conditions: &[(u8, SeccompCmpOp, i32)]) -> Result<SeccompRule> {
    let condition = |(argument, comparison, value): &(u8, SeccompCmpOp, i32)| {
        let value = value.cast_unsigned().into();
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, comparison.clone(), value)
    };
    Ok(SeccompRule::new(conditions.iter().map(condition).collect::<Result<_, _>>()?)?)
}

/// Makes these calls fail in the calling thread and its descendants, and allows all others.
pub fn refuse(errno: i32, refusals: &[Call]) -> Result<()> {
    let rules = refusals
        .iter()
        .flat_map(|(call, rules)| numbers(*call).into_iter().map(|number| (number, rules.clone())))
        .collect();
    let refusal = SeccompAction::Errno(errno.cast_unsigned());
    install(SeccompFilter::new(rules, SeccompAction::Allow, refusal, ARCH.try_into()?)?)
}

/// Makes every other call fail with `EPERM`. Of two entries for one call, the later counts.
pub fn allow_only(calls: Vec<Call>) -> Result<()> {
    let (rules, refusal) = (calls.into_iter().collect(), libc::EPERM.cast_unsigned());
    let (otherwise, on_match) = (SeccompAction::Errno(refusal), SeccompAction::Allow);
    install(SeccompFilter::new(rules, otherwise, on_match, ARCH.try_into()?)?)
}

/// seccompiler would use the `seccomp` call, which `@system-service` lacks before systemd 254.
#[expect(unsafe_code, reason = "no crate in use installs a filter through prctl")]
fn install(filter: SeccompFilter) -> Result<()> {
    let program = BpfProgram::try_from(filter)?;
    let (len, filter) = (program.len().try_into()?, program.as_ptr().cast_mut().cast());
    let header = libc::sock_fprog { len, filter };
    rustix::thread::set_no_new_privs(true)?;
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the header and its instructions outlive the call, which only reads them.
    nix::errno::Errno::result(unsafe {
        libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const header)
    })?;
    Ok(())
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
