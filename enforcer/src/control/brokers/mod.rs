//! Gives each profile that has host rules, and is in use, a broker of its own.
//!
//! A round calls [`Brokers::prepare`] before it plans, and [`Brokers::attend`] after it has applied.
//! A broker's cgroup is covered like any other, and no broker is started until it is. Trouble with one
//! is reported and holds up nothing else: without its broker, a profile only reaches less.

mod addresses;
mod home;
mod link;
mod order_queue;
mod process;
mod protocol;
mod proxies;
mod served;
mod sockets;
mod spool;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use audit::controller::Outbox;
use authority::Export;
use enforcer_common::state::Binding;
use linux::cgroup::Cgroup;
use linux::{ResolverConfig, ResolverFiles};
use loader::{Compiled, Observed, Selected, Writer};
use policy::SecretSource;

pub use self::home::Home;
pub use self::link::spawn_ahead;
use self::link::{Link, Relay};
pub use self::process::serve;
use self::proxies::Proxies;
use self::served::Served;
pub use self::values::Caller;
use super::discovery::Selection;
use super::tracker::WorkloadEvent;

/// The role in `enforcer worker broker`.
pub const ROLE: &str = "broker";
/// How long a round waits for the brokers to take their orders, before it goes on without them.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Brokers {
    home: Home,
    /// By the profile's name.
    served: BTreeMap<String, Served>,
    /// Whether the brokers of an earlier controller have been looked for.
    has_adopted: bool,
    files: ResolverFiles,
    proxies: Proxies,
    /// Until it is set, no thread is started and no record is taken.
    relay: Option<Arc<Relay>>,
    host: Host,
    /// Under `run`.
    pub caller: Option<Arc<Caller>>,
    /// On a node. It has the values of the teams' Secrets.
    pub cluster: Option<Arc<kubernetes::Snapshot>>,
    /// Of the round that is under way.
    faults: BTreeMap<String, String>,
}

/// The host, as a round found it.
#[derive(Default)]
struct Host {
    addresses: Vec<IpAddr>,
    resolver: Arc<ResolverConfig>,
}

/// What a round did to the brokers, and how they are.
#[derive(Default)]
pub struct Report {
    /// Each profile that needs a broker, and whether it has one.
    pub running: Vec<(String, bool)>,
    pub faults: Vec<String>,
    pub events: Vec<WorkloadEvent>,
}

/// The revision that each anchor of a profile has.
type Anchors = BTreeMap<u64, u64>;

impl Brokers {
    pub fn new(home: Home) -> Self {
        let (served, has_adopted, files, proxies, relay, host, caller, cluster, faults) =
            Default::default();
        Self { home, served, has_adopted, files, proxies, relay, host, caller, cluster, faults }
    }

    /// From here on, the brokers' records go to the audit, and a broker's end wakes [`Self::fd`].
    pub fn relay_to(&mut self, outbox: Arc<Outbox>) -> Result<()> {
        let relay = self.relay.insert(Arc::new(Relay::new(outbox)?));
        for (name, served) in &mut self.served {
            served.links_mut().try_for_each(|link| link.start_relay(name, relay))?;
        }
        Ok(())
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.relay.as_ref().map(|relay| relay.wakeup.as_fd())
    }

    /// Whether a broker has ended, or a secret has changed, since the last call.
    pub fn has_changed(&self) -> bool {
        self.relay.as_ref().is_some_and(|relay| relay.wakeup.reset())
    }

    /// Adds the brokers' cgroups to the selection. Gives the policy with their profiles, if there are any.
    pub fn prepare(
        &mut self,
        (writer, observed): (&Writer, &Observed),
        policy: &Compiled,
        selection: &mut Selection,
    ) -> Result<Option<Compiled>> {
        self.faults.clear();
        if !std::mem::replace(&mut self.has_adopted, true) {
            self.adopt(observed);
        }
        // A wide pattern must not give a broker some other profile.
        selection.selected.retain(|selected| !self.home.holds(&selected.cgroup));
        let profiles = &policy.metadata.profiles;
        let mut bindings: BTreeMap<_, _> = live_bindings(observed).collect();
        let selected = selection.selected.iter();
        bindings.extend(selected.map(|new| (new.cgroup.id, profiles[new.profile].binding())));
        let needed = by_profile(writer, policy, bindings.into_iter())?;
        if needed.is_empty() && self.served.is_empty() {
            return Ok(None);
        }

        self.host = Host { addresses: linux::host::addresses()?, resolver: self.files.current() };
        let mut extended = policy.clone();
        let names: BTreeSet<_> = needed.keys().chain(self.served.keys()).cloned().collect();
        for name in names {
            let anchors = needed.get(&name).cloned().unwrap_or_default();
            if let Err(error) =
                self.prepare_one(writer, (&name, &anchors), &mut extended, selection)
            {
                self.faults.insert(name, format!("{error:#}"));
            }
        }
        Ok(Some(extended))
    }

    fn prepare_one(
        &mut self,
        writer: &Writer,
        (name, anchors): (&str, &Anchors),
        policy: &mut Compiled,
        selection: &mut Selection,
    ) -> Result<()> {
        let served = match self.served.remove(name).filter(Served::has_its_cgroup) {
            Some(served) => served,
            None if anchors.is_empty() => return Ok(()),
            None => {
                Served::new(name, self.home.make_cgroup(name)?, Vec::new(), self.caller.clone())
            }
        };
        let served = self.served.entry(name.to_owned()).or_insert(served);
        served.learn_rules(writer, policy, anchors)?;
        let unresolved = served.find_proxies(&mut self.proxies);
        let profile = policy.append(served.confinement(&self.host)?);
        selection.selected.push(Selected { cgroup: served.cgroup.clone(), profile });
        unresolved
    }

