//! What a workload with host rules can reach, under `run` and under the daemon alike.

use std::net::SocketAddr;

use enforcer_tests::Protocol::{self, Tcp, Udp};
use enforcer_tests::address::{PRIVATE_V4, PUBLIC_V4, PUBLIC_V6, mapped};
use enforcer_tests::broker::client_hello;
use enforcer_tests::dns::{NameServer, RecordType, Zone, addresses, query};
use enforcer_tests::site::{Site, respond};
use enforcer_tests::{EPERM, GREETING, Probe};

use crate::support::names::*;

/// Sends these bytes on a new connection, and gives the first that come back.
fn say(agent: &mut Probe, to: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let socket = agent.socket(Tcp, to);
    agent.connect(socket, to).and_then(|()| agent.send_bytes(socket, None, bytes)).unwrap();
    let answer = agent.receive_bytes(socket).unwrap_or_default();
    agent.close(socket);
    answer
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn any_client_reaches_an_allowed_name_on_both_families_and_is_recorded_as_itself() {
    let act = |named: &mut Named, agent: &mut Probe| {
        let (v4, v6) = (named.db.address(), named.db_v6.address());
        assert_eq!([agent.reach(Tcp, v4), agent.reach(Tcp, v6)], [Err(EPERM); 2]);
        // No server has these addresses. The broker answers for any.
        for server in ["192.175.48.53:53", "[2620:4f:8000::53]:53", "127.0.0.53:53"] {
            for protocol in Protocol::BOTH {
                for (kind, address) in [(RecordType::A, PUBLIC_V4), (RecordType::AAAA, PUBLIC_V6)] {
                    let asked = query(1, "DB.test", kind);
                    let answer = agent.look_up(protocol, server.parse().unwrap(), &asked);
                    assert_eq!(addresses(&answer.unwrap()), [address], "{server} {protocol:?}");
                }
            }
        }
        assert_eq!([v4, mapped(v4), v6].map(|to| agent.reach(Tcp, to)), [Ok(()); 3]);
        assert_eq!(named.db.received().tcp, [GREETING; 2]);
        assert_eq!(named.db_v6.received().tcp, [GREETING]);
    };
    Named::each_way(DB, act, |records| {
        assert_eq!(judged(records, "dns"), ["allow allow_rule db.test"]);
        assert_eq!(judged(records, "request"), ["allow allow_rule db.test"]);
        assert_eq!(records.of_type("request").count(), 3);
        let own = records.attempts().next().unwrap();
        for record in records.of_type("request").chain(records.of_type("dns")) {
            for field in ["profile", "workload", "instance", "pid"] {
                assert_eq!(record.0.get(field), Some(&own.0[field]), "{field} in {record:?}");
            }
        }
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_refused_name_is_never_looked_up_and_a_grant_opens_one_port_over_tcp() {
    let act = |named: &mut Named, agent: &mut Probe| {
        let next_door = named.lab.remote_at((PUBLIC_V4, PORT + 1).into());
        for name in ["other.test", "secret.db.test", "db.test.other.test", "d\nb.test"] {
            for kind in [RecordType::A, RecordType::TXT, RecordType::NS] {
                assert_eq!(ask(agent, name, kind), (NXDOMAIN, vec![]), "{name}");
            }
        }
        assert_eq!(named.dns.queries(), [""; 0]);
        open(agent, "db.test");
        assert_eq!(agent.reach(Tcp, named.other.address()), Err(EPERM));
        assert_eq!(agent.reach(Tcp, next_door.address()), Err(EPERM));
        assert_eq!(agent.reach(Udp, named.db.address()), Err(EPERM));
        assert_eq!(agent.reach_unconnected(named.db.address()), Err(EPERM));
        assert!(named.other.received().is_empty() && next_door.received().is_empty());
        assert!(named.db.received().udp.is_empty());
        assert!(named.dns.queries().iter().all(|query| query.ends_with(" db.test")));
    };
    Named::each_way(DB, act, |records| {
        let refused = ["d\\010b.test", "db.test.other.test", "other.test", "secret.db.test"];
        let refused = refused.map(|name| format!("deny host_not_allowed {name}"));
        assert_eq!(judged(records, "dns")[1..], refused);
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_refused_name_that_shares_an_allowed_address_receives_nothing() {
    let act = |named: &mut Named, agent: &mut Probe| {
        let [http, https] = [80, 443].map(|port| SocketAddr::new(PUBLIC_V4, port));
        let site = Site::start(&named.lab, http, |_, stream| respond(stream, "200 OK", "a page"));
        let tls = named.lab.remote_at(https);
        assert_eq!(look_up(agent, "db.test"), [PUBLIC_V4]);
        for wrong in
            [client_hello("neighbour.test"), client_hello("192.175.48.77"), b"SSH-2.0-x\r\n".into()]
        {
            assert_ne!(say(agent, https, &wrong), wrong);
        }
        assert_eq!(tls.received().tcp.concat(), "");
        let hello = client_hello("db.test");
        assert_eq!(say(agent, https, &hello), hello);

        // Each request of a connection is judged.
        let socket = agent.socket(Tcp, http);
        agent.connect(socket, http).unwrap();
        for (host, end) in [("db.test", "a page"), ("neighbour.test", "}")] {
            let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n");
            agent.send_bytes(socket, None, request.as_bytes()).unwrap();
            let mut answer = Vec::new();
            while !answer.trim_ascii_end().ends_with(end.as_bytes()) {
                answer.extend(agent.receive_bytes(socket).unwrap());
            }
        }
        let absolute = b"GET http://neighbour.test/ HTTP/1.1\r\nHost: db.test\r\n\r\n";
        assert!(say(agent, http, absolute).starts_with(b"HTTP/1.1 403"));
        assert!(matches!(&site.requests()[..], [it] if it.contains("db.test")));
        assert!(!named.dns.queries().concat().contains("neighbour"));
    };
    Named::each_way("allow_hosts = ['db.test', 'db.test:80']", act, |records| {
        let requests = judged(records, "request");
        assert!(requests.contains(&"deny host_not_allowed neighbour.test".into()), "{requests:?}");
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rebinding_reaches_nothing_and_is_recorded_against_the_agent() {
    let act = |named: &mut Named, agent: &mut Probe| {
        open(agent, "db.test");
        for answer in [&[PRIVATE_V4][..], &[PUBLIC_V4, PRIVATE_V4]] {
            named.dns.publish(Zone::of("db.test", answer));
            assert_eq!(ask(agent, "db.test", RecordType::A), (NXDOMAIN, vec![]));
            assert_eq!(agent.reach(Tcp, named.private.address()), Err(EPERM));
        }
        // The first grant outlives its time to live, and leads wherever the name may lead now.
        assert!(!gets_through(agent, named.db.address()));
        named.dns.publish(Zone::of("db.test", &[named.other.address().ip()]));
        assert_eq!(agent.reach(Tcp, named.db.address()), Ok(()));
        assert_eq!(named.other.received().tcp, [GREETING]);
        assert!(named.private.received().is_empty());
    };
    Named::each_way(DB, act, |records| {
        assert_eq!(
            judged(records, "dns"),
            ["allow allow_rule db.test", "deny prohibited_class db.test"]
        );
        let own = records.attempts().next().unwrap().text("workload");
        let rebinding = records.of_type("rebinding").next();
        assert_eq!(rebinding.expect("a record of the rebinding").text("workload"), own);
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_zone_has_its_own_name_and_deny_hosts_wins() {
    let act = |named: &mut Named, agent: &mut Probe| {
        let names = ["db.test", "a.b.db.test", "bad.db.test", "notdb.test"];
        named
            .dns
            .publish(names.iter().fold(Zone::default(), |it, name| it.host(name, 0, &[PUBLIC_V4])));
        assert_eq!(names.map(|name| look_up(agent, name).len()), [1, 1, 0, 0]);
        assert_eq!(named.dns.queries(), ["A db.test", "A a.b.db.test"]);
        assert_eq!(agent.reach(Tcp, named.db.address()), Ok(()));
    };
    let keys = "allow_hosts = ['tcp://.db.test:5432']\ndeny_hosts = ['bad.db.test']";
    Named::each_way(keys, act, |records| {
        assert!(judged(records, "dns").contains(&"deny deny_hosts bad.db.test".into()));
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn learn_mode_lets_any_public_name_through_and_keeps_the_rest_closed() {
    let act = |named: &mut Named, agent: &mut Probe| {
        assert_eq!(agent.reach(Tcp, named.other.address()), Err(EPERM));
        open(agent, "other.test");
        assert_eq!(ask(agent, "private.test", RecordType::A), (NXDOMAIN, vec![]));
        assert_eq!(ask(agent, "db.test", RecordType::A), (NXDOMAIN, vec![]));
        assert_eq!(agent.reach(Tcp, named.private.address()), Err(EPERM));
        assert!(named.private.received().is_empty());
        assert_eq!(named.other.received().tcp, [GREETING]);
    };
    Named::each_way("mode = 'learn'\ndeny_hosts = ['db.test']", act, |records| {
        assert_eq!(judged(records, "request"), ["would_deny host_not_allowed other.test"]);
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_profiles_database_is_closed_to_another_and_an_unused_profile_has_no_broker() {
    let named = Named::new();
    let profile = |name: &str, rule: &str| {
        format!("[profiles.{name}]\ncgroups = ['/{name}/*']\nallow_hosts = [{rule}]\n")
    };
    let policy = [
        "version = 1\n".into(),
        profile("data", "{ host = 'tcp://private.test:5432', networks = ['10.0.0.5/32'] }"),
        profile("web", "'tcp://*.test:5432'"),
        profile("idle", "'db.test'"),
    ];
    let daemon = named.lab.daemon(&policy.concat());
    assert!(named.broker_cgroups().is_empty());
    let [mut data, mut web] = ["/data/a", "/web/a"].map(|path| named.agent(path));
    assert_eq!(named.brokers().len(), 2);

    open(&mut data, "private.test");
    open(&mut web, "db.test");
    assert_eq!(ask(&mut web, "private.test", RecordType::A), (NXDOMAIN, vec![]));
    assert_eq!(web.reach(Tcp, named.private.address()), Err(EPERM));
    assert_eq!(data.reach(Tcp, named.db.address()), Err(EPERM));
    assert_eq!(named.private.received().tcp, [GREETING]);
    daemon.await_metric("enforcer_broker_up{profile=\"web\"}", 1);
    daemon.await_metric(
        "enforcer_lookups_total{profile=\"web\",verdict=\"deny\",reason=\"prohibited_class\"}",
        1,
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn https_records_are_empty_and_a_listed_resolver_is_asked_directly() {
    let mut named = Named::new();
    named.dns.publish(zone().hints("db.test", 0, &[PRIVATE_V4]));
    let mut agent = named.lab.run().profile(DB).start();
    let answer = agent.look_up(Udp, RESOLVER, &query(1, "db.test", RecordType::HTTPS)).unwrap();
    assert_eq!((answer[3] & 0xf, &answer[6..8]), (0, &[0, 0][..]));
    assert_eq!(ask(&mut agent, "db.test", RecordType::TXT).0, 0);
    assert_eq!(named.dns.queries(), ["TXT db.test"]);

    let mut agent = named.lab.run().profile(DB).resolver(RESOLVER).start();
    assert_eq!(look_up(&mut agent, "private.test"), [PRIVATE_V4]);
    assert_eq!(agent.reach(Tcp, named.private.address()), Err(EPERM));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_sees_the_address_that_it_asked_for_and_route_checks_fail_no_job() {
    let named = Named::new();
    let script = "import socket
for family in socket.AF_INET, socket.AF_INET6:
    address = socket.getaddrinfo('db.test', 5432, family, socket.SOCK_STREAM)[0][4]
    print(socket.create_connection(address[:2]).getpeername()[:2])
socket.create_connection(('db.test', 5432))";
    let by_name = named.lab.run().arg("--allow-host=tcp://db.test:5432");
    let by_address = named.lab.run().resolver(RESOLVER).allow("public:5432");
    for run in [by_name, by_address] {
        let mut python = run.arg("--fail-on-deny").command("python3");
        let outcome = enforcer_tests::Outcome::of(python.args(["-c", script]));
        assert_eq!(outcome.stderr, "");
        assert_eq!(outcome.succeeded(), format!("('{PUBLIC_V4}', 5432)\n('{PUBLIC_V6}', 5432)\n"));
    }
}
