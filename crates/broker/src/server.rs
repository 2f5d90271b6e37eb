//! Accepts connections, admits each request, and ends those whose rule has gone.

use std::sync::Arc;
use std::time::Duration;

use enforcer_common::TCP;
use enforcer_common::broker::{Caller, DNS_PORT};
use hyper::header::HeaderValue;
use records::Via;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::backlog::Backlog;
use crate::conversation::{Conversation, Role};
use crate::profile::{Profile, dns};
use crate::quota::Place;
use crate::record::{Entry, Lease};
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::task::AbortOnDrop;
use crate::tenants::{ActiveTenant, Identity, Tenants};
use crate::tunnel::{Ending, Tunnel};
use crate::waiting::{Connection, WaitingList};

pub struct Server {
    pub callers: Callers,
    /// For the records of callers that are not known.
    strangers: Backlog,
    waiting: Arc<WaitingList>,
    /// Marked when the rules or the quarantines have changed.
    pub changes: watch::Sender<()>,
    /// True once it takes no new work. Each open connection holds a receiver.
    draining: watch::Sender<bool>,
}

/// How callers are told apart.
pub enum Callers {
    ByToken(Tenants),
    ByKernel(Arc<Profile>),
}

/// An accepted connection. The broker has not drained until the last clone has gone.
#[derive(Clone)]
pub struct Client {
    pub connection: Arc<Connection>,
    pub draining: watch::Receiver<bool>,
    /// `None` while each request must show its own token.
    pub identity: Option<Identity>,
}

impl Server {
    pub fn new(callers: Callers, strangers: Backlog, waiting_connections: usize) -> Arc<Self> {
        let (waiting, (changes, draining)) =
            (WaitingList::new(waiting_connections), Default::default());
        Arc::new(Self { callers, strangers, waiting, changes, draining })
    }

    /// Takes no new connection, and closes each open one after its request.
    pub fn drain(&self) {
        self.draining.send_replace(true);
    }

    /// Returns at [`Self::drain`]. Until the receiver is dropped, the broker has not drained.
    pub fn draining(&self) -> watch::Receiver<bool> {
        self.draining.subscribe()
    }

    pub fn is_draining(&self) -> bool {
        *self.draining.borrow()
    }

    pub async fn drained(&self) {
        self.draining.closed().await;
    }

    /// Returns at [`Self::drain`].
    pub async fn serve(self: &Arc<Self>, listener: TcpListener) {
        let mut draining = self.draining();
        loop {
            let accepted = tokio::select! {
                biased;
                _ = draining.wait_for(|is_draining| *is_draining) => return,
                accepted = listener.accept() => accepted,
            };
            let Ok((stream, source)) = accepted else {
                // Out of descriptors, most likely, until a connection ends.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let caller = match &self.callers {
                Callers::ByToken(_) => Ok(None),
                Callers::ByKernel(profile) => profile.caller(source, TCP).map(Some),
            };
            match caller {
                Ok(caller) => {
                    let (connection, identity) =
                        (self.waiting.accept(), caller.map(Identity::Kernel));
                    let client = Client { connection, draining: draining.clone(), identity };
                    tokio::spawn(Arc::clone(self).attend(stream, client, caller));
                }
                Err(refusal) => self.turn_away(&mut Entry::new(Via::Redirect, "CONNECT"), &refusal),
            }
            // The connection that made room for this one should close before the next is accepted.
            tokio::task::yield_now().await;
        }
    }

    async fn attend(self: Arc<Self>, stream: TcpStream, client: Client, caller: Option<Caller>) {
        let connection = Arc::clone(&client.connection);
        let work = async {
            match (&self.callers, caller.filter(|caller| !caller.has(Caller::DIRECT))) {
                (Callers::ByKernel(profile), Some(caller)) if caller.asked.port == DNS_PORT => {
                    dns::serve_stream(profile, stream, &caller).await;
                }
                (Callers::ByKernel(profile), Some(caller)) => {
                    self.redirected(profile, stream, client, &caller).await;
                }
                _ => {
                    let Ok(own) = stream.local_addr() else { return };
                    let role = Role::Proxy { own_port: own.port() };
                    let conversation = Conversation { server: Arc::clone(&self), client, role };
                    conversation.hold(Vec::new(), Box::new(stream)).await;
                }
            }
        };
        // Dropping the work ends whatever was being done for the client.
        connection.unless_evicted(work).await;
    }

