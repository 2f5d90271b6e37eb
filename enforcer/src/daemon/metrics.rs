//! The Prometheus metrics. Decisions are counted by the kernel, and read at each scrape.
//!
//! Labels hold only profile names and fixed words, so nothing that a workload does adds a series.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use enforcer_common::state::Totals;
use enforcer_common::{Reason, Verdict};
use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::health::{Census, Health};
use audit::dns::RebindingKind;
use audit::{DnsTotals, Gauges, Pipeline};
use loader::Store;

type Labels = Vec<(&'static str, String)>;

pub struct Source {
    store: Arc<Store>,
    health: Arc<Health>,
    sinks: Vec<Arc<Gauges>>,
    dns: Arc<DnsTotals>,
}

struct Page(Registry);

impl Page {
    fn counter(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn gauge(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value.cast_signed());
        }
        self.0.register(name, help, family);
    }
}

fn one(value: impl Into<u64>) -> [(Labels, u64); 1] {
    [(Vec::new(), value.into())]
}

impl Source {
    pub fn new(store: &Arc<Store>, health: &Arc<Health>, audit: &Pipeline) -> Self {
        let (sinks, dns) = (audit.gauges(), audit.dns_totals());
        Self { store: Arc::clone(store), health: Arc::clone(health), sinks, dns }
    }

    pub fn render(&self) -> Result<String> {
        let (mut page, state) = (Page(Registry::with_prefix("enforcer")), self.health.read());
        let policy = self.store.policy()?.unwrap_or_default();
        let mut census: BTreeMap<_, _> =
            policy.profiles.iter().map(|it| (it.name.as_str(), Census::default())).collect();
        census.extend(state.workloads.iter().map(|it| (it.profile.as_str(), it.clone())));

        let mut decisions = Vec::new();
        for &profile in census.keys() {
            decisions.extend(
                self.store
                    .counters()
                    .of_profile(profile)?
                    .iter()
                    .flat_map(|it| series(profile, it)),
            );
        }
        page.counter("decisions", "Attempts that the kernel judged", decisions);

        let by_profile = |of: fn(&Census) -> u64| {
            census.iter().map(move |(&name, it)| (vec![("profile", name.to_owned())], of(it)))
        };
        page.gauge("workloads", "Covered workloads", by_profile(|it| it.all));
        page.gauge(
            "audit_workloads",
            "Workloads that are denied nothing",
            by_profile(|it| it.audit),
        );
        page.gauge(
            "quarantined_workloads",
            "Workloads that are cut off",
            by_profile(|it| it.quarantined),
        );
        page.gauge(
            "retained_workloads",
            "Workloads on a policy that no longer selects them",
            by_profile(|it| it.retained),
        );
        page.gauge(
            "uncovered_cgroups",
            "Selected cgroups that are open",
            one(state.uncovered as u64),
        );
        let unmatched = policy.profiles.iter().map(|profile| {
            let count = state.unmatched.iter().filter(|name| **name == profile.name).count();
            (vec![("profile", profile.name.clone())], count as u64)
        });
        page.gauge("unmatched_selectors", "Patterns that match no cgroup", unmatched);
        page.gauge("healthy", "Whether /healthz passes", one(state.problems().is_empty()));
        let proven_at = state.proven_at.map_or(0, |it| it.as_second().unsigned_abs());
        page.gauge(
            "last_proof_timestamp_seconds",
            "When every workload was last proven",
            one(proven_at),
        );
        page.counter("repairs", "Cgroups whose missing links were restored", one(state.repairs));

        let about =
            vec![("hash", policy.hash.clone()), ("version", env!("CARGO_PKG_VERSION").into())];
        page.gauge("policy_info", "The policy in force", [(about, 1)]);
        page.gauge(
            "policy_stale",
            "Whether the policy file is refused",
            one(state.refusal.is_some()),
        );
        page.counter("policy_refusals", "Refused loads of the policy file", one(state.refusals));

        let by_sink = |of: fn(&Gauges) -> u64| {
            self.sinks.iter().map(move |it| (vec![("sink", it.kind.name().to_owned())], of(it)))
        };
        page.counter("records", "Records that a sink took", by_sink(|it| it.written.load(Relaxed)));
        page.counter(
            "lost",
            "Decisions and records that a sink was told are lost",
            by_sink(|it| it.lost.load(Relaxed)),
        );
        page.gauge(
            "sink_failing",
            "Whether a sink's last write failed",
            by_sink(|it| it.failing.load(Relaxed).into()),
        );

        self.dns(&mut page, census.keys().copied());

        let mut text = String::new();
        encode(&mut text, &page.0)?;
        Ok(text)
    }

    fn dns<'a>(&self, page: &mut Page, profiles: impl Iterator<Item = &'a str>) {
        let totals = self.dns.lock().clone();
        let outcomes = [
            ("query", totals.counts.queries),
            ("answer", totals.counts.answers),
            ("unsolicited", totals.counts.unsolicited),
            ("malformed", totals.counts.malformed),
            ("dropped", totals.dropped),
        ];
        let outcomes = outcomes.map(|(outcome, count)| (vec![("outcome", outcome.into())], count));
        page.counter("dns_messages", "DNS messages of workloads", outcomes);
        page.counter(
            "dns_evictions",
            "DNS entries forgotten for lack of room",
            one(totals.counts.evictions),
        );
        let series =
            profiles.flat_map(|profile| RebindingKind::ALL.map(|kind| (profile.to_owned(), kind)));
        let count = |key: (String, RebindingKind)| {
            let count = totals.rebindings.get(&key).copied().unwrap_or(0);
            (vec![("profile", key.0), ("kind", key.1.name().into())], count)
        };
        page.counter("rebindings", "Names that gave a prohibited address", series.map(count));
    }
}

/// Every series that can occur, zeros included, so that a first denial shows as an increase.
fn series(profile: &str, totals: &Totals) -> Vec<(Labels, u64)> {
    let mut pairs: Vec<_> = [false, true]
        .into_iter()
        .flat_map(|audit| {
            Reason::ALL.iter().map(move |&reason| (Verdict::of(reason, audit), reason))
        })
        .collect();
    pairs.sort_unstable();
    pairs.dedup();
    let labelled = |(verdict, reason): (Verdict, Reason)| {
        let labels = [("profile", profile), ("verdict", verdict.name()), ("reason", reason.name())];
        (
            labels.map(|(key, value)| (key, value.to_owned())).into(),
            totals.0[Totals::index(reason, verdict)],
        )
    };
    pairs.into_iter().map(labelled).collect()
}