    /// Starts, replaces and ends brokers, and tells each what the kernel now enforces. `is_last` says
    /// that no round will follow.
    pub fn attend(
        &mut self,
        writer: &Writer,
        observed: &Observed,
        is_last: bool,
    ) -> Result<Report> {
        let mut report = Report::default();
        let in_force = Compiled::in_force(observed.policy.clone().unwrap_or_default());
        let needed = by_profile(writer, &in_force, live_bindings(observed))?;
        let round = served::Round {
            writer,
            observed,
            home: &self.home,
            host: &self.host,
            relay: self.relay.as_ref(),
            cluster: self.cluster.as_deref(),
        };
        for (name, served) in &mut self.served {
            let anchors = needed.get(name).cloned().unwrap_or_default();
            // A run's command has the broker's port in its variables, so that broker stays.
            let outcome = match anchors.is_empty() && !self.home.is_of_a_run() {
                true => served.retire(&round, is_last),
                false => served.attend(&round, anchors, &mut report.events),
            };
            if let Err(error) = outcome {
                self.faults.entry(name.clone()).or_insert(format!("{error:#}"));
            }
        }
        self.served.retain(|_, served| served.has_its_cgroup());
        writer.keep_brokers(&self.served.values().map(|served| served.cgroup.id).collect())?;
        if self.served.is_empty() {
            self.home.tidy();
        }

        let is_running = |name: &String| self.served.get(name).is_some_and(Served::is_running);
        report.running = needed.keys().map(|name| (name.clone(), is_running(name))).collect();
        let fault = |(name, cause)| format!("the broker of the profile {name}: {cause}");
        report.faults = self.faults.iter().map(fault).collect();
        Ok(report)
    }

    /// Returns once the orders so far would reach the brokers even if this process were killed, or after
    /// [`FLUSH_TIMEOUT`].
    pub fn flush(&mut self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        self.served.values_mut().flat_map(Served::links_mut).for_each(|link| link.flush(deadline));
    }

    /// Takes over the brokers that outlasted an earlier controller.
    fn adopt(&mut self, observed: &Observed) {
        for (name, cgroup) in self.home.cgroups(observed) {
            let mut links = self.home.reach_brokers(&cgroup);
            links.retain_mut(|link| {
                self.relay.iter().all(|relay| link.start_relay(&name, relay).is_ok())
            });
            self.served.insert(name.clone(), Served::new(&name, cgroup, links, None));
        }
    }

    /// The port of a run's broker.
    pub fn port(&self) -> Option<u16> {
        self.served.values().find_map(Served::port)
    }

    /// What the command of a run needs, if its broker has hosts to inspect.
    pub fn export(&self) -> Result<Option<Export>> {
        self.served.values().next().map_or(Ok(None), Served::export)
    }

    /// The value of one of a run's secrets.
    pub fn value(&self, source: &SecretSource) -> Option<&str> {
        self.served.values().find_map(|served| served.values().of(source))
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.served.values().flat_map(|served| served.values().known())
    }

    pub fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        self.served.values().map(|served| &served.cgroup)
    }

    /// Has every broker close its connections as their requests end. True while none has a connection.
    pub fn wind_down(&mut self) -> bool {
        let links = self.served.values_mut().flat_map(Served::links_mut);
        links.map(Link::wind_down).filter(|is_idle| !is_idle).count() == 0
    }

    /// Ends every broker, which cuts what is still open. True if all their records came within `timeout`.
    pub fn finish(&mut self, timeout: Duration) -> bool {
        self.end_links(Link::finish, timeout)
    }

    /// Lets go of every broker, and waits for at most `timeout` for their last records. A run's broker
    /// then ends, and the others keep their records for the next daemon. True once all have come.
    pub fn let_go(&mut self, timeout: Duration) -> bool {
        self.end_links(Link::finish_sending, timeout)
    }

    fn end_links(&mut self, end: fn(&mut Link), timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        let links = self.served.values_mut().flat_map(Served::links_mut);
        let mut links: Vec<&mut Link> = links.collect();
        links.iter_mut().for_each(|link| end(link));
        links.iter().all(|link| link.await_end(deadline))
    }

    /// How many records the brokers have sent, and how many of those were denials.
    pub fn counts(&self) -> (u64, u64) {
        self.relay.as_ref().map(|relay| relay.counts()).unwrap_or_default()
    }
}

/// Each anchor whose cgroup exists.
fn live_bindings(observed: &Observed) -> impl Iterator<Item = (u64, Binding)> {
    let live = observed.anchors.iter().filter(|(_, covered)| covered.cgroup.is_some());
    live.map(|(id, covered)| (*id, covered.binding))
}

/// The anchors that have host rules, by their profile's name.
fn by_profile(
    writer: &Writer,
    policy: &Compiled,
    bindings: impl Iterator<Item = (u64, Binding)>,
) -> Result<BTreeMap<String, Anchors>> {
    let mut by_revision = BTreeMap::<_, Vec<_>>::new();
    for (anchor, binding) in bindings.filter(|(_, binding)| binding.has(Binding::HOST_RULES)) {
        by_revision.entry(binding.revision).or_default().push(anchor);
    }
    let mut needed = BTreeMap::<_, Anchors>::new();
    for (revision, anchors) in by_revision {
        let name = match policy.metadata.profiles.iter().find(|one| one.revision == revision) {
            Some(current) => Some(current.name.clone()),
            None => writer.metadata().revision(revision)?.map(|earlier| earlier.profile),
        };
        if let Some(name) = name {
            needed.entry(name).or_default().extend(anchors.into_iter().map(|id| (id, revision)));
        }
    }
    Ok(needed)
}
