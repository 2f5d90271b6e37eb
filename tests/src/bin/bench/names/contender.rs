//! Each way to the sites, in a lab of its own, with a client.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{self, Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, iter};

use enforcer_tests::address::{LOOPBACK_V4, PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::dns::{NameServer, Scripted, Zone};
use enforcer_tests::{Certificate, Cgroup, Daemon, Lab, eventually, libraries, packaged, succeed};
use nix::sys::resource::{Resource, UsageWho, getrlimit, setrlimit};

use super::client::{HELD, Load, Route};
use super::site::{self, API, BRIEF, HTTPS, IDLE, KEY, LASTING, TUNNELLED};
use crate::daemon::totals;
use crate::figures::{time_in, time_of};
use crate::worker::Worker;

/// Long enough for a round's records to reach the log, so that they count in its processor time.
const SETTLE: Duration = Duration::from_millis(45);
/// So that the client stays within the rates that a workload is allowed.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(170);
const OPEN_FILES: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub enum Kind {
    Direct,
    /// HAProxy and dnsmasq.
    Peers,
    Ours {
        rules: u32,
        workloads: u32,
    },
}

/// Seconds for each of a load's operations.
#[derive(Debug)]
pub struct Round {
    pub wall: f64,
    pub tail: f64,
    /// The processor time of all but the client and the sites.
    pub proxy: f64,
    /// Theirs.
    pub ends: f64,
}

pub struct Contender {
    client: Worker,
    route: Route,
    last_round: Instant,
    requests: u64,
    /// On a disk: the lab's own directory is in memory.
    log: PathBuf,
    peers: Vec<Child>,
    daemon: Option<Daemon>,
    _name_server: Scripted,
    pub lab: Lab,
}

impl Contender {
    pub fn start(kind: Kind) -> Self {
        Self::start_and(kind, |_| ())
    }

    /// Calls `while_unused` once the proxy is running, and before it has a client.
    pub fn start_and(kind: Kind, while_unused: impl FnOnce(&Lab)) -> Self {
        let most = most_tunnels() + HELD;
        crate::bind(0, crate::LOAD_CORE);
        let lab = Lab::new();
        let mut name_server = Scripted::start(&lab, (PRIVATE_V4, 53).into());
        let zone = Zone::default().host(API, 3600, &[PUBLIC_V4]);
        name_server.publish(zone.host(TUNNELLED, 3600, &[PUBLIC_V4]));
        lab.use_resolver(PRIVATE_V4, "");
        lab.set_local_sysctl("ipv4/tcp_max_tw_buckets", "0");
        lab.set_remote_sysctl("ipv4/tcp_max_tw_buckets", "0");
        let certificate = Certificate::new(&lab, PUBLIC_V4);
        site::start(&lab, &certificate);

        crate::bind(0, crate::OTHER_CORE);
        let (own, authority) = (lab.cgroup_root().child("agents/0"), certificate.path.clone());
        let log = env::temp_dir().join(format!("enforcer-bench-{}-{}", process::id(), own.id()));
        let mut route =
            Route { address: PUBLIC_V4, resolver: PRIVATE_V4, authority, key: KEY.into() };
        let (mut peers, mut daemon) = (Vec::new(), None);
        match kind {
            Kind::Direct => {}
            Kind::Peers => {
                peers =
                    start_peers(&lab, &certificate, most, File::create(&log).expect("make a log"));
                (route.address, route.resolver, route.key) =
                    (LOOPBACK_V4, LOOPBACK_V4, "none".into());
            }
            Kind::Ours { rules, workloads } => {
                (1..workloads)
                    .for_each(|id| drop(lab.cgroup_root().child(&format!("agents/{id}"))));
                lab.set_policy(&policy(&lab, &certificate, rules));
                let launch =
                    lab.launch().log(&log).arg("--record-budget=0").arg("--log-max-size=0");
                daemon = Some(launch.start());
            }
        }
        while_unused(&lab);
        if daemon.is_some() {
            (route.authority, route.key) = lab.export_in(&own, "KEY");
        }
        let client = Self::start_client(&lab, &own, &route);
        let (last_round, _name_server) = (Instant::now(), name_server);
        Self { client, route, last_round, requests: 0, log, peers, daemon, _name_server, lab }
    }

    fn start_client(lab: &Lab, cgroup: &Cgroup, route: &Route) -> Worker {
        let mut command = lab.command_in(cgroup, env::current_exe().expect("find this executable"));
        command.arg("client").arg(serde_json::to_string(route).expect("encode a route"));
        Worker::spawn(command)
    }

    /// A client in another workload, which must exist.
    pub fn another_client(&self, id: u32) -> Worker {
        let cgroup = self.lab.cgroup_root().child(&format!("agents/{id}"));
        Self::start_client(&self.lab, &cgroup, &self.route)
    }

    pub fn time(&mut self, load: Load) -> Round {
        if matches!(load, Load::Tunnel | Load::Request) {
            sleep(BETWEEN_ROUNDS.saturating_sub(self.last_round.elapsed()));
            self.requests += load.count() as u64;
        }
        self.last_round = Instant::now();
        let (root, clients) = (self.lab.cgroup_root(), self.lab.cgroup_root().child("agents/0"));
        let read = || [time_in(root), time_in(&clients), time_of(UsageWho::RUSAGE_SELF)];
        let before = read();
        let [wall, tail]: [f64; 2] = self.client.ask(&load);
        sleep(SETTLE);
        let after = read();
        let [all, client, sites] =
            [0, 1, 2].map(|index| (after[index] - before[index]).as_secs_f64() / load.count());
        Round { wall, tail, proxy: all - client, ends: client + sites }
    }

    /// Fails unless every tunnel and request has its record.
    pub fn finish(mut self) {
        if let Some(daemon) = self.daemon.take() {
            daemon.end();
            let totals = totals(&self.log);
            assert!(totals["lost"] == 0 && totals["request"] >= self.requests, "{totals:?}");
        } else if !self.peers.is_empty() {
            let lines = fs::read_to_string(&self.log).expect("read HAProxy's log").lines().count();
            assert!(lines as u64 >= self.requests, "HAProxy logged {lines} lines");
        }
        for peer in &mut self.peers {
            peer.kill().and_then(|()| peer.wait()).expect("end a peer");
        }
        let _ = fs::remove_file(&self.log);
    }
}

/// 10,000, or fewer if a process may not have two descriptors for each of those, and some to spare.
pub fn most_tunnels() -> usize {
    let _ = setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES, OPEN_FILES);
    let (_, files) = getrlimit(Resource::RLIMIT_NOFILE).expect("read a limit");
    setrlimit(Resource::RLIMIT_NOFILE, files, files).expect("raise a limit");
    (files.saturating_sub(5000) as usize / 2 / HELD * HELD).clamp(HELD, 10_000)
}

