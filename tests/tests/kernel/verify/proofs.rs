//! `verify` proves each workload by an attempt from inside, and leaves no trace of it.

use std::fs;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::*;
use enforcer_tests::{EPERM, Lab, eventually};
use serde_json::Value;

use crate::support::flows::{AGENTS, agents, policy};
use crate::support::verify::verify;

const CHILDREN: &str = "workloads = \"children\"\n";

/// Each workload's name below the agents' cgroup, and its proof.
fn proofs(report: &Value) -> Vec<String> {
    let line = |it: &Value| {
        let name = it["workload"].as_str().expect("a string").trim_start_matches(AGENTS);
        format!("{name} {}", it["proof"].as_str().expect("a string")).trim().to_owned()
    };
    report["workloads"].as_array().expect("an array").iter().map(line).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn verify_fails_with_no_policy_and_passes_with_no_workloads() {
    let lab = Lab::new();
    let report = verify(&lab, &[]);
    assert_eq!(report["passed"], false);
    assert!(report["problems"][0].as_str().unwrap().contains("no policy is applied"));

    lab.apply(&policy(""));
    let report = verify(&lab, &["--strict"]);
    assert_eq!((&report["passed"], proofs(&report).len()), (&true.into(), 0), "{report}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn verify_proves_an_empty_anchor_and_then_each_child_that_can_run() {
    let lab = Lab::new();
    let agents = agents(&lab);
    lab.apply(&policy(CHILDREN));
    assert_eq!(proofs(&verify(&lab, &[])), ["proven"]);

    let [_, frozen, _, threaded] = ["a", "b", "c", "d/threads"].map(|name| agents.child(name));
    fs::write(frozen.path().join("cgroup.freeze"), "1").unwrap();
    fs::write(threaded.path().join("cgroup.type"), "threaded").unwrap();
    lab.call(&["quarantine", &format!("{AGENTS}/c")]).succeeded();
    let report = verify(&lab, &["--strict"]);
    assert_eq!(proofs(&report), ["/a proven", "/b skipped", "/c proven", "/d proven"], "{report}");
    assert_eq!(report["passed"], true);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn verify_shouts_about_audit_mode_and_fails_on_it_only_if_strict() {
    let lab = Lab::new();
    agents(&lab);
    lab.apply(&policy("mode = \"audit\""));

    let text = lab.call(&["verify"]).succeeded();
    assert!(text.starts_with("AUDIT") && text.ends_with("NOT CONFINED\n"), "{text}");
    let report = verify(&lab, &["--strict"]);
    assert_eq!(proofs(&report), ["proven"]);
    assert_eq!([&report["audit"], &report["passed"]], [true, false]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn verify_fails_when_a_link_is_detached() {
    for (hook, cause) in [("connect4", "was not judged"), ("egress", "other hooks")] {
        let lab = Lab::new();
        let links = lab.links(&agents(&lab));
        lab.apply(&policy(""));
        assert_eq!(verify(&lab, &[])["passed"], true);

        // The kernel takes the program off a moment after its last pin has gone.
        fs::remove_file(links.join(hook)).unwrap();
        let report = eventually("the proof to fail", || {
            let says = |it: &Value| it["workloads"][0]["cause"].to_string().contains(cause);
            Some(verify(&lab, &[])).filter(says)
        });
        assert_eq!(proofs(&report), ["failed"]);
        assert_eq!(report["passed"], false);
        assert!(report["problems"][0].as_str().unwrap().contains(hook), "{report}");

        lab.apply(&policy(""));
        assert_eq!(verify(&lab, &[])["passed"], true);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_proof_leaves_no_record_and_moves_no_counter() {
    for mode in ["enforce", "audit"] {
        let lab = Lab::new();
        let site = lab.remote(PUBLIC_V4);
        let mut agent = lab.probe_in(&agents(&lab).child("one"));
        let daemon = lab.daemon(&policy(&format!("{CHILDREN}mode = \"{mode}\"")));

        assert_eq!(proofs(&verify(&lab, &[])), ["/one proven"]);
        let control = agent.reach(Tcp, site.address());
        assert_eq!(control, if mode == "audit" { Ok(()) } else { Err(EPERM) });

        let status = lab.status();
        let counted = status.workloads.iter().map(|it| it.allowed + it.denied + it.would_deny);
        assert_eq!(counted.collect::<Vec<_>>(), [1]);
        let records = daemon.stop();
        let destinations: Vec<_> = records.attempts().map(|it| it.destination()).collect();
        assert_eq!(destinations, [Some(site.address())]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_proof_removes_its_cgroup_and_those_of_killed_provers() {
    let lab = Lab::new();
    let agents = agents(&lab);
    lab.apply(&policy(""));
    let [_, busy] = ["enforcer-proof-1-1", "enforcer-proof-2-2"].map(|name| agents.child(name));
    let mut bystander = lab.probe_in(&busy);

    assert_eq!(proofs(&verify(&lab, &[])), ["proven"]);

    assert_eq!(agents.children(), [busy]);
    bystander.pid();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn verify_can_prove_more_workloads_than_may_be_proved_at_once() {
    let lab = Lab::new();
    for index in 0..100 {
        agents(&lab).child(&index.to_string());
    }
    lab.apply(&policy(CHILDREN));
    let text = lab.call(&["verify"]).succeeded();
    assert!(text.ends_with("100 proven, 0 skipped, 0 failed, 0 gaps\n"), "{text}");
}
