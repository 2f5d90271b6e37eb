//! Host rules under the package's unit: for services, and for Docker's and Podman's containers.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::dns::{NameServer, Scripted, Zone};
use enforcer_tests::guest_sites::{PAGE, REFUSED, RESOLVER, SITE, Sites};
use enforcer_tests::{EPERM, Errno, GREETING, Listener, Probe, eventually};

use crate::support::engine::{container_id, start, with_engine};
use crate::support::{DEB, Host};

const DATABASE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 6)), 5432);
/// The network also holds the service that no agent may reach.
const RULES: &str = "allow_hosts = [
    'http://example.com',
    { host = 'tcp://db.test:5432', networks = ['10.0.0.0/24'] },
]";
const BROKERS: &str = "/sys/fs/cgroup/enforcer-brokers-*";

/// A host whose `agents.slice` has [`RULES`], and what they lead to.
struct Named {
    host: Host,
    sites: Sites,
    database: Listener,
}

impl Named {
    fn on(host: Host) -> Self {
        let sites = Sites::start(&host.lab, Zone::of("db.test", &[DATABASE.ip()]));
        host.use_resolver(RESOLVER.ip());
        host.confine_the_slice(RULES);
        host.sh("systemd-run --quiet --wait --slice agents enforcer wait --strict");
        Self { database: host.lab.remote_at(DATABASE), host, sites }
    }

    /// `caller` is a field, with its value, that each record of the agent must have.
    #[track_caller]
    fn assert_reaches_only_the_names(
        &self,
        agent: &mut Probe,
        resolver: SocketAddr,
        caller: (&str, &str),
    ) {
        self.assert_is_served(agent, resolver);
        for (kind, name, verdict) in [
            ("request", SITE, "allow"),
            ("request", "db.test", "allow"),
            ("request", REFUSED, "deny"),
            ("dns", REFUSED, "deny"),
        ] {
            let fields = [("type", kind), ("name", name), ("verdict", verdict), caller];
            self.host.await_record(&format!("{fields:?}"), &fields);
        }
    }

    #[track_caller]
    fn assert_is_served(&self, agent: &mut Probe, resolver: SocketAddr) {
        self.sites.assert_only_the_name_is_open(agent, resolver);
        let before = self.database.received().tcp.len();
        let socket = agent.connect_by_name(resolver, "db.test", DATABASE.port());
        assert_eq!(agent.exchange(socket), Ok(()));
        agent.close(socket);
        assert_eq!(self.database.received().tcp[before..], [GREETING]);
        assert_eq!(agent.reach(Udp, DATABASE), Err(EPERM));
        assert_eq!(agent.reach(Tcp, SocketAddr::new(DATABASE.ip(), 22)), Err(EPERM));
        self.host.assert_confined(agent);
    }

    fn brokers(&self) -> String {
        self.host.sh(&format!("cat {BROKERS}/broker-agent/cgroup.procs"))
    }

