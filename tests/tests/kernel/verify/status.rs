//! `enforcer status` says what the kernel is doing, with no daemon to ask.

use std::fs;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::hash;

use crate::support::fleet::{AUDIT, Fleet};
use crate::support::scene::assert_silent;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn status_gives_the_policy_and_the_counters_from_the_kernel() {
    for policy in [Fleet::policy, Fleet::children] {
        let fleet = Fleet::new();
        let (lab, policy) = (&fleet.lab, policy(&fleet, ""));
        let [mut busy, _idle] = ["/agents/a", "/agents/b"].map(|path| fleet.agent(path));
        let nothing = lab.status();
        assert!(nothing.policy.is_none() && nothing.workloads.is_empty(), "{nothing:#?}");

        lab.apply(&policy);
        fs::remove_file(lab.policy_path()).unwrap();
        busy.flood(Tcp, fleet.site.address(), 7);
        busy.flood(Tcp, fleet.broker.address(), 3);
        assert_silent(&fleet.site);
        assert_eq!(fleet.broker.received().tcp.len(), 3);

        let status = lab.status();
        assert_eq!(status.policy, Some(hash(&policy)));
        assert!(status.healthy && !status.daemon && !status.audit, "{status:#?}");
        let [profile] = &status.profiles[..] else { panic!("{status:#?}") };
        assert_eq!((profile.name.as_str(), profile.mode.as_str()), ("agent", "enforce"));
        assert!(policy.contains(&format!("cgroups = {:?}", profile.cgroups)), "{profile:?}");
        assert_eq!(status.names(), ["/agents/a", "/agents/b"]);
        assert_ne!(status.workloads[0].instance, status.workloads[1].instance);

        // The counters outlast a change of policy.
        lab.apply(&(policy + "deny = [\"10.9.0.1\"]"));
        for status in [status, lab.status()] {
            for (name, expected) in [("/agents/a", [3, 7, 0, 0]), ("/agents/b", [0; 4])] {
                let it = status.workload(name);
                assert_eq!([it.allowed, it.denied, it.would_deny, it.lost], expected, "{it:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn audit_mode_cannot_be_overlooked() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let [mut audited, mut enforced] = ["/agents/a", "/others"].map(|path| fleet.agent(path));
    let others = fleet.profile("others", "/others", "");
    let shouts = || lab.call(&["status"]).succeeded().contains("AUDIT");
    lab.apply(&(fleet.policy("") + &others));
    assert!(!shouts());

    lab.apply(&(fleet.policy(AUDIT) + &others));
    fleet.assert_open(&mut audited);
    fleet.assert_confined(&mut enforced);
    let status = lab.status();
    assert!(status.audit && shouts());
    for (name, expected) in [("/agents/a", ("audit", 0, 8)), ("/others", ("enforce", 8, 0))] {
        let it = status.workload(name);
        assert_eq!((it.mode.as_str(), it.denied, it.would_deny), expected);
    }

    // The file no longer mentions audit mode, but a retained workload is still in it.
    lab.apply(&format!("version = 1\n{others}"));
    fleet.assert_open(&mut audited);
    assert!(lab.status().audit && shouts());
}
