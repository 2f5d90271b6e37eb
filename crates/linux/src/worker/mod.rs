//! Worker processes: children of the controller that read hostile bytes, and hold no privilege.
//!
//! A worker is this same program, started as `enforcer worker ROLE`. Its standard input is a
//! [`Channel`] to the controller, and whatever it prints goes through the controller too. It reads
//! its set-up, gives up its privilege, and only then looks at anything that a workload could
//! influence. One that keeps root's uid does that with [`confine`].

mod channel;
mod confinement;

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

pub use self::channel::Channel;
pub use self::confinement::{
    Access, confine, empty_bounding_set, empty_bounding_set_if_permitted, restrict_bpf_to_elements,
    succeeds_without_capabilities,
};
use crate::stderr;
use crate::text::printable;

/// The rest of a longer line that a worker prints is dropped.
const MAX_LINE_BYTES: u64 = 4096;
/// How long a worker may be silent when it ought to speak, before it is given up on.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// The controller's handle on a worker. Dropping it kills the worker.
pub struct Worker {
    pub channel: Channel,
    process: Child,
    /// What it prints, until [`Self::relay_output`] gives that to a thread.
    output: Option<PipeReader>,
    relay: Option<JoinHandle<()>>,
    outlasts_us: bool,
}

/// The workers that were started ahead of their use, with their roles.
static AHEAD: Mutex<Vec<(&str, Worker)>> = Mutex::new(Vec::new());

impl Worker {
    /// Starts the worker that the next [`Self::spawn`] of this role will give, so that the kernel loads its
    /// program while the caller does other work. It does nothing until it is sent its set-up.
    pub fn spawn_ahead(role: &'static str, is_passed_on: impl Fn(&str) -> bool) {
        // If this fails, that call tries again and says why.
        let worker = Self::spawn(role, is_passed_on).map(|worker| (role, worker));
        AHEAD.lock().unwrap_or_else(PoisonError::into_inner).extend(worker);
    }

    /// Starts a worker with those of our variables that `is_passed_on` accepts. It starts no thread.
    ///
    /// The worker is killed when the calling thread ends.
    pub fn spawn(role: &str, is_passed_on: impl Fn(&str) -> bool) -> io::Result<Self> {
        let mut ahead = AHEAD.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(place) = ahead.iter().position(|(its_role, _)| *its_role == role) {
            return Ok(ahead.remove(place).1);
        }
        drop(ahead);
        let ((channel, its_channel), (output, its_output)) = (Channel::pair()?, io::pipe()?);
        let wanted =
            |name: &OsStr| name.to_str().is_some_and(|n| n == "RUST_BACKTRACE" || is_passed_on(n));
        let mut command = Command::new("/proc/self/exe");
        command.arg0("enforcer").args(["worker", role]);
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| wanted(name)));
        // Ctrl-C is for the controller or its command, which need their workers in order to end well.
        command.process_group(0);
        command
            .stdin(OwnedFd::from(its_channel))
            .stdout(its_output.try_clone()?)
            .stderr(its_output);
        Ok(Self {
            channel,
            process: command.spawn()?,
            output: Some(output),
            relay: None,
            outlasts_us: false,
        })
    }

    /// Starts the thread that passes on what the worker prints.
    pub fn relay_output(&mut self) -> io::Result<()> {
        if let Some(output) = self.output.take() {
            self.relay = Some(thread::Builder::new().name("relay".into()).spawn(|| relay(output))?);
        }
        Ok(())
    }

    /// Keeps a drop from killing it. The worker itself must undo [`die_with_controller`].
    pub fn let_outlast_us(&mut self) {
        self.outlasts_us = true;
    }

    /// The worker's next message, which must come within [`STALL_TIMEOUT`].
    pub fn await_message<T: DeserializeOwned>(&self, max_bytes: usize) -> io::Result<T> {
        self.channel.set_receive_timeout(Some(STALL_TIMEOUT))?;
        let message = self.channel.receive(max_bytes);
        self.channel.set_receive_timeout(None)?;
        message.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                io::Error::new(ErrorKind::TimedOut, format!("it has stalled for {STALL_TIMEOUT:?}"))
            }
            _ => error,
        })
    }

    /// Waits for the worker to end, and for its last messages.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        if let Some(output) = self.output.take() {
            relay(output);
        }
        let status = self.process.wait();
        self.relay.take().map(JoinHandle::join);
        status
    }

    /// Kills the worker if it has not ended, and says how it did end.
    pub fn end(&mut self) -> String {
        let _ = self.process.kill();
        self.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting could hang, on a worker that is writing to a frozen file system.
        if !self.outlasts_us {
            let _ = self.process.kill();
        }
    }
}

fn relay(output: PipeReader) {
    lines(BufReader::new(output)).for_each(|line| stderr::write(&line));
}

/// A worker may have been taken over, so its lines are bounded and cannot act on a terminal.
fn lines(mut output: impl BufRead) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        output
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .ok()
            .filter(|n| *n > 0)?;
        if line.pop_if(|last| *last == b'\n').is_none() {
            output.skip_until(b'\n').ok()?;
        }
        Some(format!("{}\n", printable(&String::from_utf8_lossy(&line))))
    })
}

/// A worker's first act: closes the descriptors that it inherited, and gives its channel.
#[expect(unsafe_code, reason = "no crate in use wraps close_range")]
pub fn connect(role: &str) -> Result<Channel> {
    // SAFETY: nothing in this process has opened a descriptor yet, so none is owned.
    let closed = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    nix::errno::Errno::result(closed).context("cannot close inherited descriptors")?;
    die_with_controller()?;
    rustix::thread::set_name(&std::ffi::CString::new(format!("enforcer-{role}"))?)?;
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::net::sockopt::socket_type(&input)
        .context("cannot start a worker by hand\nhelp: the daemon and `run` start their own")?;
    Ok(input.into())
}

/// A change of user or group undoes this. If the controller has died already, the worker's next use of
/// its channel ends it.
pub fn die_with_controller() -> rustix::io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
}

/// The pauses between restarts of a worker. They grow for as long as it keeps dying young.
pub struct Backoff {
    next: Duration,
    restarted: Instant,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { next: FIRST_PAUSE, restarted: Instant::now() }
    }
}

impl Backoff {
    pub fn pause(&mut self) {
        if self.restarted.elapsed() > LONGEST_PAUSE {
            self.next = FIRST_PAUSE;
        }
        thread::sleep(self.next);
        (self.next, self.restarted) = ((2 * self.next).min(LONGEST_PAUSE), Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_past_the_limit_or_of_any_bytes_stays_text_and_hides_no_later_line() {
        let long = "x".repeat(MAX_LINE_BYTES as usize);
        let output = [format!("{long}y\n").as_bytes(), b"\xff\x1b[2J\n", b"last"].concat();
        let expected = [long + "\n", "\u{fffd}\\u{1b}[2J\n".into(), "last\n".into()];
        assert_eq!(lines(&output[..]).collect::<Vec<_>>(), expected);
    }
}
