//! Ties each open request to the rules, so that it ends when its rule goes.
//!
//! Most requests end before any rule changes. So a request gets a task to judge it only at its first change.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use slab::Slab;
use tokio::sync::Notify;

use crate::client::Client;
use crate::decide::Ask;
use crate::identity::Identity;
use crate::lock;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::socket::Reset;
use crate::task::AbortOnDrop;

/// What a request was allowed, and the address that it reached.
pub type Permitted = (Ask, Option<IpAddr>);

#[derive(Default)]
pub struct Leases(Mutex<Slab<Arc<OpenRequest>>>);

/// Keeps its request among the [`Leases`].
pub struct Lease {
    pub request: Arc<OpenRequest>,
    all: Arc<Leases>,
    key: usize,
    /// A quarantine aborts the caller's socket, which can end the request before its judge does.
    is_quarantined: Box<dyn Fn() -> bool + Send + Sync>,
}

pub struct OpenRequest {
    pub identity: Identity,
    /// Tells its judge to look again.
    pub news: Notify,
    eviction: Arc<Notify>,
    reset: Reset,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    permitted: Option<Permitted>,
    judge: Option<AbortOnDrop>,
    /// Why its judge ended it.
    cause: Option<Refusal>,
}

impl Leases {
    pub fn add(
        self: &Arc<Self>,
        identity: Identity,
        client: &Client,
        is_quarantined: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Lease {
        let (eviction, reset) = (client.connection.eviction(), client.reset.clone());
        let (news, state) = Default::default();
        let request = Arc::new(OpenRequest { identity, news, eviction, reset, state });
        let key = lock(&self.0).insert(Arc::clone(&request));
        Lease { request, all: Arc::clone(self), key, is_quarantined: Box::new(is_quarantined) }
    }

    /// No lease ends meanwhile, so none is left with a judge that nothing will stop.
    pub fn for_each(&self, visit: impl Fn(&Arc<OpenRequest>)) {
        lock(&self.0).iter().for_each(|(_, request)| visit(request));
    }
}

impl Lease {
    /// A request may get its target only after a change, by rules from before it.
    pub fn permit(&self, permitted: Permitted) {
        let mut state = lock(&self.request.state);
        state.permitted = Some(permitted);
        if state.judge.is_some() {
            self.request.news.notify_one();
        }
    }

    /// Why the request was ended, if it was.
    pub fn take_cause(&self) -> Option<Refusal> {
        let quarantine = || Reason::Quarantine.because("the workload is quarantined");
        let cause = lock(&self.request.state).cause.take();
        cause.or_else(|| (self.is_quarantined)().then(quarantine))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.all.0).remove(self.key);
        lock(&self.request.state).judge = None;
    }
}

impl OpenRequest {
    /// Wakes its judge, or else starts `judge` as that.
    pub fn judge_again<F>(&self, judge: impl FnOnce() -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        match &mut lock(&self.state).judge {
            Some(_) => self.news.notify_one(),
            none => *none = Some(AbortOnDrop(tokio::spawn(judge()).abort_handle())),
        }
    }

    pub fn permitted(&self) -> Option<Permitted> {
        lock(&self.state).permitted.clone()
    }

    /// Closes its connection.
    pub fn end(&self, cause: Refusal) {
        lock(&self.state).cause = Some(cause);
        // After a plain close, the kernel would go on sending what waits for the site.
        self.reset.arm();
        self.eviction.notify_one();
    }
}
