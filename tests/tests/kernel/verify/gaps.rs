//! `verify` reports each way around the boundary, and none where there is none.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::wire::Request;
use enforcer_tests::{Lab, Probe, succeed, tool};
use socket2::{Domain, Socket, Type};

use crate::support::fleet::Fleet;
use crate::support::flows::{agents, allow, assert_aborted, flow, flows, policy};
use crate::support::verify::verify;

const NOBODY: u32 = 65534;
const NONE: [&str; 0] = [];

/// Each gap as `kind: detail`. Daemons outside the lab's `/run` are the real host's, and left out.
#[track_caller]
fn gaps(lab: &Lab) -> Vec<String> {
    let report = verify(lab, &[]);
    assert_eq!(report["passed"], true, "{report}");
    let workloads = report["workloads"].as_array().expect("an array");
    let line = |gap: &serde_json::Value| {
        assert_ne!(gap["fix"].as_str().expect("a string"), "");
        format!(
            "{}: {}",
            gap["kind"].as_str().expect("a string"),
            gap["detail"].as_str().expect("a string")
        )
    };
    let all = workloads.iter().flat_map(|it| it["gaps"].as_array().expect("an array")).map(line);
    all.filter(|it| !it.starts_with("daemon_socket") || it.contains(" /run/")).collect()
}

fn covered() -> Lab {
    let lab = Lab::new();
    agents(&lab);
    lab.apply(&policy(""));
    lab
}

fn unprivileged(lab: &Lab, program: &str) -> Command {
    let mut command = lab.command_in(&agents(lab), program);
    command.uid(NOBODY).gid(NOBODY);
    command
}

fn agent(lab: &Lab) -> Probe {
    Probe::spawn(unprivileged(lab, lab.probe_path()))
}