fn policy(lab: &Lab, certificate: &Certificate, rules: u32) -> String {
    let forms = ["", "*.", "."].into_iter().cycle();
    let filler = (4..rules).zip(forms).map(|(id, form)| format!("'{form}site-{id}.example',\n"));
    let used = [BRIEF, LASTING, IDLE].map(|port| format!("'{TUNNELLED}:{port}',\n"));
    format!(
        "version = 1\n[broker]\nca_file = '{}'\n[profiles.agent]\ncgroups = ['/agents/*']\nrecord = 'all'\n\
         secrets.KEY = {{ hosts = ['{API}:{HTTPS}'], file = '{}' }}\nallow_hosts = [\n{}]\n",
        certificate.path.display(),
        lab.write_private("key", KEY).display(),
        String::from_iter(filler.chain(used))
    )
}

/// HAProxy checks each tunnel's server name, adds the key to each request, and logs both.
fn start_peers(
    lab: &Lab,
    Certificate { path, key }: &Certificate,
    most: usize,
    log: File,
) -> Vec<Child> {
    let both = [path, key].map(|file| fs::read(file).expect("read a certificate")).concat();
    let (both, authority) = (lab.write("haproxy.pem", both), path.display());
    let tunnel = |port| {
        format!(
            "listen tunnel-{port}\n bind {LOOPBACK_V4}:{port}\n mode tcp\n option tcplog
             tcp-request inspect-delay 30s
             tcp-request content accept if {{ req.ssl_sni -i {TUNNELLED} }}
             tcp-request content reject\n server site {PUBLIC_V4}:{port}\n"
        )
    };
    let common = format!(
        "global\n log stdout format raw local0\n maxconn {most}
         defaults\n log global\n timeout connect 10s\n timeout client 1h\n timeout server 1h
         listen api\n bind {LOOPBACK_V4}:{HTTPS} ssl crt {}\n mode http\n option httplog
         option http-no-delay\n http-request set-header Authorization \"Bearer {KEY}\"
         server site {PUBLIC_V4}:{HTTPS} ssl verify required ca-file {authority} sni str({API})\n",
        both.display()
    );
    let settings = String::from_iter(iter::once(common).chain([BRIEF, LASTING, IDLE].map(tunnel)));
    let server = |file: &str| -> Command {
        let mut command = lab.command(packaged(file));
        command.env("LD_LIBRARY_PATH", libraries());
        command
    };
    let mut dnsmasq = server("usr/sbin/dnsmasq");
    dnsmasq.args(["--keep-in-foreground", "--no-resolv", "--no-hosts", "--pid-file="]);
    dnsmasq.args(["--conf-file=/dev/null", "--bind-interfaces", "--log-facility=/dev/null"]);
    dnsmasq.args([format!("--listen-address={LOOPBACK_V4}"), format!("--server={PRIVATE_V4}")]);
    let settings = lab.write("haproxy.cfg", settings);
    succeed(server("usr/sbin/haproxy").args(["-c", "-q", "-f"]).arg(&settings));
    let haproxy = server("usr/sbin/haproxy").args(["-db", "-f"]).arg(settings).stdout(log).spawn();
    let peers = [haproxy, dnsmasq.spawn()].map(|peer| peer.expect("start a peer"));
    for port in [53, IDLE] {
        eventually("a peer to listen", || TcpStream::connect((LOOPBACK_V4, port)).ok());
    }
    peers.into()
}
