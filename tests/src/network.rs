//! Two new network namespaces, the "host" and the "internet", joined only to each other.
//!
//! Neither has a default route: an address is reachable only once a test has asked for it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::{io, panic, thread};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_nametoindex};
use nix::sched::{CloneFlags, setns, unshare};

use crate::address::{GATEWAY_V4, GATEWAY_V6, HOST_V4, HOST_V6};
use crate::tools::{succeed, tool};

const LINK: &str = "lab0";
const HOST_MAC: &str = "02:00:00:00:77:01";
const GATEWAY_MAC: &str = "02:00:00:00:77:02";

pub(crate) struct Network {
    internet: File,
    assigned: RefCell<BTreeSet<IpAddr>>,
}

impl Network {
    /// Moves the calling thread into the new host namespace.
    pub fn new() -> Self {
        fresh_namespace();
        let network = Self::joined_to_this_namespace();
        assert_sealed();
        network
    }

    /// Takes the test guest's own namespace as the host. That guest has no network card.
    pub fn in_guest() -> Self {
        let options = fs::read_to_string("/proc/cmdline").expect("read the kernel's options");
        assert!(
            options.split_whitespace().any(|option| option == "enforcer.guest"),
            "this test changes the whole machine\nhelp: run `cargo xtask vm`"
        );
        // The kernel removes an earlier test's namespace and link asynchronously.
        if if_nametoindex(LINK).is_ok() {
            let _ = Command::new("ip").args(["link", "delete", LINK]).output();
        }
        Self::joined_to_this_namespace()
    }

    fn joined_to_this_namespace() -> Self {
        let internet = thread::spawn(fresh_namespace).join().expect("make the lab's internet");
        let peer = format!("/proc/{}/fd/{}", process::id(), internet.as_raw_fd());
        // If both ends have the same index, the kernel delays bringing the carrier up.
        ip(&format!(
            "link add {LINK} index 71 address {HOST_MAC} type veth \
             peer name {LINK} index 72 address {GATEWAY_MAC} netns {peer}"
        ));
        let assigned = BTreeSet::from([HOST_V4, HOST_V6, GATEWAY_V4, GATEWAY_V6]).into();
        let network = Self { internet, assigned };
        configure([HOST_V4, HOST_V6], [GATEWAY_V4, GATEWAY_V6], GATEWAY_MAC);
        network.on_internet(|| {
            configure([GATEWAY_V4, GATEWAY_V6], [HOST_V4, HOST_V6], HOST_MAC);
            assert_sealed();
        });
        network
    }

    pub fn on_internet<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let internet = &self.internet;
        let outcome = thread::scope(|scope| {
            let visitor = scope.spawn(|| {
                setns(internet, CloneFlags::CLONE_NEWNET).expect("enter the lab's internet");
                work()
            });
            visitor.join()
        });
        outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))
    }

    pub fn add_remote(&self, address: IpAddr) {
        if self.assigned.borrow_mut().insert(address) {
            self.on_internet(|| ip(&assignment(address)));
            let gateway = if address.is_ipv4() { GATEWAY_V4 } else { GATEWAY_V6 };
            ip(&format!("route add {address} via {gateway}"));
        }
    }

    pub fn add_local(&self, address: IpAddr) {
        let built_in = address.is_loopback() || address.is_unspecified();
        if !built_in && self.assigned.borrow_mut().insert(address) {
            ip(&assignment(address));
            // IPv6 may choose the new address as a source, so replies must find their way to it.
            let host = if address.is_ipv4() { HOST_V4 } else { HOST_V6 };
            self.on_internet(|| ip(&format!("route add {address} via {host}")));
        }
    }

    pub fn remove_local(&self, address: IpAddr) {
        assert!(self.assigned.borrow_mut().remove(&address), "the lab has no {address}");
        let length = if address.is_ipv4() { 32 } else { 128 };
        ip(&format!("address delete {address}/{length} dev {LINK}"));
        self.on_internet(|| ip(&format!("route delete {address}")));
    }
}

fn fresh_namespace() -> File {
    unshare(CloneFlags::CLONE_NEWNET).expect("make a network namespace");
    File::open("/proc/thread-self/ns/net").expect("open the network namespace")
}

fn assignment(address: IpAddr) -> String {
    format!("address add {address} dev {LINK} {}", if address.is_ipv6() { "nodad" } else { "" })
}

/// Fixed neighbours mean that no packet ever waits for ARP or neighbour discovery.
fn configure([v4, v6]: [IpAddr; 2], [peer_v4, peer_v6]: [IpAddr; 2], peer_mac: &str) {
    ip(&format!(
        "link set lo up
         link set {LINK} up
         address add {v4}/30 dev {LINK}
         address add {v6}/126 dev {LINK} nodad
         neighbour add {peer_v4} lladdr {peer_mac} dev {LINK}
         neighbour add {peer_v6} lladdr {peer_mac} dev {LINK}"
    ));
}

fn assert_sealed() {
    let up: BTreeSet<String> = getifaddrs()
        .expect("list the interfaces")
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP))
        .map(|interface| interface.interface_name)
        .collect();
    assert!(up.iter().eq([LINK, "lo"]), "the lab is not sealed: it has the interfaces {up:?}");

    // Connecting a UDP socket looks up a route and sends nothing.
    let socket = UdpSocket::bind("0.0.0.0:0").expect("open a UDP socket");
    let route = socket.connect("192.0.2.1:9").map_err(|error| error.kind());
    assert_eq!(route, Err(io::ErrorKind::NetworkUnreachable), "the lab has a way out");
}

/// Runs each line as an `ip` command, in the calling thread's namespace.
pub(crate) fn ip(script: &str) {
    let mut ip = Command::new(tool("ip", "iproute2"));
    let (commands, mut writer) = io::pipe().expect("make a pipe");
    writeln!(writer, "{script}").map(|()| drop(writer)).expect("write to a pipe");
    succeed(ip.args(["-batch", "-"]).stdin(commands));
}
