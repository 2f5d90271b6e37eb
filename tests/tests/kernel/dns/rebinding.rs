//! Which answers raise an alarm, and which do not.

use std::fs::{self, File};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::{PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::dns::{NameServer, RecordType, Scripted, Zone, addresses, query};
use enforcer_tests::{EPERM, GREETING, Lab, Probe};

use crate::support::dns::*;
use crate::support::scene::{Family, assert_silent};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_public_name_that_turns_private_is_one_flip_and_names_the_denial() {
    for setting in Setting::each() {
        let mut scene = Scene::new(setting);
        let Scene { public, private, record, class, .. } = scene;
        scene.point(&[public]);
        assert_eq!(scene.getent(NAME), [public]);
        scene.visit_the_site();
        scene.point(&[private]);
        assert_eq!(scene.getent(NAME), [private]);
        assert_eq!(scene.dig(&format!("{NAME} {record}")), [private]);
        scene.try_the_service();

        assert_eq!(scene.server.queries().len(), 5);
        scene.agent.await_messages("query", 5);
        scene.agent.await_messages("answer", 5);
        if let Agent::Daemon(_, daemon) = &scene.agent {
            daemon.await_metric(r#"enforcer_rebindings_total{profile="p",kind="flip"}"#, 1);
        }
        let resolver = scene.server.address().to_string();
        let records = scene.finish();
        let mut found = lookups(&records);
        assert_eq!(found.len(), 5, "{found:?}");
        found.retain(|lookup| lookup.contains('/'));
        let answers = [(public, "public"), (private, class), (private, class)];
        assert_eq!(
            found,
            answers.map(|(it, class)| format!("{NAME} {record} NOERROR {it}/{class}"))
        );
        assert!(records.of_type("dns").all(|it| it.text("resolver") == Some(&resolver)));
        assert_eq!(alarms(&records), [format!("{NAME} flip {private} {class} {public}")]);
        assert_eq!(connects(&records), ["allow site.test", "deny site.test rebinding"]);

        let denial = records.attempts().last().unwrap();
        for record in records.of_type("dns").chain(records.of_type("rebinding")) {
            for field in ["profile", "workload", "instance"] {
                assert_eq!(record.0[field], denial.0[field]);
            }
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_profile_that_records_only_denials_keeps_its_alarms_and_names() {
    for setting in Setting::scripted() {
        let mut scene = Scene::with(setting, "record = \"denied\"");
        let Scene { public, private, class, .. } = scene;
        for address in [public, private] {
            scene.point(&[address]);
            assert_eq!(scene.getent(NAME), [address]);
        }
        scene.visit_the_site();
        scene.try_the_service();

        let records = scene.finish();
        assert_eq!(lookups(&records), [""; 0]);
        assert_eq!(alarms(&records), [format!("{NAME} flip {private} {class} {public}")]);
        assert_eq!(connects(&records), ["deny site.test rebinding"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn run_tells_the_terminal_of_the_rebinding_and_of_the_name_it_denied() {
    let lab = Lab::new();
    let mut server = Scripted::start(&lab, resolver(Family::V4));
    let (site, service) = (lab.remote(PUBLIC_V4), lab.remote(PRIVATE_V4));
    let terminal = lab.write("terminal", "");
    let run = lab.run().resolver(server.address()).allow("public");
    let mut command = run.command(lab.probe_path());
    command.stderr(File::create(&terminal).unwrap());
    let mut agent = Probe::spawn(command);
    for (to, outcome) in [(site.address(), Ok(())), (service.address(), Err(EPERM))] {
        server.publish(Zone::of(NAME, &[to.ip()]));
        let answer = agent.look_up(Udp, server.address(), &query(1, NAME, RecordType::A));
        assert_eq!(addresses(&answer.unwrap()), [to.ip()]);
        assert_eq!(agent.reach(Tcp, to), outcome);
    }
    agent.finish();

    assert_eq!(site.received().tcp, [GREETING]);
    assert_silent(&service);
    let said = fs::read_to_string(terminal).unwrap();
    let has_line =
        |words: &[&str]| said.lines().any(|it| words.iter().all(|word| it.contains(word)));
    assert!(has_line(&["rebinding", NAME, &PUBLIC_V4.to_string(), "10.0.0.5"]), "{said}");
    assert!(has_line(&["denied", NAME, &service.address().to_string()]), "{said}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn public_and_private_in_one_answer_are_mixed() {
    for setting in Setting::each() {
        let mut scene = Scene::new(setting);
        let Scene { public, private, record, class, .. } = scene;
        scene.point(&[public, private]);
        assert_eq!(scene.dig(&format!("{NAME} {record}")).len(), 2);
        scene.visit_the_site();
        scene.try_the_service();

        assert_eq!(scene.server.queries(), [format!("{record} {NAME}")]);
        let records = scene.finish();
        assert_eq!(alarms(&records), [format!("{NAME} mixed {private} {class} {public}")]);
        assert_eq!(connects(&records), ["allow site.test rebinding", "deny site.test rebinding"]);
    }
}

/// The C library asks for A first, so the two families give the two orders.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn public_in_one_family_and_private_in_the_other_are_mixed() {
    for setting in Setting::each() {
        let mut scene = Scene::new(setting);
        let Scene { private, class, .. } = scene;
        let public = scene.family.pick(Family::V6, Family::V4).public();
        scene.point(&[public, private]);
        assert_eq!(scene.getent(NAME), [public.min(private), public.max(private)]);
        scene.try_the_service();

        assert_eq!(scene.server.queries(), ["A site.test", "AAAA site.test"]);
        let records = scene.finish();
        assert_eq!(alarms(&records), [format!("{NAME} mixed {private} {class} {public}")]);
        assert_eq!(connects(&records), ["deny site.test rebinding"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn rotating_public_answers_and_search_list_misses_raise_no_alarm() {
    for setting in Setting::each() {
        let mut scene = Scene::new(setting);
        let Scene { public, record, .. } = scene;
        scene.lab.use_resolver(scene.server.address().ip(), "search miss.test test");
        for address in [public, scene.family.other_public(), public] {
            scene.point(&[address]);
            assert_eq!(scene.getent("site"), [address]);
        }
        scene.visit_the_site();

        let queries = scene.server.queries();
        let records = scene.finish();
        let found = lookups(&records);
        assert_eq!(found.len(), queries.len());
        let miss = format!("site.miss.test {record} NXDOMAIN");
        assert_eq!(found.iter().filter(|lookup| **lookup == miss).count(), 3, "{found:?}");
        assert_eq!(alarms(&records), [""; 0]);
        assert_eq!(connects(&records), ["allow site.test"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn only_names_outside_the_internal_domains_are_alarming_for_being_private() {
    for setting in Setting::each() {
        let mut scene = Scene::with(setting, "[dns]\ninternal_domains = [\"corp.test\"]");
        let Scene { public, private, record, class, .. } = scene;
        let names = ["corp.test", "db.corp.test", "both.corp.test", "a.localhost", "notcorp.test"];
        let zone = Zone::of("both.corp.test", &[public]);
        scene.server.publish(names.iter().fold(zone, |zone, name| zone.host(name, 0, &[private])));
        for name in names {
            assert!(scene.dig(&format!("{name} {record}")).contains(&private));
            scene.try_the_service();
        }

        assert_eq!(scene.server.queries(), names.map(|name| format!("{record} {name}")));
        let records = scene.finish();
        assert_eq!(alarms(&records), [format!("notcorp.test internal {private} {class}")]);
        let mut expected = names.map(|name| format!("deny {name}"));
        expected[4] += " rebinding";
        assert_eq!(connects(&records), expected);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_held_alarm_comes_out_while_the_workload_lives() {
    let mut scene = Scene::new(Setting(Under::Daemon, Server::Scripted, Family::V4));
    scene.point(&[PRIVATE_V4]);
    assert_eq!(scene.getent(NAME), [PRIVATE_V4]);
    let Agent::Daemon(_, daemon) = &scene.agent else { unreachable!() };
    daemon.await_records("the alarm", |records| !alarms(records).is_empty());
    assert_eq!(alarms(&scene.finish()), ["site.test internal 10.0.0.5 private"]);
}
