use std::path::Path;

use bytemuck::Zeroable;
use enforcer_common::state::{Anchor, NO_NESTING_SLOT};

use super::*;
use crate::desired::Compiled;
use crate::observe::OtherLayout;

/// A kernel that does what each step says, and a policy with the profiles `a` and `b`.
struct Host {
    observed: Observed,
    policy: Compiled,
    cgroups: Vec<Cgroup>,
    addresses: Vec<IpAddr>,
}

fn policy(port_a: u16, port_b: u16) -> Compiled {
    let text = format!(
        "version = 1\nprofiles.a.brokers = ['10.0.0.1:{port_a}']\nprofiles.b.brokers = ['10.0.0.1:{port_b}']"
    );
    Compiled::new(&policy::parse(text.as_bytes()).unwrap().policy).unwrap()
}

impl Host {
    fn new() -> Self {
        let (observed, cgroups, addresses) = Default::default();
        Self { observed, policy: policy(1, 2), cgroups, addresses }
    }

    fn cgroup(&mut self, name: &str) -> Cgroup {
        let known =
            self.cgroups.iter().rev().find(|cgroup| cgroup.name.as_os_str() == name).cloned();
        known.unwrap_or_else(|| self.create(name))
    }

    fn create(&mut self, name: &str) -> Cgroup {
        let id = self.cgroups.len() as u64 + 1;
        self.cgroups.push(Cgroup { name: name.into(), id, path: name.into() });
        self.cgroups[self.cgroups.len() - 1].clone()
    }

    fn anchor(&mut self, name: &str) -> &mut Covered {
        let id = self.cgroup(name).id;
        self.observed.anchors.get_mut(&id).unwrap()
    }

    fn plan(&mut self, selected: &[(&str, usize)]) -> Plan {
        let select = |&(name, profile)| Selected { cgroup: self.cgroup(name), profile };
        let selected: Vec<_> = selected.iter().map(select).collect();
        let desired = Desired { policy: &self.policy, selected: &selected, host: &self.addresses };
        plan(&self.observed, &desired)
    }

    /// Carries a plan out, and gives the first two words of each step.
    fn apply(&mut self, selected: &[(&str, usize)]) -> Vec<String> {
        let steps = self.plan(selected).steps;
        steps.iter().for_each(|step| self.take(step));
        let words = |step: &Step| step.to_string().split(' ').take(2).collect::<Vec<_>>().join(" ");
        steps.iter().map(words).collect()
    }

