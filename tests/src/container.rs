//! A probe in a user and a network namespace of its own, joined to the lab's host by a veth pair.
//!
//! It is root there, so it may give itself any address.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::thread;

use nix::sched::{CloneFlags, setns};

use crate::network::ip;
use crate::{Cgroup, Lab, Probe, tool};

pub struct Container {
    pub probe: Probe,
    /// Its own IPv4 and IPv6 address.
    pub addresses: [IpAddr; 2],
    namespace: File,
}

impl Lab {
    /// The host forwards and masquerades for it, as for a container on Docker's bridge.
    pub fn container_in(&self, cgroup: &Cgroup) -> Container {
        let mut command = self.command_in(cgroup, tool("unshare", "util-linux"));
        command.args(["--user", "--map-root-user", "--net", self.probe_path()]);
        let mut probe = Probe::spawn(command);
        let (pid, serial) = (probe.pid(), u8::try_from(self.next_serial()).expect("a young lab"));
        let end = |last: u8| {
            let v6 = Ipv6Addr::new(0xfd88, serial.into(), 0, 0, 0, 0, 0, last.into());
            let addresses = [Ipv4Addr::new(10, 88, serial, last).into(), v6.into()];
            (addresses, format!("02:00:00:88:{serial:02x}:{last:02x}"))
        };
        let (outer, inner, link) = (end(1), end(2), format!("veth{serial}"));
        // If both ends have the same index, the kernel delays bringing the carrier up.
        let index = 100 + u32::from(serial);
        ip(&format!(
            "link add {link} index {index} address {} type veth \
             peer name eth0 index 99 address {} netns {pid}",
            outer.1, inner.1
        ));
        ip(&configuration(&link, outer.0, &inner));
        self.set_local_sysctl("ipv4/ip_forward", "1");
        self.set_local_sysctl("ipv6/conf/all/forwarding", "1");
        self.nft(&format!(
            "table inet {link} {{
                chain postrouting {{
                    type nat hook postrouting priority 100
                    iifname {link} masquerade
                }}
            }}\n"
        ));
        let namespace = File::open(format!("/proc/{pid}/ns/net")).expect("open a namespace");
        let container = Container { probe, addresses: inner.0, namespace };
        container.ip(&configuration("eth0", inner.0, &outer));
        for gateway in outer.0 {
            container.ip(&format!("route add default via {gateway}"));
        }
        container
    }
}

impl Container {
    /// Gives it another address, to which the host has no route.
    pub fn claim(&self, address: IpAddr) {
        let flags = if address.is_ipv6() { "nodad" } else { "" };
        self.ip(&format!("address add {address} dev eth0 {flags}"));
    }

    /// Has the host send an address's packets to this container.
    pub fn route_here(&self, address: IpAddr) {
        ip(&format!("route add {address} via {}", self.addresses[usize::from(address.is_ipv6())]));
    }

    /// Runs each line as an `ip` command inside it.
    fn ip(&self, script: &str) {
        let namespace = &self.namespace;
        thread::scope(|scope| {
            scope.spawn(|| {
                setns(namespace, CloneFlags::CLONE_NEWNET).expect("enter a container");
                ip(script);
            });
        });
    }
}

fn configuration(
    link: &str,
    [v4, v6]: [IpAddr; 2],
    (peers, mac): &([IpAddr; 2], String),
) -> String {
    let neighbours = peers.map(|peer| format!("neighbour add {peer} lladdr {mac} dev {link}"));
    format!(
        "link set lo up
         link set {link} up
         address add {v4}/24 dev {link}
         address add {v6}/64 dev {link} nodad
         {}",
        neighbours.join("\n")
    )
}
