//! An anchor whose table has gone allows nothing, and a quarantine needs no table.

use enforcer_tests::Protocol::Udp;
use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::{EPERM, GREETING, Lab};

use crate::support::flows::{AGENTS, agents, allow, policy};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_no_table_an_allowed_address_is_denied() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = lab.probe_in(&agents(&lab));
    let daemon = lab.daemon(&policy(&allow(&[site.address()])));
    assert_eq!(agent.reach(Udp, site.address()), Ok(()));

    lab.clear_map("BLOCKS");
    assert_eq!(agent.reach(Udp, site.address()), Err(EPERM));
    assert_eq!(site.received().udp, [GREETING]);
    let records = daemon.stop();
    assert_eq!(records.about(Udp, site.address()), ["allow allow_rule public", "deny no_policy"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_no_table_a_quarantine_holds_in_audit_mode() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy("mode = \"audit\""));
    assert_eq!(agent.reach(Udp, site.address()), Ok(()));

    lab.call(&["quarantine", AGENTS]).succeeded();
    lab.clear_map("BLOCKS");
    assert_eq!(agent.reach(Udp, site.address()), Err(EPERM));
    assert_eq!(site.received().udp, [GREETING]);
}
