//! Admits each request, and ends those whose rule has gone.

use std::sync::Arc;

use enforcer_common::broker::Caller;
use hyper::header::HeaderValue;
use tokio::sync::watch;

use crate::backlog::Backlog;
use crate::client::Client;
use crate::findings::Findings;
use crate::identity::Identity;
use crate::lease::{Lease, Leases, OpenRequest};
use crate::profile::Profile;
use crate::quota::Place;
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::tenant::ActiveTenant;
use crate::tenants::Tenants;
use crate::waiting::WaitingList;

pub struct Server {
    pub callers: Callers,
    /// For the records of callers that are not known.
    strangers: Backlog,
    pub waiting: Arc<WaitingList>,
    leases: Arc<Leases>,
    /// Marked when the rules or the quarantines have changed.
    pub changes: watch::Sender<()>,
    /// True once it takes no new work. Whatever takes work, and each look-up, holds a receiver.
    draining: watch::Sender<bool>,
    /// True once it keeps no connection open between requests. Each open connection holds a receiver.
    closing: watch::Sender<bool>,
    /// Each connection holds a receiver, until all that its client sent has been read. So does the listener.
    pub unread: watch::Sender<()>,
}

/// How callers are told apart.
pub enum Callers {
    ByToken(Tenants),
    ByKernel(Arc<Profile>),
}

impl Server {
    pub fn new(callers: Callers, strangers: Backlog, waiting_connections: usize) -> Arc<Self> {
        let (waiting, (leases, changes, draining, closing, unread)) =
            (WaitingList::new(waiting_connections), Default::default());
        Arc::new(Self { callers, strangers, waiting, leases, changes, draining, closing, unread })
    }

    /// Takes no new connection, and closes each open one after its request.
    pub fn drain(&self) {
        self.stop_accepting();
        self.wind_down();
    }

    pub fn stop_accepting(&self) {
        self.draining.send_replace(true);
    }

    /// Goes on taking connections, but closes each after its request.
    pub fn wind_down(&self) {
        self.closing.send_replace(true);
    }

    /// For a connection to hold while it is open.
    pub fn closing(&self) -> watch::Receiver<bool> {
        self.closing.subscribe()
    }

    pub fn has_connections(&self) -> bool {
        !self.closing.is_closed()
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
        self.closing.closed().await;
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
        entry.reset = client.reset.clone();
        let changes = self.changes.subscribe();
        let tenant = match &identity {
            Ok(identity) => {
                entry.name_caller(identity);
                let of_kernel = self.of_kernel(identity);
                let hold =
                    of_kernel.map_or(Ok(()), |(profile, caller)| profile.check_hold(&caller));
                hold.and(self.tenant(identity).await)
            }
            Err(refusal) => Err(refusal.clone()),
        };
        let tenant = tenant.inspect_err(|refusal| self.turn_away(entry, refusal))?;
        entry.decision.tenant = Some(tenant.settings.name.clone());
        if let Some((profile, caller)) = self.of_kernel(&tenant.identity)
            && !tenant.dialer.rules.hosts.policy.tripwires.is_empty()
        {
            let rules = Arc::clone(&tenant.dialer.rules);
            entry.on_denial = Some(Box::new(move |decision| {
                let class = decision.class.as_ref().and_then(|class| class.known());
                if decision
                    .target_address()
                    .is_some_and(|address| rules.hosts.trips(address, class))
                {
                    profile.hold(&caller);
                }
            }));
        }
        entry.findings = Findings::new(&tenant.dialer.rules.secrets.placeholders);
        if tenant.quota.rate.check().is_err() {
            entry.slot = Some(tenant.backlog.reserve_for_refusal());
            return Err(Reason::RateLimit.because("too many requests in the last second"));
        }
        entry.slot = Some(tenant.backlog.reserve().await?);
        let place = Place::new(tenant.quota.place()?, client.connection.admit());
        entry.lease = Some(self.lease(tenant.identity.clone(), &changes, client));
        Ok((tenant, place))
    }

    pub fn turn_away(&self, entry: &mut Entry, refusal: &Refusal) {
        entry.slot = Some(self.strangers.reserve_for_refusal());
        entry.refuse(refusal);
    }

    /// The tenant as the rules are now.
    pub async fn tenant(&self, identity: &Identity) -> Result<ActiveTenant, Refusal> {
        match (&self.callers, identity) {
            (Callers::ByToken(tenants), Identity::Token { tenant, .. }) => {
                tenants.named(tenant, identity)
            }
            (Callers::ByKernel(profile), Identity::Kernel(caller)) => profile.tenant(caller).await,
            _ => Err(Reason::Unauthenticated.because("the caller is not known")),
        }
    }

    fn of_kernel(&self, identity: &Identity) -> Option<(Arc<Profile>, Caller)> {
        match (&self.callers, identity) {
            (Callers::ByKernel(profile), Identity::Kernel(caller)) => {
                Some((Arc::clone(profile), *caller))
            }
            _ => None,
        }
    }

    /// `changes` must be older than the rules by which the request is being judged.
    fn lease(
        self: &Arc<Self>,
        identity: Identity,
        changes: &watch::Receiver<()>,
        client: &Client,
    ) -> Lease {
        let of_kernel = self.of_kernel(&identity);
        let lease = self.leases.add(identity, client, move || {
            of_kernel.as_ref().is_some_and(|(profile, caller)| profile.is_quarantined(caller))
        });
        if changes.has_changed().unwrap_or(true) {
            self.judge_again(&lease.request);
        }
        lease
    }

    /// From here on, each change has every open request judged again. Call it before the first is admitted.
    pub fn follow_changes(self: &Arc<Self>) {
        let (server, mut changes) = (Arc::downgrade(self), self.changes.subscribe());
        tokio::spawn(async move {
            while changes.changed().await.is_ok()
                && let Some(server) = server.upgrade()
            {
                server.leases.for_each(|request| server.judge_again(request));
            }
        });
    }

    fn judge_again(self: &Arc<Self>, request: &Arc<OpenRequest>) {
        request.judge_again(|| Arc::clone(self).judge(Arc::clone(request)));
    }

    /// Ends a request once it would be refused.
    async fn judge(self: Arc<Self>, request: Arc<OpenRequest>) {
        request.end(loop {
            let judged = Box::pin(self.tenant(&request.identity)).await.and_then(|tenant| {
                request
                    .permitted()
                    .map_or(Ok(()), |permitted| tenant.dialer.still_allows(permitted))
            });
            match judged {
                Ok(()) => request.news.notified().await,
                Err(refusal) if refusal.reason == Reason::Quarantine => break refusal,
                Err(refusal) => break Reason::Revoked.because(refusal.message),
            }
        });
    }
}
