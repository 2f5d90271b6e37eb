//! Makes a panic on any thread end the whole process.
//!
//! A process that has lost one thread still looks well, while it keeps no records or follows no
//! cluster. Enforcement is pinned in the kernel, so ending changes no verdict.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{panic, process, thread};

use crate::stderr;
use tracing::info;

static KILL_SWITCH: OnceLock<File> = OnceLock::new();
static IS_ENDING: AtomicBool = AtomicBool::new(false);

pub fn end_the_process() {
    let (owner, usual) = (process::id(), panic::take_hook());
    panic::set_hook(Box::new(move |panic| {
        // A forked child has none of our threads, and reports to its parent in a way of its own.
        if process::id() != owner {
            return usual(panic);
        }
        IS_ENDING.store(true, SeqCst);
        if let Some(mut switch) = KILL_SWITCH.get() {
            // If this fails, the command stays confined until the next run cleans up.
            let _ = switch.write_all(b"1");
            // The core of a `run` would hold the caller's environment.
            let _ = nix::sys::prctl::set_dumpable(false);
        }
        info!(
            "the thread `{}` {panic}\n\
             help: this is a bug, so please report it; what was confined stays confined",
            thread::current().name().unwrap_or("unnamed")
        );
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            info!("backtrace:\n{backtrace}");
        }
        stderr::flush();
        process::abort();
    }));
}

/// Given a cgroup's `cgroup.kill`, makes a panic end its processes too, so that none runs unrecorded.
pub fn also_kill(switch: File) {
    // A process runs only one command.
    let _ = KILL_SWITCH.set(switch);
}

/// Never returns if another thread has panicked. A command that the panic killed must not be taken
/// for one that ended by itself.
pub fn yield_to_panic() {
    while IS_ENDING.load(SeqCst) {
        thread::park();
    }
}
