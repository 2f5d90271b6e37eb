//! The daemon takes a policy however its file is replaced, and never one that is bad or unfinished.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;

use enforcer_tests::{Daemon, Probe, hash};

use crate::support::fleet::Fleet;

const STALE: &str = "enforcer_policy_stale";
const REFUSALS: &str = "enforcer_policy_refusals_total";

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_broken_empty_or_deleted_file_keeps_the_last_good_policy() {
    let fleet = Fleet::new();
    let (lab, good) = (&fleet.lab, fleet.policy(""));
    let mut agent = fleet.agent("/agents/a");
    let daemon = lab.daemon(&good);
    let spoilers: [(&str, &dyn Fn()); 5] = [
        ("broken", &|| lab.set_policy(&(fleet.lenient() + "[profiles"))),
        ("misspelt", &|| lab.set_policy(&(fleet.lenient() + "denny = []"))),
        ("covering the daemon", &|| lab.set_policy(&fleet.selecting("/launcher", ""))),
        ("empty", &|| lab.set_policy("")),
        ("deleted", &|| fs::remove_file(lab.policy_path()).unwrap()),
    ];

    for (name, spoil) in spoilers {
        println!("{name}");
        let (counted, recorded) =
            (daemon.metric(REFUSALS), daemon.records().events("refused").count());
        spoil();
        daemon.await_metric(STALE, 1);
        assert!(daemon.metric(REFUSALS) > counted);
        let records =
            daemon.await_records("a refusal", |it| it.events("refused").count() > recorded);
        let refusal = records.events("refused").last().unwrap();
        assert_eq!(refusal.text("hash"), Some(hash(&good).as_str()));
        assert!(refusal.text("message").is_some_and(|it| !it.is_empty()), "{refusal:?}");
        assert_eq!(lab.status().policy, Some(hash(&good)));
        fleet.assert_confined(&mut agent);
        // The last good policy still covers what comes later.
        fleet.assert_confined(&mut fleet.gated_agent(&format!("/agents/{recorded}")));

        lab.set_policy(&good);
        daemon.await_metric(STALE, 0);
    }
    daemon.reload(lab, &fleet.lenient());
    fleet.assert_open(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_file_is_not_read_while_it_is_being_written() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let mut daemon = fleet.lab.daemon(&fleet.policy(""));
    // The first part is a valid policy, and opens what the second closes.
    let first = fleet.lenient();
    let sites = [&fleet.site, &fleet.site_v6].map(|site| site.address().ip().to_string());
    let second = format!("deny = {sites:?}\n");

    let mut file = File::create(fleet.lab.policy_path()).unwrap();
    file.write_all(first.as_bytes()).unwrap();
    daemon.hang_up();
    // A repair shows that the daemon has been through its periodic check since.
    fleet.lab.detach_link(&fleet.cgroup("/agents/a"), "post_bind4");
    daemon.await_event("repaired", "/agents/a");
    fleet.assert_confined(&mut agent);

    file.write_all(second.as_bytes()).unwrap();
    daemon.await_load(&(first.clone() + &second), || drop(file));
    fleet.assert_confined(&mut agent);
    assert!(daemon.stop().events("loaded").all(|it| it.text("hash") != Some(&hash(&first))));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_write_in_place_a_rename_and_sighup_each_reload() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    let mut daemon = lab.daemon(&fleet.policy(""));
    let in_place = |policy: &str| fs::write(lab.policy_path(), policy).unwrap();
    assert_followed(&fleet, &daemon, &mut agent, in_place);
    assert_followed(&fleet, &daemon, &mut agent, |policy| lab.set_policy(policy));
    // As an editor does that keeps a backup.
    assert_followed(&fleet, &daemon, &mut agent, |policy| {
        fs::rename(lab.policy_path(), lab.directory().join("etc/policy.toml~")).unwrap();
        lab.write("etc/policy.toml", policy);
    });

    // A mount over the file raises no event in its directory.
    let (other, bind) =
        (lab.write("other/policy.toml", fleet.lenient()), nix::mount::MsFlags::MS_BIND);
    nix::mount::mount(Some(&other), &lab.policy_path(), None::<&str>, bind, None::<&str>).unwrap();
    let earlier = daemon.records().events("loaded").count();
    daemon.hang_up();
    daemon.await_records("a load", |records| records.events("loaded").count() > earlier);
    fleet.assert_open(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_swapped_symlink_reloads_and_so_does_its_new_target() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    let link = lab.directory().join("current.toml");
    let publish = |policy: &str| {
        swap(&link, &lab.write(&format!("store/{}/policy.toml", hash(policy)), policy));
    };
    publish(&fleet.policy(""));
    let daemon = lab.launch().policy(&link).start();
    assert_followed(&fleet, &daemon, &mut agent, publish);
    assert_followed(&fleet, &daemon, &mut agent, |policy| fs::write(&link, policy).unwrap());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_updated_config_map_reloads() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    let volume = lab.directory().join("volume");
    // As the kubelet does it: a new directory, a swap of `..data`, then the old directory goes.
    let publish = |policy: &str| {
        let (data, name) = (volume.join("..data"), format!("..{}", hash(policy)));
        let old = fs::canonicalize(&data);
        lab.write(&format!("volume/{name}/policy.toml"), policy);
        swap(&data, Path::new(&name));
        old.into_iter().try_for_each(fs::remove_dir_all).unwrap();
    };
    publish(&fleet.policy(""));
    symlink("..data/policy.toml", volume.join("policy.toml")).unwrap();
    let daemon = lab.launch().policy(volume.join("policy.toml")).start();
    assert_followed(&fleet, &daemon, &mut agent, publish);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_daemon_that_starts_on_a_bad_file_needs_a_pinned_policy() {
    let fleet = Fleet::new();
    let (lab, good) = (&fleet.lab, fleet.policy(""));
    lab.set_policy("version = ");
    let mut refused = lab.launch().spawn();
    assert_eq!(refused.await_exit().code(), Some(1));
    assert!(refused.stderr().contains("policy.toml"), "{}", refused.stderr());

    lab.apply(&good);
    let daemon = lab.daemon("version = ");
    assert!(daemon.stderr().contains("policy.toml"), "{}", daemon.stderr());
    assert_eq!(daemon.metric(STALE), 1);
    daemon.await_records("a refusal", |records| records.events("refused").count() == 1);
    assert_eq!(lab.status().policy, Some(hash(&good)));
    let mut agent = fleet.gated_agent("/agents/a");
    fleet.assert_confined(&mut agent);

    daemon.reload(lab, &fleet.lenient());
    daemon.await_metric(STALE, 0);
    fleet.assert_open(&mut agent);
}

/// Opens the site and closes it again, by one way of publishing a policy.
#[track_caller]
fn assert_followed(fleet: &Fleet, daemon: &Daemon, agent: &mut Probe, publish: impl Fn(&str)) {
    let (lenient, strict) = (fleet.lenient(), fleet.policy(""));
    daemon.await_load(&lenient, || publish(&lenient));
    fleet.assert_open(agent);
    daemon.await_load(&strict, || publish(&strict));
    fleet.assert_confined(agent);
}

fn swap(link: &Path, target: &Path) {
    let aside = link.with_file_name("swapping");
    symlink(target, &aside).expect("make a link");
    fs::rename(aside, link).expect("replace a link");
}
