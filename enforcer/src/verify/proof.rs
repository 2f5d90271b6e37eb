//! Proves a workload by a real attempt from inside it, on a listener of our own.
//!
//! The attempt goes to `0.0.0.0`, which leads to loopback and which no policy can open. An `EPERM`
//! could be anyone's, so it counts only with the answer that the anchor's own program leaves.
//! Where there are host rules, a look-up follows, which the profile's broker must refuse.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use enforcer_common::Verdict;
use enforcer_common::state::Binding;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use super::attempt;
use crate::control::workloads::{PROOF_PREFIX, Workload};
use linux::cgroup::Cgroup;
use linux::sockets::namespace_cookie;
use linux::text::printable;
use loader::{ProbeRegistration, Store};

const CONTROL_TIMEOUT_MS: u16 = 2000;
/// For the A record of `enforcer-proof.invalid`.
const MADE_UP_QUERY: &[u8] =
    b"\0\0\x01\0\0\x01\0\0\0\0\0\0\x0eenforcer-proof\x07invalid\0\0\x01\0\x01";
const NXDOMAIN: u8 = 3;

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Proof {
    /// The attempt was denied or, in audit mode, would have been.
    Proven {
        /// Whether a made-up name was looked up too, and did not exist.
        name_failed: bool,
    },
    /// Nothing can run there now.
    Skipped(String),
    Failed(String),
    /// The attempt was denied, but the workload's broker does not serve it.
    BrokerFailed(String),
}

pub fn prove(store: &Store, workload: &Workload) -> Proof {
    let once = || {
        if let Some(reason) = obstacle(&workload.cgroup) {
            return Proof::Skipped(reason.into());
        }
        match (try_from_inside(store, workload), obstacle(&workload.cgroup)) {
            (Ok(proof), _) => proof,
            (Err(_), Some(reason)) => Proof::Skipped(reason.into()),
            (Err(error), None) => Proof::Failed(printable(&format!("{error:#}")).into_owned()),
        }
    };
    // A reload, or a service manager that is clearing the cgroup, can spoil one attempt.
    match once() {
        Proof::Failed(_) | Proof::BrokerFailed(_) => once(),
        proof => proof,
    }
}

fn obstacle(cgroup: &Cgroup) -> Option<&'static str> {
    if cgroup.open().is_err_and(|error| linux::cgroup::is_gone(&error)) {
        return Some("its cgroup has gone");
    }
    let events = fs::read_to_string(cgroup.path.join("cgroup.events")).ok()?;
    events.lines().any(|line| line == "frozen 1").then_some("its cgroup is frozen")
}

fn try_from_inside(store: &Store, workload: &Workload) -> Result<Proof> {
    let policy =
        store.policy_maps().in_force(workload.anchor.id)?.context("it is no longer covered")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen")?;
    let probe = ProbeCgroup::under(&workload.cgroup)?;
    let registration = ProbeRegistration::new(store.dir(), workload.anchor.id, probe.cgroup.id)
        .context("cannot register the attempt")?;
    let outcome = attempt::connect_from(&probe.cgroup, listener.local_addr()?.port())?;
    match registration.verdict()? {
        Some(Verdict::DENY) => {
            ensure!(outcome == Err(Errno::EPERM), "a denied attempt went ahead");
            ensure!(only_control_arrives(&listener)?, "a denied attempt reached the listener");
        }
        // Whether it then arrives is up to any other anchors above it.
        Some(Verdict::WOULD_DENY) if policy.binding.has(Binding::AUDIT) => {}
        Some(verdict) => bail!("an attempt that must be denied got the verdict `{verdict}`"),
        None => bail!("an attempt from inside was not judged: the connect hook is not in place"),
    }
    ensure!(workload.whole, "an attempt was judged, but other hooks are not in place");
    if !policy.binding.has(Binding::HOST_RULES) || workload.quarantined {
        return Ok(Proof::Proven { name_failed: false });
    }
    let Some(broker) = store.broker_address(&workload.profile)? else {
        return Ok(Proof::BrokerFailed("its broker is not running".into()));
    };
    // From another network namespace than the broker's, there may be no way to it.
    if broker.namespace != namespace_cookie(listener.as_fd())? {
        return Ok(Proof::Proven { name_failed: false });
    }
    Ok(Proof::BrokerFailed(match attempt::ask_from(&probe.cgroup, MADE_UP_QUERY)? {
        Ok(NXDOMAIN) => return Ok(Proof::Proven { name_failed: true }),
        Ok(code) => format!("its broker answered a made-up name with the response code {code}"),
        Err(Errno::EAGAIN) => "its broker does not answer".into(),
        Err(error) => format!("its broker is not running: a look-up met {error}"),
    }))
}

/// Connects from outside. Loopback keeps order, so a leak would be first in the queue.
fn only_control_arrives(listener: &TcpListener) -> Result<bool> {
    let first_and_ours = || -> io::Result<(SocketAddr, SocketAddr)> {
        let timeout = Duration::from_millis(CONTROL_TIMEOUT_MS.into());
        let control = TcpStream::connect_timeout(&listener.local_addr()?, timeout)?;
        poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], CONTROL_TIMEOUT_MS)?;
        listener.set_nonblocking(true)?;
        Ok((listener.accept()?.1, control.local_addr()?))
    };
    let (first, ours) = first_and_ours().context("cannot reach the listener from outside")?;
    Ok(first == ours)
}

/// A temporary child cgroup. The workload's own may take no process, if it has controllers
/// enabled for its children. It is locked for as long as its prover lives.
struct ProbeCgroup {
    cgroup: Cgroup,
    _lock: Option<File>,
}

impl ProbeCgroup {
    fn under(parent: &Cgroup) -> Result<Self> {
        remove_abandoned(parent)?;
        let now = jiff::Timestamp::now().subsec_nanosecond();
        let cgroup = parent.create_child(&format!("{PROOF_PREFIX}{}-{now}", std::process::id()))?;
        // The workload can take this lock first, so nothing may wait for it or depend on it.
        let lock = cgroup.open().ok().filter(|directory| directory.try_lock().is_ok());
        let probe = Self { cgroup, _lock: lock };
        // Among threaded siblings, only a threaded cgroup can hold a process.
        let kind = probe.cgroup.path.join("cgroup.type");
        if fs::read_to_string(&kind)?.trim() == "domain invalid" {
            fs::write(kind, "threaded")?;
        }
        Ok(probe)
    }
}

impl Drop for ProbeCgroup {
    fn drop(&mut self) {
        // The next prover removes what stays.
        let _ = fs::remove_dir(&self.cgroup.path);
    }
}

/// Only an empty cgroup can be removed, so a workload's cgroup that has a probe's name is safe.
fn remove_abandoned(parent: &Cgroup) -> io::Result<()> {
    for child in parent.children()? {
        if crate::control::workloads::is_proof(&child)
            && child.open().is_ok_and(|directory| directory.try_lock().is_ok())
        {
            let _ = fs::remove_dir(&child.path);
        }
    }
    Ok(())
}