    fn take(&mut self, step: &Step) {
        let (observed, profiles) = (&mut self.observed, &self.policy.metadata.profiles);
        match step {
            Step::Fill { profile, .. } => {
                _ = observed.tables.insert(profiles[*profile].table, true)
            }
            &Step::Attach { ref cgroup, profile, nesting_slot, .. } => {
                let covered = Covered {
                    anchor: Anchor {
                        cgroup: cgroup.id,
                        lane: nesting_slot,
                        ready: 1,
                        ..Anchor::zeroed()
                    },
                    binding: profiles[profile].binding(),
                    path: cgroup.name.clone(),
                    cgroup: Some(cgroup.clone()),
                    missing: Vec::new(),
                    outdated: false,
                };
                observed.anchors.insert(cgroup.id, covered);
            }
            Step::Switch { bindings, .. } => {
                observed
                    .anchors
                    .iter_mut()
                    .for_each(|(id, covered)| covered.binding = bindings[id]);
                observed.policy = Some(self.policy.metadata.clone());
            }
            Step::Retire { cgroup, .. } => _ = observed.anchors.remove(&cgroup.id),
            Step::DropTables { tables } => observed.tables.retain(|id, _| !tables.contains(id)),
            _ => {}
        }
        for covered in observed.anchors.values() {
            assert_eq!(observed.tables.get(&covered.binding.table), Some(&true), "after: {step}");
        }
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn tables_are_loaded_before_an_attach_and_a_second_plan_is_empty() {
    let mut host = Host::new();
    assert_eq!(host.apply(&[("/x", 0)]), ["load the", "load the", "attach the", "switch to"]);
    assert_eq!(host.apply(&[("/x", 0)]), NOTHING);
    assert_eq!(host.apply(&[("/x", 0), ("/y", 1)]), ["attach the"]);
}

#[test]
fn equal_tables_are_loaded_once_and_a_half_loaded_one_again() {
    let mut host = Host { policy: policy(1, 1), ..Host::new() };
    assert_eq!(host.apply(&[]), ["load the", "switch to"]);
    host.observed.tables.values_mut().for_each(|complete| *complete = false);
    assert_eq!(host.apply(&[]), ["load the"]);
}

#[test]
fn a_cgroup_that_changes_profile_is_switched_whatever_comes_after_it() {
    let mut host = Host::new();
    host.apply(&[("/x", 0), ("/y", 0), ("/z", 0)]);
    assert_eq!(host.apply(&[("/x", 1), ("/y", 1), ("/z", 0)]), ["switch to"]);
    let wanted = host.policy.metadata.profiles[1].binding();
    assert_eq!(host.anchor("/x").binding, wanted);
}

#[test]
fn an_old_table_goes_after_the_switch_unless_an_unselected_cgroup_keeps_it() {
    let mut host = Host::new();
    host.apply(&[("/x", 0), ("/y", 1)]);
    host.policy = policy(3, 4);
    assert_eq!(host.apply(&[("/x", 0)]), ["load the", "load the", "switch to", "drop 1"]);
    assert_eq!(host.apply(&[("/x", 0)]), NOTHING);
}

#[test]
fn what_a_refused_policy_left_goes_before_anything_is_loaded() {
    let mut host = Host::new();
    host.apply(&[]);
    host.observed.tables.extend([(7, true), (9, false)]);
    host.policy = policy(1, 3);
    assert_eq!(host.apply(&[]), ["drop 2", "load the", "switch to", "drop 1"]);
}

#[test]
fn only_public_addresses_join_the_host_class() {
    let mut host = Host::new();
    host.apply(&[]);
    let [public, gone, private] =
        ["192.175.48.1", "192.175.48.2", "10.0.0.1"].map(|address| address.parse().unwrap());
    host.addresses = vec![private];
    assert_eq!(host.plan(&[]).steps, []);
    host.addresses.push(public);
    host.observed.host.insert(gone);
    assert_eq!(host.plan(&[]).steps, [Step::SetHost { add: vec![public], remove: vec![gone] }]);
}

#[test]
fn each_profile_has_its_own_limit_of_cgroups() {
    let mut host = Host::new();
    let cgroups: Vec<_> =
        (0..=MAX_ANCHORS).map(|number| host.create(&format!("/{number}"))).collect();
    let mut selected: Vec<_> =
        cgroups.into_iter().map(|cgroup| Selected { cgroup, profile: 0 }).collect();
    selected.push(Selected { cgroup: host.create("/other"), profile: 1 });
    // Some are attached already, and count as well.
    host.apply(&[("/0", 0), ("/1", 0)]);
    let plan =
        plan(&host.observed, &Desired { policy: &host.policy, selected: &selected, host: &[] });
    assert_eq!(plan.over_limit, [selected[MAX_ANCHORS].cgroup.clone()]);
    assert_eq!(plan.steps.len(), MAX_ANCHORS - 2 + 1);
}

#[test]
fn a_damaged_outdated_or_unnamed_anchor_is_repaired_and_a_removed_one_is_not() {
    let mut host = Host::new();
    let selected =
        ["/whole", "/missing", "/unready", "/outdated", "/unnamed"].map(|name| (name, 0));
    host.apply(&[&selected[..], &[("/removed", 0)]].concat());
    host.anchor("/missing").missing = vec!["egress"];
    host.anchor("/unready").anchor.ready = 0;
    host.anchor("/outdated").outdated = true;
    host.anchor("/unnamed").cgroup = None;
    (host.anchor("/removed").cgroup, host.anchor("/removed").outdated) = (None, true);
    host.observed.ended.insert(99);
    let steps: Vec<_> = host.plan(&selected).steps.iter().map(Step::to_string).collect();
    let updates =
        ["/unready", "/outdated", "/unnamed"].map(|name| format!("update the programs on {name}"));
    assert_eq!(steps[..2], ["drop the pins of the ended cgroup 99", "restore egress on /missing"]);
    assert_eq!(steps[2..], updates);
}

#[test]
fn a_selected_parent_replaces_an_unselected_anchor_unless_that_holds_a_quarantine() {
    let mut host = Host::new();
    host.apply(&[("/t/a", 0), ("/t/b/held", 0), ("/t/both", 1), ("/tt", 1)]);
    let held = host.cgroup("/t/b/held").id;
    host.observed.holding_quarantine.insert(held);
    host.policy = policy(3, 2);
    let selected = [("/t", 0), ("/t/both", 1)];
    let mut doubtful = host.plan(&selected);
    doubtful.retire_nothing();
    assert!(matches!(doubtful.steps.last(), Some(Step::Switch { .. })));
    assert_eq!(host.apply(&selected), ["load the", "attach the", "switch to", "detach /t/a,"]);
    host.observed.holding_quarantine.clear();
    assert_eq!(host.apply(&selected), ["detach /t/b/held,", "drop 1"]);
    assert_eq!(host.observed.anchors.len(), 3);
}

#[test]
fn another_layout_gives_up_only_what_is_covered_anew_or_has_ended() {
    let mut host = Host::new();
    host.apply(&[]);
    let ours = host.cgroup("/x").id;
    let layout = |name: &str, cgroups: &[(u64, bool)]| OtherLayout {
        path: name.into(),
        cgroups: cgroups.iter().copied().collect(),
    };
    host.observed.others =
        vec![layout("old", &[(ours, true), (8, true), (9, false)]), layout("empty", &[])];
    let take_over = |cgroup, attached| Step::TakeOver { layout: "old".into(), cgroup, attached };
    let steps =
        [take_over(ours, true), take_over(9, false), Step::DropLayout { layout: "empty".into() }];
    assert_eq!(host.plan(&[("/x", 0)]).steps[1..], steps);
}

#[test]
fn nested_anchors_never_share_a_nesting_slot_in_whatever_order_they_come() {
    let names = [1, 5, 9, 13, 17].map(|depth| "/d".repeat(depth));
    for order in [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [2, 4, 0, 3, 1]] {
        for at_once in [false, true] {
            let (mut host, selected) = (Host::new(), order.map(|place| (&*names[place], 0)));
            let first = if at_once { selected.len() } else { 1 };
            (first..=selected.len()).for_each(|count| drop(host.apply(&selected[..count])));
            assert_eq!(
                selected.map(|(name, _)| host.anchor(name).anchor.lane),
                [1, 2, 3, 0, NO_NESTING_SLOT]
            );
        }
    }
}

#[test]
fn a_removed_cgroup_keeps_its_nesting_slot_from_those_above_it_alone() {
    let slot_of = |name: &str, removed: &str| {
        let mut host = Host::new();
        host.apply(&[("/a/b/c/d/e", 0)]);
        let covered = host.anchor("/a/b/c/d/e");
        (covered.cgroup, covered.path) = (None, Path::new(removed).to_owned());
        host.create(name);
        host.apply(&[(name, 0)]);
        host.anchor(name).anchor.lane
    };
    assert_eq!([slot_of("/a", "/a/b/c/d/e"), slot_of("/z", "")], [2, 2]);
    assert_eq!([slot_of("/z", "/a/b"), slot_of("/a", "/ab"), slot_of("/a", "/a")], [1, 1, 1]);
}

#[test]
fn a_nesting_slot_that_several_cgroups_below_have_is_taken() {
    let mut host = Host::new();
    let below = [("/a/b/c/d/one", 0), ("/a/b/c/d/two", 0)];
    host.apply(&below);
    host.apply(&[below[0], below[1], ("/a", 0)]);
    assert_eq!([below[0].0, below[1].0, "/a"].map(|name| host.anchor(name).anchor.lane), [1, 1, 2]);
}

#[test]
fn an_anchor_is_not_handed_to_audit_mode_or_to_another_profile_while_its_own_is_there() {
    let retires = |from: &str, to: &str| {
        let compile = |profiles: &str| {
            let text = format!("version = 1\n[profiles]\n{profiles}");
            Compiled::new(&policy::parse(text.as_bytes()).unwrap().policy).unwrap()
        };
        let mut host = Host { policy: compile(from), ..Host::new() };
        host.apply(&[("/t/a", 0)]);
        host.policy = compile(to);
        host.apply(&[("/t", 0)]).contains(&"detach /t/a,".to_owned())
    };
    let (strict, audit) = ("a = {}", "a.mode = 'audit'");
    assert!(retires(strict, "b = {}") && retires(strict, "a = {}\nb = {}"));
    assert!(retires(audit, audit) && retires(audit, strict));
    assert!(!retires(strict, "b = {}\na = {}") && !retires(strict, audit));
}

#[test]
fn a_removed_cgroup_follows_its_profile() {
    let mut host = Host::new();
    host.apply(&[("/x", 0), ("/kept", 1), ("/y", 1)]);
    host.policy = policy(3, 4);
    host.apply(&[]);
    (host.anchor("/x").cgroup, host.anchor("/y").cgroup) = (None, None);
    assert_eq!(host.apply(&[]), ["switch to", "drop 1"]);
    let wanted = host.policy.metadata.profiles[0].binding();
    assert_eq!(host.anchor("/x").binding, wanted);
    assert_eq!(host.apply(&[]), NOTHING);
}
