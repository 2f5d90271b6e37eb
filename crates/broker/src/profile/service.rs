//! Runs a profile's broker on sockets that are open already, and carries out its orders.

use std::net::{TcpListener, UdpSocket};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use policy::broker::{Limits, seconds};
use policy::{HostJudge, HostPolicy};
use records::BrokerReport;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::runtime::Runtime;
use tokio::sync::Notify;

use super::grants::Grants;
use super::{Kernel, Order, Profile, State, datagrams};
use crate::dial::{self, Machine, Rules};
use crate::resolver::Resolver;
use crate::server::{Callers, Server};
use crate::tenants::Tenant;
use crate::{backlog, descriptors, lock, runtime};

/// How soon a quarantine ends the broker's side of a connection. It needs no controller for that.
const QUARANTINE_INTERVAL: Duration = Duration::from_millis(200);

pub struct ProfileBroker {
    runtime: Runtime,
    profile: Arc<Profile>,
    server: Arc<Server>,
    stop: Arc<Notify>,
}

/// The way to give a broker its orders. It does not keep the broker, or its log, alive.
#[derive(Clone)]
pub struct ProfileHandle {
    profile: Weak<Profile>,
    server: Weak<Server>,
    stop: Arc<Notify>,
}

impl ProfileBroker {
    /// `log` is called on a thread of its own, and is dropped after the last report.
    pub fn new(
        name: &str,
        kernel: Arc<dyn Kernel>,
        log: impl Fn(BrokerReport) + Send + 'static,
    ) -> Result<Self> {
        let (runtime, writer) = (runtime::build()?, backlog::Writer::start(log)?);
        let strangers = writer.backlog(0);
        let profile = Arc::new(Profile {
            grants: Grants::load(Arc::clone(&kernel)).context("cannot read its grants")?,
            machine: Machine::new(Resolver::default(), Vec::new()).into(),
            settings: Tenant::new(name, None, &policy::broker::Tenant::default()).into(),
            known: Default::default(),
            workloads: Default::default(),
            refused: Default::default(),
            kernel,
            writer,
        });
        let waiting = descriptors::share_out(descriptors::limit(), &[1])?.waiting_connections;
        let server = Server::new(Callers::ByKernel(Arc::clone(&profile)), strangers, waiting);
        Ok(Self { runtime, profile, server, stop: Arc::default() })
    }

    pub fn handle(&self) -> ProfileHandle {
        ProfileHandle {
            profile: Arc::downgrade(&self.profile),
            server: Arc::downgrade(&self.server),
            stop: Arc::clone(&self.stop),
        }
    }

    /// Returns once it has drained, or has been told to stop. Every request then has its report.
    pub fn serve(self, listener: TcpListener, dns: UdpSocket) -> Result<()> {
        let Self { runtime, profile, server, stop } = self;
        let outcome = runtime.block_on(async {
            dial::tune(&listener, seconds(Limits::default().stalled_seconds))?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            let dns = tokio::net::UdpSocket::from_std(dns)?;
            tokio::spawn(datagrams::serve(Arc::clone(&profile), dns, server.draining()));
            tokio::spawn(follow_changes(profile, Arc::clone(&server)));
            let serving = tokio::spawn(async move {
                server.serve(listener).await;
                server.drained().await;
            });
            tokio::select! {
                ended = serving => Ok(ended?),
                () = stop.notified() => Ok(()),
            }
        });
        runtime.shutdown_timeout(runtime::SHUTDOWN_TIMEOUT);
        outcome
    }
}

async fn follow_changes(profile: Arc<Profile>, server: Arc<Server>) {
    let mut known = profile.known.subscribe();
    loop {
        match tokio::time::timeout(QUARANTINE_INTERVAL, known.changed()).await {
            Ok(_) => server.changes.send_replace(()),
            Err(_) => profile.read_quarantines(),
        }
    }
}

impl ProfileHandle {
    pub fn obey(&self, order: Order) -> Result<()> {
        let Some((profile, server)) = self.profile.upgrade().zip(self.server.upgrade()) else {
            return Ok(());
        };
        // The grants of a broker that is draining belong to its successor.
        let update_grants = || if server.is_draining() { Ok(()) } else { update_grants(&profile) };
        match order {
            Order::Rules { revision, policy, authorities } => {
                let hosts = HostJudge::new(HostPolicy::clone(&policy))?;
                let roots =
                    CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten().collect();
                let rules = Arc::new(Rules::new(hosts, Vec::new(), roots, Limits::default()));
                profile.known.send_modify(|known| drop(known.revisions.insert(revision, rules)));
                update_grants()
            }
            Order::Resolver(config) => {
                profile.machine.resolver.configure(config);
                update_grants()
            }
            Order::State(State { generation, anchors, host, proxies }) => {
                (*lock(&profile.machine.own), *lock(&profile.machine.proxies)) =
                    (host.into(), proxies);
                let mut has_dropped_rules = false;
                profile.known.send_modify(|known| {
                    let before = known.revisions.len();
                    known.revisions.retain(|id, _| anchors.values().any(|used| used == id));
                    has_dropped_rules = known.revisions.len() < before;
                    (known.generation, known.anchors) = (generation, anchors);
                });
                if has_dropped_rules || profile.grants.is_unchecked() {
                    update_grants()
                } else {
                    Ok(())
                }
            }
            Order::Drain => {
                server.drain();
                Ok(())
            }
            Order::Stop => {
                self.stop.notify_one();
                Ok(())
            }
        }
    }
}

fn update_grants(Profile { known, grants, machine, .. }: &Profile) -> Result<()> {
    let (rules, has_state) = {
        let known = known.borrow();
        (Vec::from_iter(known.revisions.values().cloned()), known.generation != 0)
    };
    // Until the first state has come, there may be more revisions whose grants must stay.
    if has_state {
        grants.update(&rules, machine).context("cannot write its grants")
    } else {
        Ok(())
    }
}
