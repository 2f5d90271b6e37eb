//! The setting of these tests: two profiles with host rules, each with an internal database of its own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::dns::{NameServer, RecordType, Scripted, Zone, addresses, query};
use enforcer_tests::wire::{Handle, Request};
use enforcer_tests::{
    Cgroup, Daemon, Lab, Listener, Probe, ProfileBroker, Protocol, Record, eventually,
};

pub const SITE: SocketAddr = SocketAddr::new(PUBLIC_V4, 7001);
pub const SITE_V6: SocketAddr = SocketAddr::new(PUBLIC_V6, SITE.port());
pub const RED_DATABASE: SocketAddr = SocketAddr::new(PRIVATE_V4, 5432);
pub const BLUE_DATABASE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 6)), 5432);
/// The host's resolver, which the brokers ask. No workload may reach it.
pub const RESOLVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 53)), 53);
/// No server has this address. A query for it goes to the broker all the same.
pub const RESOLVER_V6: SocketAddr =
    SocketAddr::new(IpAddr::V6(Ipv6Addr::new(0xfd10, 0, 0, 0, 0, 0, 0, 0x53)), 53);

/// `green` has no host rules, and its own hooks let it reach any port of the host.
pub const POLICY: &str = r#"
version = 1

[profiles.red]
cgroups = ["/red"]
workloads = "children"
allow_hosts = [
    "tcp://.site.test:7001",
    { host = "tcp://db.red.test:5432", networks = ["10.0.0.5/32"] },
]

[profiles.blue]
cgroups = ["/blue"]
allow_hosts = [{ host = "tcp://db.blue.test:5432", networks = ["10.0.0.6/32"] }]

[profiles.green]
cgroups = ["/green"]
allow = [{ to = "127.0.0.1" }, { to = "::1" }, { to = "10.77.0.1" }]
"#;

pub struct Teams {
    pub daemon: Daemon,
    pub resolver: Scripted,
    pub site: Listener,
    pub site_v6: Listener,
    pub red_database: Listener,
    pub blue_database: Listener,
    pub lab: Lab,
}

impl Teams {
    pub fn start() -> Self {
        let lab = Lab::new();
        let [site, site_v6, red_database, blue_database] =
            [SITE, SITE_V6, RED_DATABASE, BLUE_DATABASE].map(|at| lab.remote_at(at));
        let mut resolver = Scripted::start(&lab, RESOLVER);
        let zone = Zone::of("site.test", &[SITE.ip()]).host("v6.site.test", 0, &[SITE_V6.ip()]);
        let zone = zone.host("db.red.test", 0, &[RED_DATABASE.ip()]);
        resolver.publish(zone.host("db.blue.test", 0, &[BLUE_DATABASE.ip()]));
        lab.use_resolver(RESOLVER.ip(), "");
        for path in ["/red/one", "/red/two", "/blue", "/green"] {
            lab.cgroup_root().child(path);
        }
        let daemon = lab.daemon(POLICY);
        Self { daemon, resolver, site, site_v6, red_database, blue_database, lab }
    }

    pub fn cgroup(&self, path: &str) -> Cgroup {
        self.lab.cgroup_root().child(path)
    }

    pub fn agent(&self, path: &str) -> Probe {
        self.lab.probe_in(&self.cgroup(path))
    }

    pub fn broker(&self, profile: &str) -> ProfileBroker {
        self.lab.profile_broker(profile).expect("a broker")
    }

    /// Waits for at least `count` records of a type that `fits` accepts, and returns all of those.
    #[track_caller]
    pub fn records(&self, kind: &str, count: usize, fits: impl Fn(&Record) -> bool) -> Vec<Record> {
        eventually(&format!("{count} `{kind}` records"), || {
            let log = self.daemon.records();
            let found: Vec<_> = log.of_type(kind).filter(|record| fits(record)).cloned().collect();
            (found.len() >= count).then_some(found)
        })
    }

    /// Who is on record for looking a name up.
    #[track_caller]
    pub fn askers(&self, name: &str) -> Vec<Caller> {
        self.records("dns", 1, |record| record.text("name") == Some(name)).iter().map(of).collect()
    }

    /// Who is on record for the tunnels that have ended, sorted, once there are this many.
    #[track_caller]
    pub fn tunnellers(&self, count: usize) -> Vec<Caller> {
        let mut callers: Vec<_> = self.records("request", count, |_| true).iter().map(of).collect();
        callers.sort();
        callers
    }
}

/// A workload, and a process id.
pub type Caller = (String, u64);

pub fn caller(workload: &str, probe: &mut Probe) -> Caller {
    (workload.into(), probe.pid().into())
}

fn of(record: &Record) -> Caller {
    (record.text("workload").unwrap_or_default().into(), record.number("pid").unwrap_or_default())
}

pub fn question(name: &str) -> Vec<u8> {
    query(1, name, RecordType::A)
}

/// Looks the site up in both families, which grants its addresses.
#[track_caller]
pub fn look_up_site(agent: &mut Probe) {
    for (name, kind, site, resolver) in [
        ("site.test", RecordType::A, SITE, RESOLVER),
        ("v6.site.test", RecordType::AAAA, SITE_V6, RESOLVER_V6),
    ] {
        let answer = agent.look_up(Udp, resolver, &query(1, name, kind)).unwrap();
        assert_eq!(addresses(&answer), [site.ip()]);
    }
}

/// A socket of either protocol on which no call waits.
pub fn non_blocking(probe: &mut Probe, protocol: Protocol, like: SocketAddr) -> Handle {
    let kind = if protocol == Tcp { libc::SOCK_STREAM } else { libc::SOCK_DGRAM };
    probe.open(like, kind | libc::SOCK_NONBLOCK, 0).unwrap()
}

#[track_caller]
pub fn bind(probe: &mut Probe, socket: Handle, on: SocketAddr) -> SocketAddr {
    probe.ask(Request::Bind(socket, on)).unwrap()
}
