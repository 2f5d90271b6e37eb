//! The usual setting of a case about host rules: a resolver, a database on a public address of each
//! family, and one on a private address.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::{OTHER_PUBLIC_V4, PRIVATE_V4, PUBLIC_V4, PUBLIC_V6};
use enforcer_tests::dns::{NameServer, RecordType, Scripted, Zone, addresses, query};
use enforcer_tests::wire::Handle;
use enforcer_tests::worker::Process;
use enforcer_tests::{Cgroup, Lab, Listener, Outcome, Probe, Records, Run, eventually};

pub const RESOLVER: SocketAddr =
    SocketAddr::new(IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 2)), 53);
pub const PORT: u16 = 5432;
pub const DB: &str = "allow_hosts = ['tcp://db.test:5432']";
pub const NXDOMAIN: u8 = 3;

pub struct Named {
    /// `db.test`
    pub db: Listener,
    pub db_v6: Listener,
    /// `other.test`
    pub other: Listener,
    /// `private.test`
    pub private: Listener,
    pub dns: Scripted,
    pub lab: Lab,
}

pub fn zone() -> Zone {
    Zone::of("db.test", &[PUBLIC_V4, PUBLIC_V6])
        .host("neighbour.test", 0, &[PUBLIC_V4])
        .host("other.test", 0, &[OTHER_PUBLIC_V4])
        .host("private.test", 0, &[PRIVATE_V4])
}

impl Named {
    pub fn new() -> Self {
        let lab = Lab::new();
        let mut dns = Scripted::start(&lab, RESOLVER);
        dns.publish(zone());
        lab.use_resolver(RESOLVER.ip(), "");
        let [db, db_v6, other, private] = [PUBLIC_V4, PUBLIC_V6, OTHER_PUBLIC_V4, PRIVATE_V4]
            .map(|address| lab.remote_at((address, PORT).into()));
        Self { db, db_v6, other, private, dns, lab }
    }

    pub fn agent(&self, path: &str) -> Probe {
        let cgroup = self.lab.cgroup_root().child(path);
        let mut gate = self.lab.command_in(&cgroup, self.lab.enforcer_path());
        Outcome::of(gate.args(["wait", "--allow-learning", "--timeout", "90"])).succeeded();
        self.lab.probe_in(&cgroup)
    }

    /// Tries a profile under `run` and then under the daemon, each in a setting of its own. `check` is
    /// given the complete log.
    pub fn each_way(keys: &str, act: impl Fn(&mut Self, &mut Probe), check: impl Fn(&Records)) {
        let mut named = Self::new();
        let mut agent = named.lab.run().profile(keys).start();
        act(&mut named, &mut agent);
        check(&agent.finish());
        drop(named);

        println!("under the daemon");
        let mut named = Self::new();
        let daemon = named.lab.daemon(&policy(keys));
        let mut agent = named.agent("/agents/a");
        act(&mut named, &mut agent);
        agent.finish();
        named.lab.cgroup_root().child("/agents/a").remove().unwrap();
        // A broker's last records come before it ends.
        eventually("the broker to end", || named.broker_cgroups().is_empty().then_some(()));
        check(&daemon.stop());
    }

    /// The cgroups of the daemon's brokers.
    pub fn broker_cgroups(&self) -> Vec<Cgroup> {
        let is_home = |it: &Cgroup| it.path().to_string_lossy().contains("enforcer-brokers-");
        let homes = self.lab.cgroup_root().children().into_iter().filter(is_home);
        homes.flat_map(|home| home.children()).collect()
    }

    /// The processes of the daemon's brokers.
    pub fn brokers(&self) -> Vec<Process> {
        self.broker_cgroups().iter().flat_map(members).collect()
    }
}

pub fn members(cgroup: &Cgroup) -> Vec<Process> {
    let listed = fs::read_to_string(cgroup.path().join("cgroup.procs")).unwrap_or_default();
    listed.lines().map(|pid| Process(pid.parse().unwrap())).collect()
}

/// A policy whose one profile, `agent`, attaches to each child of `/agents`.
pub fn policy(keys: &str) -> String {
    format!("version = 1\n[profiles.agent]\ncgroups = ['/agents/*']\n{keys}\n")
}

/// The answer's response code, and its addresses.
#[track_caller]
pub fn ask(agent: &mut Probe, name: &str, kind: RecordType) -> (u8, Vec<IpAddr>) {
    let answer = agent.look_up(Udp, RESOLVER, &query(7, name, kind)).expect("an answer");
    (answer[3] & 0xf, addresses(&answer))
}

#[track_caller]
pub fn look_up(agent: &mut Probe, name: &str) -> Vec<IpAddr> {
    ask(agent, name, RecordType::A).1
}

/// Looks a name up, and gives a connection to its database that has carried a greeting.
#[track_caller]
pub fn open(agent: &mut Probe, name: &str) -> Handle {
    let to = (*look_up(agent, name).first().expect("an address"), PORT).into();
    let socket = agent.socket(Tcp, to);
    assert_eq!(agent.connect(socket, to).and_then(|()| agent.exchange(socket)), Ok(()), "{name}");
    socket
}

/// The different records of a type, each as `VERDICT REASON NAME`, in sorted order.
pub fn judged(records: &Records, kind: &str) -> Vec<String> {
    let words = |it: &enforcer_tests::Record| {
        ["verdict", "reason", "name"].map(|key| it.text(key).unwrap_or("-")).join(" ")
    };
    let found: std::collections::BTreeSet<_> = records.of_type(kind).map(words).collect();
    found.into_iter().collect()
}

/// Runs a shell script, in which `direct` runs a command without the proxy variables.
pub fn shell(run: &Run<'_>, script: &str) -> Outcome {
    let direct = r#"direct() { env -i PATH="$PATH" "$@"; }"#;
    Outcome::of(run.command("sh").args(["-c", &format!("{direct}; {script}")]))
}

/// Whether a connection carries a greeting there and back.
pub fn carries(agent: &mut Probe, socket: Handle) -> bool {
    agent.send_bytes(socket, None, b"there").and_then(|()| agent.receive_bytes(socket)).is_ok()
}

/// As [`carries`], for a new connection. A broker accepts one before it refuses it.
pub fn gets_through(agent: &mut Probe, to: SocketAddr) -> bool {
    let socket = agent.socket(Tcp, to);
    agent.connect(socket, to).is_ok() && carries(agent, socket)
}