    /// Checks a container, first with the probe and then with the C library's resolver.
    fn check_container(&self, engine: &str, options: &str, resolver: SocketAddr) -> Probe {
        let options = format!("--cgroup-parent agents.slice {options}");
        let mut container = start(&self.host, engine, &options, "");
        let id = container_id(&self.host);
        self.assert_reaches_only_the_names(&mut container, resolver, ("container", &id));
        let said = self.host.sh(&format!(
            "{engine} exec {id} /usr/bin/busybox sh -c \
             'cat /etc/resolv.conf; wget -q -O - http://{SITE}/; ! wget -q -O - http://{REFUSED}/'"
        ));
        assert!(said.contains(&resolver.ip().to_string()) && said.ends_with(PAGE), "{said}");
        self.sites.assert_never_asked(REFUSED);
        container
    }
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn a_services_tunnel_outlasts_a_restart_a_kill_and_an_upgrade_and_removal_ends_the_broker() {
    let named = Named::on(Host::installed());
    let (host, mut agent) = (&named.host, named.host.agent("named"));
    let unit = ("unit", "named.service");
    named.assert_reaches_only_the_names(&mut agent, RESOLVER, unit);
    let (tunnel, broker) = (agent.connect_by_name(RESOLVER, "db.test", 5432), named.brokers());
    assert_eq!(agent.exchange(tunnel), Ok(()));
    let status = fs::read_to_string(format!("/proc/{broker}/status")).unwrap();
    assert!(status.contains(&format!("CapEff:\t{:016}\n", 0)), "{status}");

    for script in [
        "systemctl restart enforcer",
        "systemctl kill --signal KILL enforcer",
        "systemctl stop enforcer; systemctl daemon-reexec",
    ] {
        host.sh(script);
        assert_eq!(agent.exchange(tunnel), Ok(()), "{script}");
        named.assert_is_served(&mut agent, RESOLVER);
        assert_eq!(named.brokers(), broker, "{script}");
    }
    assert!(agent.addresses_of(Udp, RESOLVER, "meanwhile.test").is_empty());
    host.sh("systemctl start enforcer");
    host.await_record("what the broker kept", &[("name", "meanwhile.test"), unit]);

    // Another file is another build, so a new broker takes over and the old one drains.
    host.sh(&format!("dpkg --install {DEB}"));
    host.await_record("the new broker", &[("event", "broker_replaced")]);
    assert_eq!(agent.exchange(tunnel), Ok(()));
    named.assert_is_served(&mut agent, RESOLVER);
    let both = named.brokers();
    assert_eq!(both.lines().count(), 2);

    host.sh("dpkg --remove enforcer");
    let end = agent.receive_bytes(tunnel);
    assert!(matches!(end, Err(Errno::ENODATA | Errno::ECONNRESET)), "{end:?}");
    assert_eq!(host.sh(&format!("shopt -s nullglob; echo {BROKERS} /run/enforcer/*broker*")), "");
    let has_gone = |pid| !fs::exists(format!("/proc/{pid}")).unwrap();
    eventually("the brokers to end", || both.lines().all(has_gone).then_some(()));
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn the_broker_of_a_one_shot_apply_outlasts_its_unit_and_the_daemon_adopts_it() {
    let named = Named::on(Host::installed());
    let host = &named.host;
    host.sh("systemctl stop enforcer; enforcer detach --all
             systemd-run --quiet --wait enforcer apply");
    let (mut agent, broker) = (host.agent("applied"), named.brokers());
    named.assert_is_served(&mut agent, RESOLVER);
    host.sh("systemctl start enforcer");
    named.assert_reaches_only_the_names(&mut agent, RESOLVER, ("unit", "applied.service"));
    assert_eq!(named.brokers(), broker);

    // The chart reaches the same state by another path than a shell on the node does.
    host.sh("systemctl stop enforcer; mkdir /tmp/bpf
             unshare --mount sh -c 'mount --bind /sys/fs/bpf /tmp/bpf
                                    enforcer detach --all --state-dir /tmp/bpf/enforcer'");
    assert_eq!(host.sh(&format!("shopt -s nullglob; echo {BROKERS}")), "");
    host.sh("systemctl start enforcer");
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn the_broker_follows_a_replaced_resolv_conf_and_works_through_systemd_resolved() {
    let named = Named::on(Host::installed());
    let (host, mut agent) = (&named.host, named.host.agent("moved"));
    named.assert_is_served(&mut agent, RESOLVER);
    let mut await_database_at = |address: IpAddr| {
        eventually("the new answer", || {
            (agent.addresses_of(Udp, RESOLVER, "db.test") == [address]).then_some(())
        });
    };

    let (mut other, moved) =
        (Scripted::start(&host.lab, "10.0.0.3:53".parse().unwrap()), [10, 0, 0, 7].into());
    other.publish(Zone::of("db.test", &[moved]));
    host.use_resolver(other.address().ip());
    await_database_at(moved);

    host.sh(&format!(
        "systemctl start systemd-resolved; resolvectl dns lab0 {}; resolvectl domain lab0 '~.' '~test'
         ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf",
        RESOLVER.ip()
    ));
    await_database_at(DATABASE.ip());
    // The example unit hides /run, and with it both that file and the resolver's socket.
    host.sh("sed 's/^ExecStart=/Type=oneshot\\n&/' /usr/share/enforcer/examples/agent.service \
                 >/run/systemd/system/resolved-agent.service
             systemctl start resolved-agent");
    host.await_record(
        "its visit",
        &[("type", "request"), ("unit", "resolved-agent.service"), ("verdict", "allow")],
    );
    assert_eq!(named.sites.site.visits().requests, ["GET /"; 2]);
    host.use_resolver(RESOLVER.ip());
    host.sh("systemctl stop systemd-resolved");
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn a_docker_container_reaches_a_site_and_a_database_by_name_and_nothing_else() {
    let named = Named::on(with_engine("docker"));
    let mut container = named.check_container("docker", "", RESOLVER);
    let tunnel = container.connect_by_name(RESOLVER, "db.test", DATABASE.port());
    assert_eq!(container.exchange(tunnel), Ok(()));
    named.host.sh("systemctl restart enforcer");
    assert_eq!(container.exchange(tunnel), Ok(()));
    container.finish();
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn on_a_user_defined_docker_network_the_broker_answers_in_place_of_dockers_resolver() {
    let named = Named::on(with_engine("docker"));
    let embedded = "127.0.0.11:53".parse().unwrap();
    named.host.sh("docker network create named");
    let mut container = named.check_container("docker", "--network named --name db.test", embedded);
    // Docker's resolver would have given the container's own address.
    assert_eq!(container.addresses_of(Udp, embedded, "db.test"), [DATABASE.ip()]);
    container.finish();

    // Such a network has no route to the host's other addresses.
    named.host.sh("docker network create --internal --subnet 172.30.0.0/24 sealed");
    named.host.confine_the_slice(&format!("{RULES}\n[broker]\naddress = '172.30.0.1'"));
    let options = "--cgroup-parent agents.slice --network sealed";
    let mut container = start(&named.host, "docker", options, "");
    named.sites.assert_only_the_name_is_open(&mut container, embedded);
    container.finish();
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn a_podman_container_reaches_a_site_and_a_database_by_name_and_nothing_else() {
    Named::on(with_engine("podman")).check_container("podman", "", RESOLVER).finish();
}
