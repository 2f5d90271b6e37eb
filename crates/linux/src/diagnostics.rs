//! Prints the project's `tracing` events on standard error, each as `enforcer: MESSAGE`.
//!
//! A message is written in one piece, so it cannot mix with a confined command's output. In a
//! command that enforces, writing never waits: see [`crate::stderr`].

use std::fmt::{Debug, Write};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::stderr;

/// The events of dependencies are left out, since they may quote an agent's bytes unescaped.
const OUR_CRATES: [&str; 8] =
    ["audit", "broker", "enforcer", "kubernetes", "linux", "loader", "report", "sandbox"];

struct Printer;

pub fn print_to_stderr() {
    // This fails only if it has been done already.
    let _ = tracing::subscriber::set_global_default(Printer);
}

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let origin = metadata.target().split("::").next().unwrap_or_default();
        metadata.is_event() && OUR_CRATES.contains(&origin)
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = String::from("enforcer: ");
        if *event.metadata().level() == Level::WARN {
            message += "warning: ";
        }
        event.record(&mut |_: &Field, text: &dyn Debug| {
            let _ = write!(message, "{text:?}");
        });
        stderr::write(&(message + "\n"));
    }

    // No span is enabled, so none of these is called.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// A process's limits can fail almost any step, and the error's own words do not name them.
pub fn limit_help(error: &anyhow::Error) -> &'static str {
    let cause = error.root_cause();
    let errno = (cause.downcast_ref().and_then(std::io::Error::raw_os_error))
        .or_else(|| cause.downcast_ref().map(|errno: &nix::Error| *errno as i32))
        .or_else(|| cause.downcast_ref().copied().map(rustix::io::Errno::raw_os_error));
    match errno {
        Some(libc::EMFILE) => "\nhelp: raise `ulimit -n`, or `LimitNOFILE=`",
        Some(libc::EAGAIN) => "\nhelp: if threads have run out, raise `pids.max`, or `TasksMax=`",
        _ => "",
    }
}
