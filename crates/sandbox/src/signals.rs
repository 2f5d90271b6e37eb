//! The supervisor's own signal state: what it takes over, what the command gets back, and how it
//! stops or dies of the same signal as the command.
//!
//! The supervisor installs no handler. It blocks everything and reads a signalfd, so that ignored
//! signals stay ignored for the command. Signals are plain numbers here, to include real-time ones.
#![expect(unsafe_code, reason = "signal dispositions, and signals that nix has no name for")]

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, ptr};

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

static CALLER_IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so the caller's choice is read before that.
#[used]
#[unsafe(link_section = ".init_array")]
static RECORD_SIGPIPE: extern "C" fn() = {
    extern "C" fn record() {
        // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only fills it.
        let ignored = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGPIPE, ptr::null(), &raw mut action);
            action.sa_sigaction == libc::SIG_IGN
        };
        CALLER_IGNORES_SIGPIPE.store(ignored, Ordering::Relaxed);
    }
    record
};

pub(super) struct Signals {
    pub(super) queue: SignalFd,
    callers_mask: SigSet,
    caller_ignores_sigchld: bool,
}

impl Signals {
    pub(super) fn take_over() -> nix::Result<Self> {
        let all = SigSet::all();
        Ok(Self {
            callers_mask: all.thread_swap_mask(SigmaskHow::SIG_SETMASK)?,
            // While SIGCHLD is ignored, the kernel throws exit statuses away.
            caller_ignores_sigchld: set_ignored(Signal::SIGCHLD, false)?,
            queue: SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
        })
    }

    /// In the child.
    pub(super) fn restore(&self) -> nix::Result<()> {
        set_ignored(Signal::SIGCHLD, self.caller_ignores_sigchld)?;
        set_ignored(Signal::SIGPIPE, CALLER_IGNORES_SIGPIPE.load(Ordering::Relaxed))?;
        self.callers_mask.thread_set_mask()
    }
}

/// Returns whether it was ignored before.
fn set_ignored(which: Signal, ignored: bool) -> nix::Result<bool> {
    let handler = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither disposition runs any code.
    Ok(matches!(unsafe { signal(which, handler) }?, SigHandler::SigIgn))
}

/// Takes a signal's default action. After a stop, returns once continued.
pub(super) fn raise_default(signal: i32) {
    // SAFETY: the default disposition runs no code, and the set is initialised before its use.
    unsafe {
        let mut only: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&raw mut only);
        libc::sigaddset(&raw mut only, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const only, ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const only, ptr::null_mut());
    }
}

/// Returns the command's exit code, or dies of the signal that it died of.
///
/// A shell tells the two apart: it leaves a loop only if SIGINT really killed its child.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(libc::WEXITSTATUS(status.into_raw()) as u8);
    };
    linux::stderr::flush();
    // Our core would hold the caller's environment, and might overwrite the command's own.
    if set_dumpable_behavior(DumpableBehavior::NotDumpable).is_ok() {
        raise_default(signal);
    }
    // Process 1 of a container cannot kill itself.
    ExitCode::from(128 + signal as u8)
}
