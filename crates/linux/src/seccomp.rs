//! Builds and installs seccomp filters.

use std::env::consts::ARCH;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, apply_filter,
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
    let condition = |value: &i32| {
        let value = value.cast_unsigned().into();
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison.clone(), value)
    };
    Ok(SeccompRule::new(values.iter().map(condition).collect::<Result<_, _>>()?)?)
}

/// Makes these calls fail in the calling thread and its descendants, and allows all others.
pub fn refuse(errno: i32, refusals: &[Call]) -> Result<()> {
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
