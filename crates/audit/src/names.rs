//! Finds the names behind the ids in an event, and remembers them for a while.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use enforcer_common::event::{Capture, Event};
use linux::instances::Instances;

use loader::Revision;
use policy::PodIdentity;
use records::Origin;

use crate::protocol::{Controller, Question};

/// Past this many names, all are forgotten and found again as they are needed.
const MAX_NAMES: usize = 65_536;
/// Names that no record has needed for this long are forgotten, within as long again.
const IDLE: Duration = Duration::from_secs(20);
/// A workload or a container can act before its name is known, which is asked for again this often.
const UNNAMED: Duration = Duration::from_millis(100);

/// The ids that say where an event came from.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Source {
    pub anchor: u64,
    pub workload: u64,
    pub cgroup: u64,
    pub revision: u64,
}

impl From<&Event> for Source {
    fn from(&Event { anchor, workload, cgroup, revision, .. }: &Event) -> Self {
        Self { anchor, workload, cgroup, revision }
    }
}

impl From<&Capture> for Source {
    fn from(&Capture { anchor, workload, cgroup, revision, .. }: &Capture) -> Self {
        Self { anchor, workload, cgroup, revision }
    }
}

pub struct Names {
    controller: Arc<Controller>,
    instances: Instances,
    cgroups: HashMap<u64, String>,
    revisions: HashMap<u64, Arc<Revision>>,
    origins: HashMap<Source, Known>,
    tidied: Instant,
}

struct Known {
    origin: Arc<Origin>,
    expiry: Option<Instant>,
    /// Since the last tidying.
    used: bool,
}

impl Names {
    pub fn new(controller: Arc<Controller>, instances: Instances) -> Self {
        let (cgroups, revisions, origins) = Default::default();
        Self { controller, instances, cgroups, revisions, origins, tidied: Instant::now() }
    }

    /// Call it often. A name that is needed again is found again, in the kernel or in the tree.
    pub fn forget_the_idle(&mut self) {
        if self.tidied.elapsed() < IDLE {
            return;
        }
        self.tidied = Instant::now();
        self.origins.retain(|_, known| std::mem::take(&mut known.used));
        let sources = || self.origins.keys();
        let cgroups: HashSet<_> =
            sources().flat_map(|source| [source.anchor, source.workload, source.cgroup]).collect();
        let revisions: HashSet<_> = sources().map(|source| source.revision).collect();
        self.cgroups.retain(|id, _| cgroups.contains(id));
        self.revisions.retain(|id, _| revisions.contains(id));
    }

    /// Names a cgroup that lies below a known one, and its siblings.
    fn look_for(&mut self, wanted: u64, below: u64, is_workload: bool) {
        if self.cgroups.contains_key(&wanted) {
            return;
        }
        let Some(below) = self.cgroups.get(&below).cloned() else {
            return;
        };
        let found: Vec<_> =
            self.controller.ask_or_default(&Question::FindCgroup { wanted, below, is_workload });
        for (id, name) in found {
            self.cgroups.entry(id).or_insert(name);
        }
    }

    pub fn revision(&mut self, id: u64) -> Arc<Revision> {
        // Labels can be large, and only the latest few revisions are ever asked for.
        if !self.revisions.contains_key(&id) && self.revisions.len() > 1024 {
            self.revisions.clear();
        }
        let read = || {
            let unknown = || Revision { profile: "unknown".into(), ..Revision::default() };
            let revision: Option<_> = self.controller.ask_or_default(&Question::Revision(id));
            Arc::new(revision.unwrap_or_else(unknown))
        };
        Arc::clone(self.revisions.entry(id).or_insert_with(read))
    }

    pub fn origin(&mut self, source: Source) -> Arc<Origin> {
        if let Some(Known { origin, expiry, used }) = self.origins.get_mut(&source)
            && expiry.is_none_or(|at| Instant::now() < at)
        {
            *used = true;
            return Arc::clone(origin);
        }
        if self.cgroups.len() > MAX_NAMES {
            self.cgroups.clear();
        }
        for id in [source.anchor, source.workload] {
            if !self.cgroups.contains_key(&id) {
                let name: Option<_> = self.controller.ask_or_default(&Question::CgroupName(id));
                self.cgroups.extend(name.map(|name| (id, name)));
            }
        }
        self.look_for(source.workload, source.anchor, true);
        self.look_for(source.cgroup, source.workload, false);
        let name = |id| self.cgroups.get(&id).cloned();
        // A cgroup that came and went unseen is known only by its id.
        let workload = name(source.workload).unwrap_or_else(|| {
            format!("{}/#{}", name(source.anchor).unwrap_or_default(), source.workload)
        });
        let cgroup = name(source.cgroup).unwrap_or_else(|| workload.clone());
        let pod: Option<PodIdentity> =
            self.controller.ask_or_default(&Question::Pod(source.anchor));
        let container = container(&cgroup);
        let in_pod = container.as_ref().filter(|_| pod.is_some());
        let container_name = in_pod.and_then(|id| {
            let question = Question::ContainerName { pod: source.anchor, container: id.clone() };
            self.controller.ask_or_default(&question)
        });
        let is_unnamed =
            name(source.workload).is_none() || in_pod.is_some() && container_name.is_none();
        let expiry = is_unnamed.then(|| Instant::now() + UNNAMED);
        let origin = Arc::new(Origin {
            profile: self.revision(source.revision).profile.clone(),
            instance: self.instances.of(source.workload),
            unit: unit(&cgroup),
            container,
            container_name,
            pod: pod.map(Into::into),
            workload,
            cgroup,
        });
        if self.origins.len() > MAX_NAMES {
            self.origins.clear();
        }
        self.origins.insert(source, Known { origin: Arc::clone(&origin), expiry, used: true });
        origin
    }
}

/// The outermost service or scope. A unit may name the cgroups below it as it likes.
fn unit(cgroup: &str) -> Option<String> {
    let is_unit = |name: &&str| name.ends_with(".service") || name.ends_with(".scope");
    cgroup.split('/').find(is_unit).map(str::to_owned)
}

/// The id in `docker-ID.scope`, `libpod-ID`, `cri-containerd-ID.scope`, a bare `ID` and the like.
fn container(cgroup: &str) -> Option<String> {
    let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    cgroup.split(['/', '-', '.']).find(is_id).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_containers_are_read_from_the_path() {
        let id = "ab".repeat(32);
        for path in [format!("/a.slice/docker-{id}.scope/init.scope"), format!("/docker/{id}")] {
            assert_eq!(container(&path), Some(id.clone()));
        }
        assert_eq!(unit("/a.slice/agent.service/sshd.service").as_deref(), Some("agent.service"));
        assert_eq!((unit("/a.slice"), container("/a.slice/abc.scope")), (None, None));
    }
}
