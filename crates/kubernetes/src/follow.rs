//! Keeps the shared state in step with the API server, through every kind of outage.
//!
//! A server that refuses connections shows as an error. One that hangs, or whose packets vanish, does
//! not, and an idle watch looks the same as a dead one. So lists have a timeout, and a ping runs beside
//! the watches.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, future};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use tokio::time::{sleep, timeout};

use super::objects::{Object, ResourceKind};
use super::state::Shared;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often an API server is asked again for a kind that it does not have.
const UNSERVED_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub ping_interval: Duration,
    pub ping: Duration,
    /// For each page of a list.
    pub list: Duration,
}

impl Timeouts {
    /// The API server gives up on a request after a minute, so a slow one is never cut short.
    pub const USUAL: Self = Self {
        ping_interval: Duration::from_secs(30),
        ping: Duration::from_secs(70),
        list: Duration::from_secs(70),
    };
}

pub struct Follower<'a> {
    pub shared: &'a Shared,
    pub client: Client,
    pub node: &'a str,
    pub timeouts: Timeouts,
}

impl Follower<'_> {
    /// It never returns.
    pub async fn run(&self) {
        loop {
            let error = tokio::select! {
                _ = future::join_all(ResourceKind::ALL.map(|kind| self.follow(kind))) => continue,
                error = self.await_silence() => error,
            };
            for kind in ResourceKind::ALL {
                self.shared.failed(kind, &error);
            }
        }
    }

    /// Returns when a ping does not reach the server. Any answer will do, even a refusal.
    async fn await_silence(&self) -> anyhow::Error {
        loop {
            sleep(self.timeouts.ping_interval).await;
            match timeout(self.timeouts.ping, self.client.apiserver_version()).await {
                Err(_) => return silent_for(self.timeouts.ping),
                Ok(Err(error @ (kube::Error::Service(_) | kube::Error::HyperError(_)))) => {
                    return error.into();
                }
                Ok(_) => {}
            }
        }
    }

    /// A failed watch starts again with a list, whose end is the only sign that the API is back.
    async fn follow(&self, kind: ResourceKind) {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Err(error) = self.list_and_watch(kind, || pause = FIRST_PAUSE).await {
                self.shared.failed(kind, &error);
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    async fn list_and_watch(&self, kind: ResourceKind, mut on_listed: impl FnMut()) -> Result<()> {
        let api = Api::<Object>::all_with(self.client.clone(), &kind.resource());
        let mut config = watcher::Config::default();
        if kind == ResourceKind::Pod {
            config = config.fields(&format!("spec.nodeName={}", self.node));
        }
        let mut events = watcher::watcher(api, config).boxed();
        let (mut list, mut limit) = (BTreeMap::new(), self.timeouts.list);
        loop {
            let event = timeout(limit, events.next()).await.map_err(|_| silent_for(limit))?;
            let Some(event) = event else { return Ok(()) };
            match event {
                Ok(Event::Init) => (list, limit) = (BTreeMap::new(), self.timeouts.list),
                Ok(Event::InitApply(object)) => drop(list.insert(object.uid(), kind.fact(object))),
                Ok(Event::InitDone) => {
                    self.shared.listed(kind, Some(std::mem::take(&mut list)));
                    limit = Duration::MAX;
                    on_listed();
                }
                Ok(Event::Apply(object)) => {
                    self.shared.set(kind, object.uid(), Some(kind.fact(object)));
                }
                Ok(Event::Delete(object)) => self.shared.set(kind, object.uid(), None),
                // The watch has expired, which is routine, and the watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                // Kubernetes has this kind from 1.33. An older server may stand beside a newer one,
                // so the ranges that are known stay closed.
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if kind == ResourceKind::ServiceCidr && status.code == 404 =>
                {
                    self.shared.listed(kind, None);
                    sleep(UNSERVED_PAUSE).await;
                    return Ok(());
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn silent_for(time: Duration) -> anyhow::Error {
    anyhow!("the API server has not answered for {time:?}")
}
