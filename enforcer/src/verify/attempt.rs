//! One TCP `connect` or DNS query to `0.0.0.0`, by a child process that has joined a cgroup.
//!
//! The caller may have threads and hold locks. So the child makes only raw system calls, and first
//! closes what it inherited: it may be frozen in that cgroup, and must not keep a lock there.
#![expect(unsafe_code, reason = "the child of a threaded process can make only raw calls")]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use enforcer_common::broker::DNS_PORT;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{SockaddrIn, SockaddrLike};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork, pipe2};
use rustix::process::set_parent_process_death_signal;

use linux::cgroup::Cgroup;

/// The child shares the workload's CPU limit, so it can be slow.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT_MS: i32 = 2000;

/// The child reports its last step, and that step's error number.
const STEPS: [&str; 3] = ["close its descriptors", "join the cgroup", "make a socket"];
const CONNECT: u8 = STEPS.len() as u8;
/// With this step, the number is the answer's response code.
const ANSWERED: u8 = CONNECT + 1;

/// Returns what `connect` did. It does not wait for the handshake.
pub fn connect_from(cgroup: &Cgroup, port: u16) -> Result<Result<(), Errno>> {
    let [_, error] = from_inside(cgroup, port, None)?;
    Ok(match Errno::from_raw(error.into()) {
        Errno::UnknownErrno | Errno::EINPROGRESS => Ok(()),
        error => Err(error),
    })
}

/// Sends a DNS query over UDP, and returns the answer's response code.
pub fn ask_from(cgroup: &Cgroup, query: &[u8]) -> Result<Result<u8, Errno>> {
    Ok(match from_inside(cgroup, DNS_PORT, Some(query))? {
        [ANSWERED, code] => Ok(code),
        [_, error] => Err(Errno::from_raw(error.into())),
    })
}

fn from_inside(cgroup: &Cgroup, port: u16, query: Option<&[u8]>) -> Result<[u8; 2]> {
    let procs = CString::new(cgroup.path.join("cgroup.procs").into_os_string().into_vec())?;
    let target = SockaddrIn::new(0, 0, 0, 0, port);
    let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
    // SAFETY: the child calls only `in_child`, which neither allocates nor locks.
    let child = match unsafe { fork() }.context("cannot start the prover")? {
        ForkResult::Child => in_child(writer.as_raw_fd(), &procs, &target, query),
        ForkResult::Parent { child } => child,
    };
    drop(writer);
    let report = read_report(reader.into());
    // This ends even a frozen process. Its id is still ours, since nobody has waited for it.
    let _ = kill(child, Signal::SIGKILL);
    while waitpid(child, None) == Err(Errno::EINTR) {}
    let [step, error] = report?;
    match STEPS.get(usize::from(step)) {
        Some(step) => bail!("the prover cannot {step}: {}", Errno::from_raw(error.into()).desc()),
        None => Ok([step, error]),
    }
}

fn read_report(mut pipe: File) -> Result<[u8; 2]> {
    let deadline = Instant::now() + ATTEMPT_TIMEOUT;
    loop {
        let left = PollTimeout::try_from(deadline.saturating_duration_since(Instant::now()))?;
        match poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], left) {
            Err(Errno::EINTR) => {}
            Ok(0) => bail!("the prover did not answer in {} s", ATTEMPT_TIMEOUT.as_secs()),
            ready => break ready.map(drop)?,
        }
    }
    let mut report = [0; 2];
    pipe.read_exact(&mut report).ok().context("the prover was killed")?;
    Ok(report)
}

fn in_child(pipe: RawFd, procs: &CStr, target: &SockaddrIn, query: Option<&[u8]>) -> ! {
    let failed = |step: u8| [step, Errno::last_raw() as u8];
    let _ = set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    // SAFETY: each pointer is to live memory of the length given. The descriptors that are closed
    // belong to values that are never used or dropped, since this does not return.
    unsafe {
        let report = 'steps: {
            if libc::dup2(pipe, 0) < 0 || libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) < 0 {
                break 'steps failed(0);
            }
            // From a container's cgroup namespace, no cgroup outside it can be joined. If this
            // fails and that matters, so does the next step.
            let hosts = libc::open(c"/proc/1/ns/cgroup".as_ptr(), libc::O_RDONLY);
            libc::setns(hosts, libc::CLONE_NEWCGROUP);
            let procs = libc::open(procs.as_ptr(), libc::O_WRONLY);
            if procs < 0 || libc::write(procs, c"0".as_ptr().cast(), 1) < 0 {
                break 'steps failed(1);
            }
            let kind = if query.is_some() { libc::SOCK_DGRAM } else { libc::SOCK_STREAM };
            let socket = libc::socket(libc::AF_INET, kind | libc::SOCK_NONBLOCK, 0);
            if socket < 0 {
                break 'steps failed(2);
            }
            if libc::connect(socket, target.as_ptr(), target.len()) < 0 {
                break 'steps failed(CONNECT);
            }
            let Some(query) = query else { break 'steps [CONNECT, 0] };
            let mut readable = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
            let mut header = [0_u8; 4];
            if libc::send(socket, query.as_ptr().cast(), query.len(), 0) < 0
                || libc::poll(&raw mut readable, 1, ANSWER_TIMEOUT_MS) < 0
                || libc::recv(socket, header.as_mut_ptr().cast(), header.len(), 0) < 0
            {
                break 'steps failed(CONNECT);
            }
            [ANSWERED, header[3] & 0xf]
        };
        libc::write(0, report.as_ptr().cast(), report.len());
        libc::_exit(0)
    }
}