/// Makes a socket that anyone may use, if the mode says so.
fn daemon_at(path: &str, mode: u32) -> UnixListener {
    fs::create_dir_all(Path::new(path).parent().expect("a directory")).expect("create a directory");
    let listener = UnixListener::bind(path).expect("bind a socket");
    fs::set_permissions(path, Permissions::from_mode(mode)).expect("set a mode");
    listener.set_nonblocking(true).expect("make it non-blocking");
    listener
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_socket_from_outside_the_cgroup_is_reported() {
    let lab = covered();
    let site = lab.remote(PUBLIC_V6);
    let datagrams = UdpSocket::bind((LOOPBACK_V4, 8053)).unwrap();
    let cases: [(OwnedFd, String); 4] = [
        (
            TcpStream::connect(site.address()).unwrap().into(),
            format!("outside_socket: holds a TCP socket to {} from another cgroup", site.address()),
        ),
        (
            datagrams.into(),
            "outside_socket: holds a UDP socket on 127.0.0.1:8053 from another cgroup".into(),
        ),
        (
            Socket::new(Domain::IPV4, Type::STREAM, None).unwrap().into(),
            "unknown_socket: holds a TCP socket whose origin cannot be told".into(),
        ),
        (
            Socket::new(Domain::PACKET, Type::DGRAM, None).unwrap().into(),
            "unhooked_socket: holds a socket of the kind PACKET".into(),
        ),
    ];
    for (socket, expected) in cases {
        let mut command = unprivileged(&lab, lab.probe_path());
        command.stderr(socket);
        let heir = Probe::spawn(command);
        assert_eq!(gaps(&lab), [expected]);
        assert_eq!(verify(&lab, &["--strict"])["passed"], false);
        heir.finish();
    }
    assert_eq!(gaps(&lab), NONE);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_workloads_own_sockets_are_no_gap_in_any_namespace_or_once_reset() {
    let lab = covered();
    let [broker, site] = [HOST_V4, HOST_V6].map(|it| lab.local(it));
    lab.apply(&policy(&format!(
        "brokers = [\"{}\"]\n{}",
        broker.address(),
        allow(&[site.address()])
    )));
    let command = unprivileged(&lab, lab.probe_path());
    let mut agents = [agent(&lab), lab.on_internet(|| Probe::spawn(command))];
    let sockets = agents.each_mut().map(|agent| {
        let [stream, datagrams] = flows(agent, site.address());
        [stream, datagrams, flow(agent, Tcp, broker.address())]
    });
    assert_eq!(gaps(&lab), NONE);

    lab.apply(&policy(""));
    agents.iter_mut().zip(sockets).for_each(|(agent, sockets)| assert_aborted(agent, &sockets));
    assert_eq!(gaps(&lab), NONE);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn root_and_each_capability_are_reported_but_not_those_of_a_user_namespace() {
    let lab = covered();
    let setpriv = |options: &[&str]| {
        let mut command = lab.command_in(&agents(&lab), tool("setpriv", "util-linux"));
        command.args(options).arg(lab.probe_path());
        Probe::spawn(command)
    };
    let root = setpriv(&["--bounding-set=-all", "--inh-caps=-all"]);
    assert!(gaps(&lab).contains(&"root: runs as root".into()));
    assert!(gaps(&lab).iter().all(|it| !it.starts_with("capability")));
    root.finish();

    let nobody = ["--reuid=65534", "--regid=65534", "--clear-groups"];
    for name in ["net_raw", "net_admin", "sys_admin", "bpf", "sys_module"] {
        let sets = ["inh", "ambient"].map(|set| format!("--{set}-caps=+{name}"));
        let capable = setpriv(&[&nobody[..], &[&sets[0], &sets[1]]].concat());
        assert_eq!(gaps(&lab), [format!("capability: has CAP_{}", name.to_uppercase())]);
        capable.finish();
    }

    let _contained = setpriv(&[&nobody[..], &["unshare", "--map-root-user"]].concat());
    assert_eq!(gaps(&lab), NONE);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_writable_cgroup_is_reported_only_above_the_anchor() {
    let lab = covered();
    let _agent = agent(&lab);
    let [own, above] = [agents(&lab), lab.launcher()].map(|it| it.path().join("cgroup.procs"));
    chown(own, Some(NOBODY), None).unwrap();
    assert_eq!(gaps(&lab), NONE);
    chown(&above, Some(NOBODY), None).unwrap();
    assert_eq!(gaps(&lab), [format!("writable_cgroup: can write {}", above.display())]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_daemons_socket_is_reported_if_it_can_be_reached_and_is_never_called() {
    let lab = covered();
    let _agent = agent(&lab);
    for path in [
        "/run/docker.sock",
        "/run/containerd/containerd.sock",
        "/run/podman/podman.sock",
        "/run/systemd/private",
        "/run/dbus/system_bus_socket",
        "/run/user/65534/bus",
        "/run/systemd/resolve/io.systemd.Resolve",
        "/run/lab/somewhere/docker.sock",
    ] {
        let daemon = daemon_at(path, 0o660);
        assert_eq!(gaps(&lab), NONE, "{path}");
        chown(path, None, Some(NOBODY)).unwrap();
        assert_eq!(gaps(&lab), [format!("daemon_socket: can reach {path}")]);
        assert_eq!(daemon.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        fs::remove_file(path).unwrap();
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn gvisor_and_virtual_machines_are_reported() {
    let lab = covered();
    for (name, runtime) in [
        ("runsc", "gVisor"),
        ("containerd-shim-kata-v2", "Kata Containers"),
        ("qemu-system-x86_64", "a virtual machine"),
    ] {
        let program = lab.write(name, "");
        succeed(
            lab.command(tool("mount", "mount")).args(["--bind", lab.probe_path()]).arg(&program),
        );
        let stand_in = Probe::spawn(unprivileged(&lab, program.to_str().unwrap()));
        assert_eq!(gaps(&lab), [format!("own_network_stack: runs {runtime}")]);
        stand_in.finish();
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_listener_is_a_gap_if_inbound_opens_it_beyond_loopback() {
    let lab = covered();
    let mut agent = agent(&lab);
    let open = SocketAddr::new(wildcard(HOST_V4), 8080);
    agent.serve(Tcp, (LOOPBACK_V4, 8081).into());
    agent.serve(Udp, open);
    assert_eq!(gaps(&lab), NONE);
    agent.serve(Tcp, open);
    assert_eq!(gaps(&lab), [format!("open_listener: listens on {open}")]);
    lab.apply(&policy("inbound = false"));
    assert_eq!(gaps(&lab), NONE);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_command_under_run_has_no_gaps() {
    let lab = Lab::new();
    let broker = lab.local(LOOPBACK_V4);
    let _docker = daemon_at("/run/docker.sock", 0o666);
    chown(lab.launcher().path().join("cgroup.procs"), Some(NOBODY), None).unwrap();
    let mut agent = lab.run().broker(broker.address()).start();
    flow(&mut agent, Tcp, broker.address());

    let text = lab.call(&["verify", "--strict"]).succeeded();

    assert!(text.ends_with("1 proven, 0 skipped, 0 failed, 0 gaps\n"), "{text}");
    assert_eq!(agent.finish().decisions(), ["allow broker loopback"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn names_that_a_workload_chose_stay_text() {
    let lab = covered();
    let mut agent = lab.probe_in(&agents(&lab).child("a\x1b[2Jb"));
    agent.ask::<()>(Request::Rename(b"\x1b[2J\xff".into())).unwrap();
    lab.apply(&policy("workloads = \"children\""));

    let text = lab.call(&["verify"]).succeeded();

    assert!(text.contains(r"a\u{1b}[2Jb") && text.contains(r"runs as root (\u{1b}[2J"), "{text}");
    assert!(!text.contains('\x1b'));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn capabilities_over_a_network_with_a_way_out_are_reported_even_in_a_user_namespace() {
    let fleet = Fleet::new();
    let _routed = fleet.lab.container_in(&fleet.cgroup("/agents/routed"));
    let mut sealed = fleet.lab.command_in(&fleet.cgroup("/agents/sealed"), "unshare");
    sealed.args(["--user", "--map-root-user", "--net", fleet.lab.probe_path()]);
    let _sealed = enforcer_tests::Probe::spawn(sealed);
    fleet.lab.apply(&fleet.policy(""));
    let shown = fleet.lab.call(&["verify"]).succeeded();
    let (routed, sealed) = shown.split_once("/agents/sealed").unwrap();
    assert!(routed.contains("has CAP_NET_RAW, CAP_NET_ADMIN over its own network"), "{shown}");
    assert!(!sealed.contains("CAP_"), "{shown}");
}
