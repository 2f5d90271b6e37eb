//! A broker's process: it joins its cgroup, makes its sockets, gives up its privilege, and serves.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use broker::{Order, ProfileBroker, ProfileHandle};
use enforcer_common::Destination;
use enforcer_common::broker::Caller;
use linux::cgroup::Cgroup;
use linux::worker::{self, Access, Channel};
use loader::BrokerMaps;
use nix::sys::signal::{SigSet, Signal};
use sandbox::Account;
use tracing::warn;

use super::protocol::{BUSY, Hello, IDLE, Inheritance, Message, Setup};
use super::sockets::Sockets;
use super::spool::Spool;

/// Debian and systemd both give this id to nobody, not even to `nobody`.
const ACCOUNT: &str = "65533:65533";
/// How long a broker that has finished waits for a controller to take its last records.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(600);
/// How often a broker that winds down looks whether it has connections.
const IDLE_INTERVAL: Duration = Duration::from_millis(50);

/// What each controller's thread shares.
struct Shared {
    broker: ProfileHandle,
    spool: Arc<Spool>,
    identity: String,
    /// Until the broker drains.
    sockets: Mutex<Option<Sockets>>,
}

/// The whole life of `enforcer worker broker`.
pub fn serve(channel: Channel) -> Result<()> {
    linux::memory::keep_private()?;
    let (setup, maps) = channel.receive_trusted::<Setup>()?;
    let is_of_a_run = setup.is_of_a_run;
    let (unfinished, finished) = mpsc::channel::<()>();
    let (broker, shared, door) = match start(&channel, setup, maps, unfinished) {
        Ok(started) => started,
        Err(error) => return Ok(channel.send(&Err::<Hello, _>(format!("{error:#}")))?),
    };
    let sockets = shared
        .sockets()
        .as_ref()
        .map(|own| io::Result::Ok((own.tcp.try_clone()?, own.udp.try_clone()?)));
    let (tcp, udp) = sockets.context("the broker has no sockets")??;

    // This process keeps no other copy, so that the controller sees the channel close.
    nix::unistd::close(0)?;
    let first = Arc::clone(&shared);
    thread::Builder::new()
        .name("controller".into())
        .spawn(move || first.attend(channel, is_of_a_run))?;
    if let Some(door) = door {
        let shared = Arc::clone(&shared);
        thread::Builder::new().name("door".into()).spawn(move || {
            for caller in door.incoming().flatten() {
                let (shared, channel) = (Arc::clone(&shared), OwnedFd::from(caller).into());
                let _ = thread::Builder::new()
                    .name("controller".into())
                    .spawn(move || shared.attend(channel, false));
            }
        })?;
    }
    linux::memory::release_start_up_code();
    broker.serve(tcp, udp)?;
    // The channel closes once every report has reached the spool.
    let _ = finished.recv_timeout(FLUSH_TIMEOUT);
    shared.spool.flush(FLUSH_TIMEOUT);
    Ok(())
}

