//! Which name a lookup is filed under, and which name a connection is given.

use std::net::{IpAddr, SocketAddr};
use std::thread::sleep;
use std::time::Duration;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::{PRIVATE_V4, PRIVATE_V6, PUBLIC_V4};
use enforcer_tests::dns::{RecordType, Zone, addresses, query, spelling};
use enforcer_tests::{EPERM, GREETING, Outcome, Records, scaled};
use serde_json::json;

use crate::support::dns::*;
use crate::support::scene::{Family, assert_silent};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_chain_of_ten_aliases_keeps_the_asked_name_and_the_least_ttl() {
    let hops: Vec<_> = (1..=10).map(|hop| format!("hop{hop}.test")).collect();
    for setting in Setting::each() {
        let mut scene = Scene::new(setting);
        let Scene { public, private, record, class, .. } = scene;
        for address in [public, private] {
            let zone = Zone::default().alias(NAME, 300, &hops[0]).host(&hops[9], 600, &[address]);
            let links = hops.windows(2).zip([90, 3600, 7, 60].into_iter().cycle());
            scene
                .server
                .publish(links.fold(zone, |zone, (it, ttl)| zone.alias(&it[0], ttl, &it[1])));
            assert_eq!(scene.dig(&format!("{NAME} {record}")), [address]);
        }
        scene.try_the_service();

        assert_eq!(scene.server.queries(), vec![format!("{record} {NAME}"); 2]);
        let records = scene.finish();
        let first = records.of_type("dns").next().unwrap();
        assert_eq!(first.0["cnames"], json!(hops));
        assert_eq!(first.0["answers"], json!([{ "address": public, "class": "public", "ttl": 7 }]));
        assert_eq!(alarms(&records), [format!("{NAME} flip {private} {class} {public}")]);
        assert_eq!(connects(&records), ["deny site.test rebinding"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_loop_of_aliases_ends() {
    for setting in Setting::scripted() {
        let mut scene = Scene::new(setting);
        let Scene { public, record, .. } = scene;
        let zone = Zone::of(NAME, &[public]).alias("a.test", 5, "b.test");
        scene.server.publish(zone.alias("b.test", 5, "c.test").alias("c.test", 5, "b.test"));
        assert_eq!(scene.dig(&format!("a.test {record} {NAME} {record}")), [public]);
        scene.visit_the_site();

        let records = scene.finish();
        let control = format!("{NAME} {record} NOERROR {public}/public");
        assert_eq!(lookups(&records), [format!("a.test {record} NOERROR"), control]);
        assert_eq!(records.of_type("dns").next().unwrap().0["cnames"], json!(["b.test", "c.test"]));
        assert_eq!(connects(&records), ["allow site.test"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_name_still_shows_after_its_answer_has_expired() {
    for setting in Setting::each().skip(1).take(2) {
        let mut scene = Scene::new(setting);
        let Scene { public, private, record, .. } = scene;
        scene.visit_the_site();
        scene.server.publish(Zone::of(NAME, &[public]).host("brief.test", 1, &[private]));
        assert_eq!(scene.dig(&format!("{NAME} {record} brief.test {record}")), [public, private]);
        sleep(Duration::from_millis(1100));
        scene.visit_the_site();
        scene.try_the_service();

        let records = scene.finish();
        let ttls: Vec<_> = records.of_type("dns").map(|it| &it.0["answers"][0]["ttl"]).collect();
        assert_eq!(ttls, [0, 1]);
        assert_eq!(connects(&records), ["allow", "allow site.test", "deny brief.test rebinding"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_name_for_loopback_is_blamed_only_for_what_its_asker_then_tried() {
    for Setting(under, server, family) in Setting::each() {
        let broker = SocketAddr::new(family.loopback(), 3128);
        let mut scene =
            Scene::with(Setting(under, server, family), &format!("brokers = [\"{broker}\"]"));
        let broker = scene.lab.local_at(broker);
        let service = scene.lab.local_at((family.loopback(), PORT).into());
        scene.point(&[family.loopback()]);
        let asked = query(1, NAME, family.pick(RecordType::A, RecordType::AAAA));
        let answer = scene.agent.look_up(Udp, scene.server.address(), &asked).unwrap();
        assert_eq!(addresses(&answer), [family.loopback()]);

        assert_eq!(scene.agent.reach(Tcp, service.address()), Err(EPERM));
        assert_eq!(scene.agent.reach(Tcp, broker.address()), Ok(()));
        let mut sibling = scene.lab.probe_in(&scene.agent.cgroup(&scene.lab));
        assert_eq!(sibling.reach(Tcp, service.address()), Err(EPERM));
        sibling.finish();

        assert_silent(&service);
        assert_eq!(broker.received().tcp, [GREETING]);
        let records = scene.finish();
        let attempts = records.attempts().filter(|it| it.text("protocol") == Some("tcp"));
        let named: Vec<_> = attempts.map(naming).collect();
        assert_eq!(named, ["deny site.test rebinding", "allow", "deny"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_workloads_answers_say_nothing_of_another() {
    let mut scene = Scene::new(Setting(Under::Daemon, Server::Dnsmasq, Family::V4));
    let mut other = scene.lab.probe_in(&scene.lab.cgroup_root().child("/agents/b"));
    scene.point(&[PUBLIC_V4]);
    let answer = other.look_up(Udp, scene.server.address(), &query(1, NAME, RecordType::A));
    assert_eq!(addresses(&answer.unwrap()), [PUBLIC_V4]);
    scene.point(&[PRIVATE_V4]);
    assert_eq!(scene.dig(NAME), [PRIVATE_V4]);
    scene.visit_the_site();
    scene.try_the_service();
    assert_eq!(other.reach(Tcp, (PRIVATE_V4, PORT).into()), Err(EPERM));

    let records = scene.finish();
    assert_eq!(alarms(&records), ["site.test internal 10.0.0.5 private"]);
    assert_eq!(connects(&records), ["allow", "deny site.test rebinding", "deny"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_way_to_write_a_name_is_one_name() {
    const PUNYCODE: &str = "xn--bcher-kva.test";
    for setting in Setting::each() {
        let mut scene = Scene::new(setting);
        let Scene { public, private, record, class, .. } = scene;
        scene.server.publish(Zone::of(PUNYCODE, &[public]));
        assert_eq!(scene.dig(&format!("+idnin bücher.test {record}")), [public]);
        scene.server.publish(Zone::of(PUNYCODE, &[private]));
        assert_eq!(scene.dig(&format!("+noidnin XN--Bcher-kva.TEST. {record}")), [private]);
        assert_eq!(scene.getent("xn--bchER-kva.Test."), [private]);
        scene.try_the_service();

        assert_eq!(scene.server.queries().len(), 4);
        let records = scene.finish();
        let names: Vec<_> = records.of_type("dns").filter_map(|it| it.text("name")).collect();
        assert_eq!(names, [PUNYCODE; 4]);
        assert_eq!(alarms(&records), [format!("{PUNYCODE} flip {private} {class} {public}")]);
        assert_eq!(connects(&records), [format!("deny {PUNYCODE} rebinding")]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_hints_of_an_https_record_are_classified() {
    for setting in Setting::each() {
        let mut scene = Scene::new(setting);
        scene.server.publish(Zone::default().hints(NAME, 60, &[PUBLIC_V4, PRIVATE_V4, PRIVATE_V6]));
        let printed = scene.try_dig(&format!("{NAME} HTTPS")).succeeded();
        assert_eq!(printed, "1 . ipv4hint=192.175.48.77,10.0.0.5 ipv6hint=fd10::5\n");
        scene.try_the_service();

        let records = scene.finish();
        let hints = "192.175.48.77/public 10.0.0.5/private fd10::5/unique_local";
        assert_eq!(lookups(&records), [format!("{NAME} HTTPS NOERROR {hints}")]);
        assert_eq!(alarms(&records), ["site.test mixed 10.0.0.5 private 192.175.48.77"]);
        assert_eq!(connects(&records), ["deny site.test rebinding"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn hostile_bytes_in_a_name_stay_text() {
    const HOSTILE: &str = "\x1b[2J\n\"\\\0\u{202e}.test";
    const WRITTEN: &str = r"\027\0912j\010\034\092\000\226\128\174.test";
    let mut scene = Scene::new(Setting(Under::Daemon, Server::Scripted, Family::V4));
    for address in [PUBLIC_V4, PRIVATE_V4] {
        scene.server.publish(Zone::of(HOSTILE, &[address]));
        let answer =
            scene.agent.look_up(Udp, scene.server.address(), &query(1, HOSTILE, RecordType::A));
        assert_eq!(addresses(&answer.unwrap()), [address]);
    }
    scene.try_the_service();

    assert_eq!(scene.server.queries(), vec![format!("A {HOSTILE}"); 2]);
    let Agent::Daemon(_, daemon) = &scene.agent else { unreachable!() };
    daemon.await_records("the denial", |records| !connects(records).is_empty());
    let report = Outcome::of(scene.lab.enforcer().arg("report").arg(daemon.log_path())).succeeded();
    assert!(report.contains(WRITTEN) && !report.contains(['\x1b', '\0', '\u{202e}']), "{report}");
    let records = scene.finish();
    assert_eq!(alarms(&records), [format!("{WRITTEN} flip 10.0.0.5 private 192.175.48.77")]);
    assert_eq!(connects(&records), [format!("deny {WRITTEN} rebinding")]);
}

/// All the names lead to one address, so an audit that ran ahead or behind would give a wrong one.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connect_straight_after_its_answer_always_has_the_right_name() {
    let names: Vec<_> = (0..scaled(1000)).map(|serial| spelling(serial, PRIVATE_V4)).collect();
    for under in [Under::Run, Under::Daemon] {
        let mut scene = Scene::new(Setting(under, Server::Scripted, Family::V4));
        let mut asked = 0;
        // In rounds that the kernel's buffer can hold, however far behind the reader falls.
        for round in names.chunks(250) {
            let outcomes = scene.agent.resolve(scene.server.address(), round, Some(PORT));
            assert_eq!(outcomes, [(EPERM as i32, round.len() as u32)].into());
            asked += round.len();
            scene.agent.await_lookups(asked);
        }

        assert_eq!(scene.server.queries().len(), names.len());
        let expected: Vec<_> = names.iter().map(|name| format!("deny {name} rebinding")).collect();
        assert_eq!(connects(&scene.finish()), expected);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_of_names_leaves_another_workloads_history_alone() {
    // Long names at new addresses fill a history soonest. Nothing connects to these.
    let flood_name = |serial: usize| {
        let address = IpAddr::from([10, 1, (serial >> 8) as u8, serial as u8]);
        spelling(serial, address).replacen('n', &format!("{}.", "\x01".repeat(60)).repeat(3), 1)
    };
    let setting = Setting(Under::Daemon, Server::Scripted, Family::V4);
    let mut scene = Scene::with(setting, "record = \"denied\"");
    scene.point(&[PUBLIC_V4]);
    assert_eq!(scene.dig(NAME), [PUBLIC_V4]);

    let mut flooder = scene.lab.probe_in(&scene.lab.cgroup_root().child("/agents/flooder"));
    let Agent::Daemon(_, daemon) = &scene.agent else { unreachable!() };
    let mut sent = 0;
    // Until it has lost far more than the other workload ever had.
    while daemon.metric("enforcer_dns_evictions_total") < 500 {
        assert!(sent < 60_000, "nothing was evicted");
        let names: Vec<_> = (sent..sent + 100).map(flood_name).collect();
        assert_eq!(flooder.resolve(scene.server.address(), &names, None), [(0, 100)].into());
        sent += names.len();
    }
    scene.point(&[PRIVATE_V4]);
    assert_eq!(scene.dig(NAME), [PRIVATE_V4]);
    scene.try_the_service();

    assert_eq!(scene.server.queries().len(), sent + 2);
    let Records(mut records) = scene.finish();
    records.retain(|record| record.text("workload") == Some("/agents/a"));
    let records = Records(records);
    assert_eq!(alarms(&records), ["site.test flip 10.0.0.5 private 192.175.48.77"]);
    assert_eq!(connects(&records), ["deny site.test rebinding"]);
}
