//! Finds the cgroups of the pods that a policy selects.
//!
//! A pod is judged by the labels that it had when it was first selected. Those are pinned, so
//! neither a later change to them nor the API server's absence moves it to another profile. Its
//! namespace's labels are the cluster administrator's, and are followed as they change. If no profile
//! selects it with the new ones, it is judged by the last that one did, so that its rules never freeze.

use std::io;

use anyhow::{Context, Result};

use super::Selection;
use kubernetes::Snapshot;
use linux::cgroup::{self, Cgroup, Root};
use loader::{PolicyMetadata, Selected, Writer, warn_if_not_stored};
use policy::{Labels, PodIdentity, PodSelector};

/// Also pins what is known of each selected pod. `watch` is as for [`super::select`].
pub fn select(
    root: &Root,
    writer: &Writer,
    policy: &PolicyMetadata,
    snapshot: Option<&Snapshot>,
    mut watch: impl FnMut(&Cgroup),
) -> Result<Selection> {
    let mut selection = Selection::default();
    if policy.profiles.iter().all(|profile| profile.pods.is_empty()) {
        return Ok(selection);
    }
    let own = cgroup::own_id()?;
    let found = pod_cgroups(&root.top()?, &mut watch).context("cannot look for pods' cgroups")?;
    for (id, cgroup) in found {
        let live = snapshot.and_then(|snapshot| snapshot.pods.get(&id));
        let Some(mut pod) =
            writer.metadata().pod(cgroup.id)?.or_else(|| Some(live?.identity.clone()))
        else {
            continue;
        };
        pod.service_account =
            pod.service_account.or_else(|| live?.identity.service_account.clone());
        let mut clusters = snapshot.map(|now| &now.cluster).into_iter().chain([&policy.cluster]);
        let labels = clusters.find_map(|cluster| cluster.namespaces.get(&pod.namespace));
        let now = first_to_select(policy, &pod, labels);
        if let (Some(_), Some(labels)) = (now, labels) {
            let selectors = policy.profiles.iter().flat_map(|profile| &profile.pods);
            PodSelector::keep_named(selectors, pod.namespace_labels.insert(labels.clone()));
        }
        let by_earlier = || first_to_select(policy, &pod, Some(pod.namespace_labels.as_ref()?));
        let Some(profile) = now.or_else(by_earlier) else { continue };
        if cgroup.children()?.iter().any(|container| Some(container.id) == own) {
            let warning =
                format!("the policy selects {pod}, which is enforcer's own, and is left out");
            selection.warnings.push(warning);
            continue;
        }
        warn_if_not_stored(
            "store a pod",
            writer.name_pod(cgroup.id, &pod, live.map(|pod| &pod.containers)),
        );
        selection.selected.push(Selected { cgroup, profile });
    }
    Ok(selection)
}

/// `None` too while an earlier profile may yet select it, since a later one may be wider.
fn first_to_select(
    policy: &PolicyMetadata,
    pod: &PodIdentity,
    labels: Option<&Labels>,
) -> Option<usize> {
    for (index, profile) in policy.profiles.iter().enumerate() {
        let answers = Vec::from_iter(profile.pods.iter().map(|one| one.selects(pod, labels)));
        if answers.iter().any(|answer| *answer != Some(false)) {
            return answers.contains(&Some(true)).then_some(index);
        }
    }
    None
}

/// Each pod's cgroup, with the id in its name.
fn pod_cgroups(top: &Cgroup, watch: &mut impl FnMut(&Cgroup)) -> io::Result<Vec<(String, Cgroup)>> {
    let (mut found, mut parents) = (Vec::new(), vec![top.clone()]);
    while let Some(parent) = parents.pop() {
        watch(&parent);
        for child in parent.children()? {
            match own_name(&child) {
                "kubelet" | "kubepods" => parents.push(child),
                "burstable" | "besteffort" if own_name(&parent) == "kubepods" => {
                    parents.push(child)
                }
                name if parent != *top && own_name(&parent) != "kubelet" => {
                    // The systemd driver cannot have a dash in a name.
                    let id = name.strip_prefix("pod").map(|id| id.replace('_', "-"));
                    found.extend(id.map(|id| (id, child)));
                }
                _ => {}
            }
        }
    }
    Ok(found)
}

/// The name as the cgroupfs driver has it. A slice's name starts with those of its ancestors.
fn own_name(cgroup: &Cgroup) -> &str {
    let name = cgroup.name.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.strip_suffix(".slice").and_then(|slice| slice.rsplit('-').next()).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_are_found_under_each_driver_class_and_nesting_and_nowhere_else() {
        let pods = [
            "kubepods/pod1-a",
            "kubepods/burstable/pod2-b",
            "kubepods/besteffort/pod3c",
            "kubepods.slice/kubepods-pod4_d.slice",
            "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod5_e.slice",
            "kubelet/kubepods/besteffort/pod6-f",
            "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice/\
             kubelet-kubepods-besteffort-pod7_a.slice",
        ];
        let others =
            ["podman", "kubelet/podman", "user.slice/kubepods/pod8", "kubepods/pod1-a/pod9"];
        let tree = tempfile::tempdir().unwrap();
        for path in pods.iter().chain(&others) {
            std::fs::create_dir_all(tree.path().join(path)).unwrap();
        }
        let top = Cgroup { name: "/".into(), id: 0, path: tree.path().into() };
        let mut found = pod_cgroups(&top, &mut |_| ()).unwrap();
        found.sort();
        let (ids, paths): (Vec<_>, Vec<_>) =
            found.into_iter().map(|(id, it)| (id, it.label()[1..].to_owned())).unzip();
        assert_eq!(ids, ["1-a", "2-b", "3c", "4-d", "5-e", "6-f", "7-a"]);
        assert_eq!(paths, pods);
    }
}
