//! Everything that wakes the daemon: signals, cgroups, host addresses, the cluster, the policy
//! file, the control socket and the end of a broker.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{
    AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, socket,
};

use super::schedule::Fired;
use super::watch::{CgroupWatch, PolicyWatch};
use crate::control::brokers::Brokers;
use crate::control::socket::{Call, Server};
use kubernetes::Watch;

pub struct Triggers {
    signals: SignalFd,
    addresses: OwnedFd,
    pub cgroups: CgroupWatch,
    pub policy: PolicyWatch,
    pub cluster: Option<Arc<Watch>>,
    pub control: Option<Server>,
}

impl Triggers {
    pub fn new(policy: &Path) -> Result<Self> {
        let handled = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
        handled.thread_block()?;
        // A log that reaches `ulimit -f` is then a sink that fails, and not the end of the daemon.
        SigSet::from(Signal::SIGXFSZ).thread_block()?;
        Ok(Self {
            signals: SignalFd::with_flags(
                &handled,
                SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
            )?,
            addresses: watch_addresses().context("cannot watch this host's addresses")?,
            cgroups: CgroupWatch::new()?,
            policy: PolicyWatch::new(policy)?,
            cluster: None,
            control: None,
        })
    }

    pub fn wait(&mut self, limit: Duration, brokers: &Brokers) -> Result<(Fired, Vec<Call>)> {
        let sources =
            [self.signals.as_fd(), self.addresses.as_fd(), self.cgroups.fd(), self.policy.fd()];
        let timeout = PollTimeout::try_from(limit + Duration::from_millis(1))?;
        let sources = sources.into_iter().chain(self.cluster.as_deref().map(Watch::fd));
        let sources = sources.chain(self.control.as_ref().map(Server::fd)).chain(brokers.fd());
        let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut sources, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).context("cannot wait for events"),
        }
        let calls = self.control.as_ref().map(Server::take_calls).unwrap_or_default();
        let mut fired = Fired {
            reload: calls.iter().any(|call| matches!(call, Call::Reload(_))),
            policy_file: self.policy.changed(),
            world: self.cgroups.changed()
                | brokers.has_changed()
                | self.cluster.as_deref().is_some_and(Watch::changed),
            ..Fired::default()
        };
        while let Some(signal) = self.signals.read_signal()? {
            let hang_up = signal.ssi_signo == Signal::SIGHUP as u32;
            fired.reload |= hang_up;
            fired.stop |= !hang_up;
        }
        // What a message says does not matter, nor does losing some: all addresses are read again.
        while matches!(
            nix::unistd::read(&self.addresses, &mut [0; 64]),
            Ok(_) | Err(Errno::ENOBUFS)
        ) {
            fired.world = true;
        }
        Ok((fired, calls))
    }
}

fn watch_addresses() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let route = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
    let groups = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
    bind(route.as_raw_fd(), &NetlinkAddr::new(0, groups.cast_unsigned()))?;
    Ok(route)
}
