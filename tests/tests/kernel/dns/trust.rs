//! Only an answer to a query that left is believed, and only a profile with a resolver can ask.

use std::net::{SocketAddr, UdpSocket};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::{PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::dns::{RecordType, Scripted, Zone, query};
use enforcer_tests::{EPERM, GREETING, Lab, Protocol, STEP_TIMEOUT};

use crate::support::dns::*;
use crate::support::scene::assert_silent;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn unasked_and_malformed_answers_are_delivered_and_counted_but_not_believed() {
    for Setting(under, _, family) in Setting::scripted() {
        let (lab, resolver) = (Lab::new(), resolver(family));
        let [site, service] = [PUBLIC_V4, PRIVATE_V4].map(|it| lab.remote_at((it, PORT).into()));
        let (_, server) = Scripted::sockets(&lab, resolver);
        let (_, stranger) = Scripted::sockets(&lab, (family.other_public(), 53).into());
        let mut agent = Agent::start(&lab, under, &policy(resolver, ""));
        server.set_read_timeout(Some(STEP_TIMEOUT)).unwrap();
        let questions =
            [(7, NAME), (8, "unanswered.test")].map(|(id, it)| query(id, it, RecordType::A));
        let [asker, bystander] = questions.each_ref().map(|question| {
            let socket = agent.socket(Udp, resolver);
            assert_eq!(agent.send_bytes(socket, Some(resolver), question), Ok(()));
            let mut arrived = [0; 512];
            let (length, address) = server.recv_from(&mut arrived).unwrap();
            assert_eq!(arrived[..length], **question);
            (socket, address)
        });
        let mut deliver = |from: &UdpSocket, (socket, address), bytes: &[u8]| {
            from.send_to::<SocketAddr>(bytes, address).unwrap();
            assert_eq!(agent.receive_bytes(socket).as_deref(), Ok(bytes));
        };
        let lie =
            |id, name, kind| Zone::of(name, &[PRIVATE_V4]).answer(&query(id, name, kind), Udp);
        let fitting = lie(7, NAME, RecordType::A);

        deliver(&server, asker, &lie(9, NAME, RecordType::A));
        deliver(&server, asker, &lie(7, "other.test", RecordType::A));
        deliver(&server, asker, &lie(7, NAME, RecordType::AAAA));
        deliver(&stranger, asker, &fitting);
        deliver(&server, bystander, &fitting);
        // Cut short, not DNS at all, and with a name that points at itself.
        deliver(&server, asker, &fitting[..fitting.len() - 2]);
        deliver(&server, asker, b"no");
        deliver(&server, asker, &[&fitting[..12], &[0xc0, 12, 0, 1, 0, 1]].concat());
        deliver(&server, asker, &Zone::of(NAME, &[PUBLIC_V4]).answer(&questions[0], Udp));
        // The question is closed by now.
        deliver(&server, asker, &fitting);

        assert_eq!(agent.reach(Tcp, site.address()), Ok(()));
        assert_eq!(agent.reach(Tcp, service.address()), Err(EPERM));
        assert_eq!(site.received().tcp, [GREETING]);
        assert_silent(&service);
        for (outcome, count) in [("unsolicited", 6), ("malformed", 3), ("query", 2), ("answer", 1)]
        {
            agent.await_messages(outcome, count);
        }
        let records = agent.finish();
        let expected = ["site.test A NOERROR 192.175.48.77/public", "unanswered.test A"];
        assert_eq!(sorted(lookups(&records)), expected);
        assert_eq!(alarms(&records), [""; 0]);
        assert_eq!(connects(&records), ["allow site.test", "deny"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_resolvers_the_server_sees_no_query() {
    for setting in Setting::each() {
        let mut scene = Scene::new(setting);
        let Scene { public, record, .. } = scene;
        let (resolver, asked) = (scene.server.address(), query(1, NAME, RecordType::A));
        scene.point(&[public]);
        assert_eq!(scene.dig(&format!("{NAME} {record}")), [public]);

        let closed = policy(resolver, "").replace("resolvers", "# resolvers");
        if let Agent::Daemon(_, daemon) = &scene.agent {
            daemon.reload(&scene.lab, &closed);
        } else {
            let agent = Agent::start(&scene.lab, Under::Run, &closed);
            std::mem::replace(&mut scene.agent, agent).finish();
        }
        assert_eq!(scene.getent("leak.test"), [public; 0]);
        for transport in ["+notcp", "+tcp"] {
            assert_eq!(scene.try_dig(&format!("{transport} leak.test")).code, Some(9));
        }
        for protocol in Protocol::BOTH {
            assert_eq!(scene.agent.look_up(protocol, resolver, &asked), Err(EPERM));
        }
        let unconnected = scene.agent.socket(Udp, resolver);
        assert_eq!(scene.agent.send_bytes(unconnected, Some(resolver), &asked), Err(EPERM));
        scene.visit_the_site();

        assert_eq!(scene.server.queries(), [format!("{record} {NAME}")]);
        let denial = format!("deny prohibited_class {}", scene.class);
        let records = scene.finish();
        assert!(Protocol::BOTH.iter().all(|&it| records.about(it, resolver).contains(&denial)));
        assert!(records.of_type("dns").all(|it| it.text("name") == Some(NAME)), "{records:?}");
    }
}
