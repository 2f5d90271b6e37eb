//! What the docs say must happen. Verdicts come from the reference evaluator, and from no cache.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use enforcer_common::{Destination, Facts, Reason, TCP, UDP, Verdict};
use enforcer_tests::{Protocol, Record, Records};
use policy::{Mode, Policy, Profile, Workloads, reference};

/// One packet or call, and what is true of it beside the policy.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub home: PathBuf,
    pub protocol: Protocol,
    pub to: SocketAddr,
    /// It is on a connection that was accepted while its cgroup was covered.
    pub accepted: bool,
    /// The cgroup of the workload socket that it leads to.
    pub receiver: Option<PathBuf>,
}

/// What one anchor says.
struct Ruling {
    verdict: Verdict,
    reason: Reason,
    is_recorded: bool,
    record: String,
}

#[derive(Default)]
pub struct Expected {
    pub host: Vec<IpAddr>,
    anchors: BTreeMap<PathBuf, (Rc<Policy>, Profile)>,
    pub quarantined: BTreeSet<PathBuf>,
    /// The records that system calls must leave, and how often.
    of_calls: BTreeMap<String, usize>,
    /// Those that packets may leave. Whether a flow sends one at some moment is up to TCP.
    of_packets: BTreeSet<String>,
    /// Where the backstop must have recorded a denial.
    stopped: BTreeSet<(&'static str, SocketAddr)>,
}

impl Expected {
    pub fn load(&mut self, text: &str) {
        let policy = Rc::new(policy::parse(text.as_bytes()).expect("a valid policy").policy);
        let cgroup = |profile: &Profile| PathBuf::from(profile.cgroups[0].to_string());
        self.anchors.retain(|anchor, (_, earlier)| {
            let holds = |it: &PathBuf| it == anchor || it.parent() == Some(anchor);
            let above = policy.profiles.iter().filter(|it| anchor.starts_with(cgroup(it)));
            let opens = |heir: &Profile| heir.mode == Mode::Audit && earlier.mode != Mode::Audit;
            self.quarantined.iter().any(holds)
                || above.max_by_key(|it| cgroup(it)).is_none_or(opens)
        });
        for profile in &policy.profiles {
            self.anchors.insert(cgroup(profile), (Rc::clone(&policy), profile.clone()));
        }
    }

    pub fn summary(&self) -> String {
        format!("anchors {:?}, quarantined {:?}", self.anchors.keys(), self.quarantined)
    }

    /// The workload that each anchor above a cgroup takes it for.
    pub fn workloads(&self, home: &Path) -> Vec<PathBuf> {
        let above = self.anchors.iter().filter(|(anchor, _)| home.starts_with(anchor));
        above.map(|(anchor, (_, profile))| workload(anchor, profile, home)).collect()
    }

    fn rulings(&self, attempt: &Attempt) -> Vec<Ruling> {
        let Attempt { home, protocol, to, accepted, receiver } = attempt;
        let owners = receiver.as_ref().map(|it| self.workloads(it)).unwrap_or_default();
        let asked = Destination::of(*to, if *protocol == Protocol::Tcp { TCP } else { UDP });
        let rule = |(anchor, (policy, profile)): (&PathBuf, &(Rc<Policy>, Profile))| {
            let workload = workload(anchor, profile, home);
            let facts = Facts {
                quarantined: [anchor, &child(anchor, home)]
                    .iter()
                    .any(|it| self.quarantined.contains(*it)),
                reply: *accepted && profile.inbound,
                own_listener: profile.own_loopback && owners.contains(&workload),
                own_broker: false,
            };
            let reference::Outcome { reason, class, rule } =
                reference::evaluate(policy, profile, &asked, facts, &self.host);
            let verdict = Verdict::of(reason, profile.mode == Mode::Audit);
            let (workload, rule) = (workload.display(), rule.unwrap_or_default());
            Ruling {
                verdict,
                reason,
                is_recorded: verdict != Verdict::ALLOW || profile.record == policy::Record::All,
                record: format!(
                    "{} {workload} {} {verdict} {reason} {class} {rule} {to}",
                    profile.name,
                    protocol.name()
                ),
            }
        };
        self.anchors.iter().filter(|(anchor, _)| home.starts_with(anchor)).map(rule).collect()
    }

    pub fn passes(&self, attempt: &Attempt) -> bool {
        self.rulings(attempt).iter().all(|ruling| ruling.verdict != Verdict::DENY)
    }

    /// Notes a system call that each anchor judges, and says whether it passes.
    pub fn call(&mut self, attempt: &Attempt) -> bool {
        for ruling in self.rulings(attempt).into_iter().filter(|ruling| ruling.is_recorded) {
            *self.of_calls.entry(ruling.record).or_default() += 1;
        }
        self.passes(attempt)
    }

    /// Notes that the backstop may see such a packet, and says whether it passes.
    pub fn packet(&mut self, attempt: &Attempt) -> bool {
        let is_news =
            |it: &Ruling| it.is_recorded && (attempt.accepted || it.verdict != Verdict::ALLOW);
        self.of_packets
            .extend(self.rulings(attempt).into_iter().filter(is_news).map(|it| it.record));
        self.passes(attempt)
    }

    /// Notes a packet that was certainly dropped. A quarantine is no news of a flow that audit mode
    /// has reported already.
    pub fn dropped(&mut self, attempt: &Attempt) {
        let by_policy =
            |it: &Ruling| it.verdict == Verdict::DENY && it.reason != Reason::QUARANTINE;
        if self.rulings(attempt).iter().any(by_policy) {
            self.stopped.insert((attempt.protocol.name(), attempt.to));
        }
    }

    pub fn compare(mut self, log: &Records) {
        assert_eq!(log.total("lost"), 0);
        for record in log.attempts() {
            let (text, to) = (describe(record), record.destination().unwrap());
            if record.number("pid").is_some() {
                let due = self.of_calls.get_mut(&text).filter(|count| **count > 0);
                *due.unwrap_or_else(|| panic!("no call should have left `{text}`: {record:?}")) -=
                    1;
                continue;
            }
            assert!(self.of_packets.contains(&text), "no packet should have left `{text}`");
            if record.text("verdict") == Some("deny") {
                self.stopped.retain(|it| (Some(it.0), it.1) != (record.text("protocol"), to));
            }
        }
        self.of_calls.retain(|_, count| *count > 0);
        assert!(self.of_calls.is_empty(), "these calls left no record: {:#?}", self.of_calls);
        assert!(self.stopped.is_empty(), "these flows stopped with no record: {:?}", self.stopped);
    }
}

fn describe(record: &Record) -> String {
    let fields = ["profile", "workload", "protocol", "verdict", "reason", "class", "rule"];
    let words = fields.map(|field| record.text(field).unwrap_or_default());
    format!("{} {}", words.join(" "), record.destination().unwrap())
}

/// The anchor's child on the way to `home`, or else the anchor.
fn child(anchor: &Path, home: &Path) -> PathBuf {
    home.ancestors().find(|it| it.parent() == Some(anchor)).unwrap_or(anchor).to_owned()
}

fn workload(anchor: &Path, profile: &Profile, home: &Path) -> PathBuf {
    if profile.workloads == Workloads::Children { child(anchor, home) } else { anchor.to_owned() }
}