fn start(
    channel: &Channel,
    Setup { profile, cgroup: (id, path), is_of_a_run, ports, identity, orders }: Setup,
    maps: Vec<OwnedFd>,
    unfinished: mpsc::Sender<()>,
) -> Result<(ProfileBroker, Arc<Shared>, Option<UnixListener>)> {
    let (Inheritance { has_door, has_sockets }, mut inherited) = channel.receive_trusted()?;
    let door = (has_door && !inherited.is_empty()).then(|| inherited.remove(0).into());
    let maps = Maps(BrokerMaps::new(maps.try_into().ok().context("too many open files")?)?);
    let cgroup = Cgroup { id, name: (&path).into(), path: path.into() };
    // Before Linux 5.19, a map's descriptor is of no use without the capability.
    let keeps_cap_bpf = !worker::succeeds_without_capabilities(|| maps.0.quarantined().is_ok())?;

    cgroup.join_from_any_namespace()?;
    let sockets =
        if has_sockets { Sockets::check(inherited)? } else { Sockets::bind(ports, is_of_a_run)? };
    if is_of_a_run {
        sandbox::confine_broker(&cgroup, &Account::choose(Some(ACCOUNT))?, keeps_cap_bpf)?;
        worker::die_with_controller()?;
        SigSet::empty().thread_set_mask()?;
    } else {
        rustix::process::set_parent_process_death_signal(None)?;
        std::env::set_current_dir("/")?;
        broker::load_system_roots();
        worker::confine(Access {
            network: true,
            maps: true,
            splice: true,
            keeps_cap_bpf,
            ..Access::default()
        })?;
        // It is in no unit, so this is what ends it when the machine shuts down.
        SigSet::from(Signal::SIGTERM).thread_unblock()?;
    }

    let spool = Spool::start(is_of_a_run)?;
    let log = Arc::clone(&spool);
    let broker = ProfileBroker::with_batches(&profile, Arc::new(maps), move |reports| {
        let _unfinished = &unfinished;
        log.push(&reports);
    })?;
    let shared = Shared { broker: broker.handle(), spool, identity, sockets: Some(sockets).into() };
    orders.into_iter().try_for_each(|order| shared.broker.obey(order))?;
    Ok((broker, shared.into(), door))
}

impl Shared {
    fn sockets(&self) -> std::sync::MutexGuard<'_, Option<Sockets>> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Obeys one controller until it goes. With `is_the_only_one`, the broker then stops.
    fn attend(&self, channel: Channel, is_the_only_one: bool) {
        let (channel, hello) =
            (Arc::new(channel), Ok::<_, ()>(Hello { identity: self.identity.clone() }));
        let sockets = self.sockets();
        let _ = channel
            .send_with(&hello, &Vec::from_iter(sockets.iter().flat_map(Sockets::descriptors)));
        drop(sockets);
        while let Ok(bytes) = channel.receive_bytes(usize::MAX) {
            match serde_json::from_slice(&bytes) {
                Ok(Message::TakeRecords) => self.spool.send_to(&channel),
                Ok(Message::Order(order)) => self.obey(order),
                // It is from a later release, which is about to replace this broker.
                Err(_) => {}
            }
        }
        match is_the_only_one {
            true => self.obey(Order::Stop),
            false => self.spool.stop_sending_to(&channel),
        }
    }

    fn obey(&self, order: Order) {
        self.sockets().take_if(|_| matches!(order, Order::Drain | Order::Finish));
        let reporting =
            if matches!(order, Order::WindDown) { self.report_idleness() } else { Ok(()) };
        if let Err(error) = self.broker.obey(order).and(reporting) {
            warn!("a broker failed at an order: {error:#}");
        }
    }

    /// From here on, tells the controller when the last connection has ended, and when another has come.
    fn report_idleness(&self) -> Result<()> {
        let (broker, spool) = (self.broker.clone(), Arc::clone(&self.spool));
        thread::Builder::new().name("idleness".into()).spawn(move || {
            let mut said = BUSY;
            loop {
                let status = if broker.has_connections() { BUSY } else { IDLE };
                if std::mem::replace(&mut said, status) != status {
                    spool.push_status(status);
                }
                thread::sleep(IDLE_INTERVAL);
            }
        })?;
        Ok(())
    }
}

struct Maps(BrokerMaps);

impl broker::Kernel for Maps {
    fn caller(&self, source: &Destination) -> io::Result<Option<Caller>> {
        self.0.caller(source)
    }

    fn quarantined(&self) -> io::Result<BTreeSet<u64>> {
        self.0.quarantined()
    }

    fn is_quarantined(&self, id: u64) -> io::Result<bool> {
        self.0.is_quarantined(id)
    }

    fn grant(&self, to: SocketAddr, name: &str) -> io::Result<()> {
        self.0.grant(to, name)
    }

    fn revoke(&self, to: SocketAddr) -> io::Result<()> {
        self.0.revoke(to)
    }

    fn granted_name(&self, to: SocketAddr) -> io::Result<Option<String>> {
        self.0.granted_name(to)
    }

    fn grants(&self) -> io::Result<Vec<(SocketAddr, String)>> {
        self.0.grants()
    }
}