    async fn redirected(
        self: &Arc<Self>,
        profile: &Profile,
        mut stream: TcpStream,
        client: Client,
        caller: &Caller,
    ) {
        let (asked, mut entry) =
            (caller.asked.socket_address(), Entry::new(Via::Redirect, "CONNECT"));
        let hosts = profile.grants.hosts(asked);
        entry.aim_at(&hosts[0], asked.port());
        let (tenant, place) = match self.admit(&client, None, &mut entry).await {
            Ok(admitted) => admitted,
            Err(refusal) => return entry.refuse(&refusal),
        };
        let Some(tunnel) = Tunnel::redirected(&tenant.dialer, hosts, asked) else { return };
        let role = Role::inside(&tunnel);
        match tunnel.run(&tenant.dialer, &mut stream, &mut entry).await {
            Ending::Http(first) => {
                // Each request gets a record and a place of its own.
                entry.discard();
                drop(place);
                let conversation = Conversation { server: Arc::clone(self), client, role };
                conversation.hold(first, Box::new(stream)).await;
            }
            // A reset tells a client that its connection failed, where a close would look like an end.
            Ending::Closed if entry.is_refused() && entry.decision.bytes == 0 => {
                let is_tls = entry.decision.carries == Some(records::Carried::Tls.into());
                let _ = rustix::net::sockopt::set_socket_linger(
                    &stream,
                    (!is_tls).then_some(Duration::ZERO),
                );
            }
            Ending::Closed => {}
        }
    }

    /// Finds the caller's tenant, and checks its limits. Either way, the entry gets its slot in the log.
    pub async fn admit(
        self: &Arc<Self>,
        client: &Client,
        token: Option<&HeaderValue>,
        entry: &mut Entry,
    ) -> Result<(ActiveTenant, Place), Refusal> {
        let identity = match (&client.identity, &self.callers) {
            (None, Callers::ByToken(tenants)) => tenants.identify(token),
            (identity, _) => {
                identity.clone().ok_or_else(|| Reason::Unauthenticated.because("nobody"))
            }
        };
        let changes = self.changes.subscribe();
        let tenant = match &identity {
            Ok(identity) => {
                entry.name_caller(identity);
                self.tenant(identity).await
            }
            Err(refusal) => Err(refusal.clone()),
        };
        let tenant = tenant.inspect_err(|refusal| self.turn_away(entry, refusal))?;
        entry.decision.tenant = Some(tenant.settings.name.clone());
        if tenant.quota.rate.check().is_err() {
            entry.slot = Some(tenant.backlog.reserve_for_refusal());
            return Err(Reason::RateLimit.because("too many requests in the last second"));
        }
        entry.slot = Some(tenant.backlog.reserve().await?);
        let place = Place::new(tenant.quota.place()?, client.connection.admit());
        entry.lease =
            Some(self.lease(tenant.identity.clone(), changes, Arc::clone(&client.connection)));
        Ok((tenant, place))
    }

    fn turn_away(&self, entry: &mut Entry, refusal: &Refusal) {
        entry.slot = Some(self.strangers.reserve_for_refusal());
        entry.refuse(refusal);
    }

    /// The tenant as the rules are now.
    async fn tenant(&self, identity: &Identity) -> Result<ActiveTenant, Refusal> {
        match (&self.callers, identity) {
            (Callers::ByToken(tenants), Identity::Token { tenant, .. }) => {
                tenants.named(tenant, identity)
            }
            (Callers::ByKernel(profile), Identity::Kernel(caller)) => profile.tenant(caller).await,
            _ => Err(Reason::Unauthenticated.because("the caller is not known")),
        }
    }

    /// Judges a request again at each change, and closes its connection once it would be refused.
    fn lease(
        self: &Arc<Self>,
        identity: Identity,
        mut changes: watch::Receiver<()>,
        connection: Arc<Connection>,
    ) -> Lease {
        let (server, (permitted, mut latest)) = (Arc::clone(self), watch::channel(None));
        let (revocation, cause) = tokio::sync::oneshot::channel();
        let eviction = connection.eviction();
        let task = tokio::spawn(async move {
            // A request may get its target only after the change, by rules from before it.
            let mut has_changed = false;
            let refusal = loop {
                tokio::select! {
                    Ok(()) = changes.changed() => has_changed = true,
                    Ok(()) = latest.changed(), if has_changed => {}
                    else => return,
                }
                let permitted = latest.borrow_and_update().clone();
                let judged = server.tenant(&identity).await.and_then(|tenant| {
                    permitted.map_or(Ok(()), |permitted| tenant.dialer.still_allows(permitted))
                });
                match judged {
                    Ok(()) => {}
                    Err(refusal) if refusal.reason == Reason::Quarantine => break refusal,
                    Err(refusal) => break Reason::Revoked.because(refusal.message),
                }
            };
            let _ = revocation.send(refusal);
            eviction.notify_one();
        });
        Lease { permitted, cause, _task: AbortOnDrop(task.abort_handle()) }
    }
}
