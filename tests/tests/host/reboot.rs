//! Pins do not survive a reboot, so the gate has to hold agents back until they are made again.

use std::fs;
use std::net::TcpStream;

use enforcer_tests::eventually;
use enforcer_tests::guest::PROBE;

use crate::support::{Host, POLICY};

/// The starter policy's broker, and a service that it does not allow.
const BROKER: u16 = 3128;
const FORBIDDEN: u16 = 7001;
/// A service that a host rule opens.
const NAMED: u16 = 7002;
const PORTS: [u16; 3] = [BROKER, NAMED, FORBIDDEN];
/// The example, and the same with nothing but its gate to order it.
const AGENTS: [&str; 2] = ["ordered", "eager"];

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn an_agent_leaks_nothing_at_boot_and_does_not_start_on_a_broken_policy() {
    let host = Host::installed();
    let await_results = |result: &str| {
        for agent in AGENTS {
            let ended = || host.show(agent, "InactiveEnterTimestampMonotonic") != "0";
            eventually("the agent to end", || ended().then_some(()));
            assert_eq!(host.show(agent, "Result"), result, "{agent}");
        }
    };
    host.across_reboots(&[
        &|| set_up(&host),
        &|| {
            await_results("success");
            assert_eq!(PORTS.map(|port| arrivals(&host, port)), [2, 2, 0]);
            let log = fs::read_to_string("/var/log/enforcer/audit.jsonl").unwrap();
            assert!(log.contains(&format!(r#""port":{FORBIDDEN}"#)), "{log}");
            fs::write(POLICY, "version = 1\n[profiles.agent\n").unwrap();
            host.sh(
                "sed -i 's/--strict/& --timeout 5/' /etc/systemd/system/{ordered,eager}.service",
            );
        },
        &|| {
            await_results("exit-code");
            assert_eq!(PORTS.map(|port| arrivals(&host, port)), [0, 0, 0]);
            assert!(host.sh("journalctl -b -u enforcer -o cat").contains("it is not valid"));
            assert!(host.sh("journalctl -b -u ordered -o cat").contains("is not covered"));
        },
    ]);
}

/// The listeners are sockets of systemd, which are up before any ordinary service.
fn set_up(host: &Host) {
    let write =
        |name: &str, text: &str| fs::write(format!("/etc/systemd/system/{name}"), text).unwrap();
    for port in PORTS {
        let socket = format!("[Socket]\nListenStream=127.0.0.1:{port}\nAccept=yes\n");
        write(&format!("port{port}.socket"), &(socket + "[Install]\nWantedBy=sockets.target\n"));
        let service = format!("StandardInput=socket\nStandardOutput=append:/run/port{port}\n");
        write(&format!("port{port}@.service"), &format!("[Service]\nExecStart=cat\n{service}"));
    }
    let example = fs::read_to_string("/usr/share/enforcer/examples/agent.service").unwrap();
    // `nslookup` asks the broker, where the C library would find the name in /etc/hosts.
    let attempts = format!(
        "[Service]\nType=oneshot\nExecStart=\n\
         ExecStart=-{PROBE} tcp 127.0.0.1:{FORBIDDEN}\nExecStart={PROBE} tcp 127.0.0.1:{BROKER}\n\
         ExecStart=sh -c 'address=$$(busybox nslookup -type=a db.test 127.0.0.1 | sed -n \"s/^Address: //p\"); \
         exec {PROBE} tcp $$address:{NAMED}'\n"
    );
    write("ordered.service", &format!("{example}{attempts}"));
    write("eager.service", &format!("{example}{attempts}").replace("After=", "#"));
    let rule = format!("{{ host = 'tcp://db.test:{NAMED}', networks = ['127.0.0.1/32'] }}, ");
    let starter = fs::read_to_string("/usr/share/enforcer/examples/policy.toml").unwrap();
    fs::write(POLICY, starter.replacen("allow_hosts = [", &format!("allow_hosts = [{rule}"), 1))
        .unwrap();
    host.sh(&format!(
        "echo 127.0.0.1 db.test >>/etc/hosts
         systemctl enable ordered eager port{{{BROKER},{NAMED},{FORBIDDEN}}}.socket"
    ));
}

/// The connections so far. They are accepted in order, so all are counted once a control is.
fn arrivals(host: &Host, port: u16) -> usize {
    let mut control = TcpStream::connect(("127.0.0.1", port)).unwrap();
    std::io::Write::write_all(&mut control, b"control").unwrap();
    let arrived = || fs::read_to_string(format!("/run/port{port}")).ok();
    eventually("the control", || arrived().filter(|it| it.contains("control")));
    host.show(&format!("port{port}.socket"), "NAccepted").parse::<usize>().unwrap() - 1
}
