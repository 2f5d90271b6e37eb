//! Everything that wakes the daemon: signals, cgroups, host addresses, the cluster and the
//! policy file.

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

use super::watch::{CgroupWatch, PolicyWatch};
use kubernetes::Watch;

pub struct Triggers {
    signals: SignalFd,
    addresses: OwnedFd,
    pub cgroups: CgroupWatch,
    pub policy: PolicyWatch,
    pub cluster: Option<Arc<Watch>>,
}

#[derive(Default)]
pub struct Fired {
    pub stop: bool,
    pub hang_up: bool,
    pub policy: bool,
    /// A cgroup, an address or something in the cluster came or went.
    pub world: bool,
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
        })
    }

    pub fn wait(&mut self, limit: Duration) -> Result<Fired> {
        let sources =
            [self.signals.as_fd(), self.addresses.as_fd(), self.cgroups.fd(), self.policy.fd()];
        let timeout = PollTimeout::try_from(limit + Duration::from_millis(1))?;
        let sources = sources.into_iter().chain(self.cluster.as_deref().map(Watch::fd));
        let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut sources, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error).context("cannot wait for events"),
        }
        let mut fired = Fired {
            policy: self.policy.changed(),
            world: self.cgroups.changed() | self.cluster.as_deref().is_some_and(Watch::changed),
            ..Fired::default()
        };
        while let Some(signal) = self.signals.read_signal()? {
            let hang_up = signal.ssi_signo == Signal::SIGHUP as u32;
            fired.hang_up |= hang_up;
            fired.stop |= !hang_up;
        }
        // What a message says does not matter, nor does losing some: all addresses are read again.
        while matches!(
            nix::unistd::read(&self.addresses, &mut [0; 64]),
            Ok(_) | Err(Errno::ENOBUFS)
        ) {
            fired.world = true;
        }
        Ok(fired)
    }
}

fn watch_addresses() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let route = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
    let groups = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
    bind(route.as_raw_fd(), &NetlinkAddr::new(0, groups.cast_unsigned()))?;
    Ok(route)
}
