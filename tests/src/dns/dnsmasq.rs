//! Debian's dnsmasq, as a real server for a zone. It has no upstream and reads no file of the host.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use hickory_proto::rr::{RData, Record};
use hickory_proto::serialize::binary::BinEncodable;
use nix::sched::{CloneFlags, setns};

use super::{CONTROL, NameServer, Zone, control};
use crate::Lab;
use crate::tools::{libraries, packaged};

pub struct Dnsmasq {
    address: SocketAddr,
    internet: File,
    command: Command,
    configuration: PathBuf,
    log: PathBuf,
    process: Option<Child>,
}

impl Dnsmasq {
    /// Starts it with an empty zone.
    pub fn start(lab: &Lab, address: SocketAddr) -> Self {
        lab.add_remote_address(address.ip());
        let internet = lab.on_internet(|| File::open("/proc/thread-self/ns/net"));
        let internet = internet.expect("open the lab's internet");
        let configuration = lab.write(&lab.unique("dnsmasq.conf"), "");
        let log = configuration.with_extension("log");
        let mut command = lab.command(packaged("usr/sbin/dnsmasq"));
        command
            .env("LD_LIBRARY_PATH", libraries())
            .args(["--no-daemon", "--no-resolv", "--no-hosts", "--local=/#/", "--pid-file="])
            .args(["--bind-interfaces", "--edns-packet-max=4096"])
            .args(["--log-queries", "--log-facility=-"])
            .arg(format!("--listen-address={}", address.ip()))
            .arg(format!("--port={}", address.port()))
            .arg(format!("--conf-file={}", configuration.display()))
            .stdin(Stdio::null())
            .stderr(File::create(&log).expect("create dnsmasq's log"));
        let mut server = Self { address, internet, command, configuration, log, process: None };
        server.publish(Zone::default());
        server
    }

    fn stop(&mut self) {
        if let Some(mut process) = self.process.take()
            && let Err(error) = process.kill().and_then(|()| process.wait())
        {
            eprintln!("could not stop dnsmasq: {error}");
        }
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).expect("read dnsmasq's log")
    }
}

impl NameServer for Dnsmasq {
    fn address(&self) -> SocketAddr {
        self.address
    }

    /// dnsmasq reads aliases and times to live only at its start, so this restarts it.
    fn publish(&mut self, zone: Zone) {
        self.stop();
        let settings: String = zone.0.iter().map(setting).collect();
        fs::write(&self.configuration, settings).expect("configure dnsmasq");
        let (internet, command) = (&self.internet, &mut self.command);
        let started = std::thread::scope(|scope| {
            let start = || {
                setns(internet, CloneFlags::CLONE_NEWNET).expect("enter the lab's internet");
                command.spawn().expect("start dnsmasq")
            };
            scope.spawn(start).join()
        });
        self.process = Some(started.expect("dnsmasq to start"));
        control(self.address);
    }

    fn queries(&self) -> Vec<String> {
        control(self.address);
        let query = |line: &str| {
            let (kind, rest) = line.split_once("query[")?.1.split_once("] ")?;
            let (name, _) = rest.split_once(" from ")?;
            (name != CONTROL).then(|| format!("{kind} {name}"))
        };
        self.log().lines().filter_map(query).collect()
    }
}

impl Drop for Dnsmasq {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            eprintln!("dnsmasq said:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}

fn setting(record: &Record) -> String {
    let (name, ttl) = (record.name.to_ascii(), record.ttl);
    match &record.data {
        RData::A(_) | RData::AAAA(_) => format!("host-record={name},{},{ttl}\n", record.data),
        RData::CNAME(target) => format!("cname={name},{},{ttl}\n", target.to_ascii()),
        other => {
            let bytes = other.to_bytes().expect("encode a record");
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("dns-rr={name},{},{hex}\n", u16::from(record.record_type()))
        }
    }
}
