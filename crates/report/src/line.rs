//! One record of a log, with the questions that several reports ask of it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;

use enforcer_common::{Reason, TCP, UDP, Verdict};
use records::{
    Body, Carried, Code, Connection, Decision, Dns, Protocol, RequestReason, StoredRecord,
    WorkloadRef,
};
use serde::Serialize;

use super::sites;
use super::words::Name;

/// The account that `run` gives its broker. Logs outlast releases, so this value must stay known here
/// even if `run` changes its own.
const RUN_BROKER_UID: u32 = 65_533;
/// The reasons that no rule caused.
const FAILURES: [RequestReason; 6] = [
    RequestReason::Unreachable,
    RequestReason::UpstreamRefused,
    RequestReason::Timeout,
    RequestReason::Cancelled,
    RequestReason::NotFound,
    RequestReason::FileError,
];

pub struct Line {
    record: StoredRecord,
    /// `NAMESPACE/POD`, if the workload is a pod.
    pod_name: Option<String>,
}

impl Deref for Line {
    type Target = StoredRecord;

    fn deref(&self) -> &StoredRecord {
        &self.record
    }
}

impl Line {
    /// `None` if the text is not a record, or is a `connection` with no known verdict. Such an attempt
    /// fits none of the totals, so it must show as an unreadable line.
    pub fn parse(text: &str) -> Option<Self> {
        let mut line = Self { record: StoredRecord::parse(text).ok()?, pod_name: None };
        if let Some(Body::Connection(connection)) = &line.body {
            connection.verdict.known()?;
        }
        let pod = line.workload_ref().pod.filter(|pod| !pod.pod.is_empty());
        line.pod_name = pod.map(|pod| format!("{}/{}", pod.namespace, pod.pod));
        Some(line)
    }

    fn workload_ref(&self) -> WorkloadRef<'_> {
        self.body.as_ref().map(Body::workload).unwrap_or_default()
    }

    /// The workload as `status` names it, or empty. A pod goes by its name, not by its cgroup.
    pub fn workload(&self) -> &str {
        self.pod_name.as_deref().unwrap_or_else(|| self.workload_ref().name)
    }

    pub fn instance(&self) -> &str {
        self.workload_ref().instance
    }

    pub fn profile(&self) -> &str {
        self.workload_ref().profile
    }

    /// How many occurrences the record stands for.
    pub fn count(&self) -> u64 {
        match &self.body {
            Some(body @ (Body::Connection(_) | Body::Lost(_))) => body.decisions(),
            _ => 1,
        }
    }

    /// The record and its verdict, if it is a `connection`.
    pub fn connection(&self) -> Option<(&Connection, Verdict)> {
        match &self.body {
            Some(Body::Connection(connection)) => Some((connection, connection.verdict.known()?)),
            _ => None,
        }
    }

    /// The broker's decision, if the record is a `request`.
    pub fn request(&self) -> Option<&Decision> {
        match &self.body {
            Some(Body::Request(request)) => Some(&request.decision),
            _ => None,
        }
    }

    /// The record and its verdict, if it is a look-up that a broker answered.
    pub fn lookup(&self) -> Option<(&Dns, Verdict)> {
        match &self.body {
            Some(Body::Dns(dns)) => Some((dns, dns.verdict.as_ref()?.known()?)),
            _ => None,
        }
    }

    /// The name of the process behind the record, or empty.
    pub fn comm(&self) -> &str {
        match &self.body {
            Some(Body::Connection(connection)) => connection.comm.as_deref().unwrap_or_default(),
            Some(Body::Request(request)) => request.caller.as_ref().map_or("", |by| &by.comm),
            Some(Body::Dns(dns)) => dns.comm.as_deref().unwrap_or_default(),
            _ => "",
        }
    }

    /// Whether it is a UDP `connect` that sent nothing.
    pub fn is_route_check(&self) -> bool {
        self.connection().is_some_and(|(connection, _)| connection.route_check == Some(true))
    }

    /// Whether it is a request or a look-up that the rules let through, and that reached nothing.
    pub fn has_failed(&self) -> bool {
        let (verdict, reason) = match (self.request(), self.lookup()) {
            (Some(request), _) if request.bytes == 0 => {
                (request.verdict.known(), request.reason.known())
            }
            (_, Some((dns, verdict))) => (Some(verdict), dns.reason.as_ref().and_then(Code::known)),
            _ => return false,
        };
        verdict != Some(Verdict::DENY) && reason.is_some_and(|reason| FAILURES.contains(&reason))
    }

    /// The verdict, if a profile's own broker refused a look-up or a request, or would have.
    pub fn refusal(&self) -> Option<Verdict> {
        match &self.body {
            Some(Body::Dns(dns)) if dns.is_denial() => dns.verdict.as_ref()?.known(),
            Some(Body::Request(request)) if request.is_denial() && request.caller.is_some() => {
                request.decision.verdict.known()
            }
            _ => None,
        }
    }

    /// Whether it is about a profile's own broker, or about a stranger's packet for one. No workload
    /// of the profile did either.
    pub fn is_about_a_broker(&self) -> bool {
        self.profile().ends_with("/broker")
            || self.connection().is_some_and(|(packet, _)| packet.reason == Reason::UNVOUCHED)
    }

    /// Whether it is a connection that the broker of a `run` made. In earlier releases, those had
    /// the profile `run`.
    pub fn has_broker_account(&self) -> bool {
        let uid = self.connection().and_then(|(connection, _)| connection.uid);
        uid == Some(RUN_BROKER_UID) && self.is_from_run()
    }

    pub fn is_loss(&self) -> bool {
        matches!(self.body, Some(Body::Lost(_)))
    }

    /// A connection's destination and protocol number, if a policy could name them.
    pub fn endpoint(&self) -> Option<(SocketAddr, u8)> {
        let (connection, _) = self.connection()?;
        let protocol = match connection.protocol.known()? {
            Protocol::Tcp => TCP,
            Protocol::Udp => UDP,
            _ => return None,
        };
        Some(((connection.address?.to_canonical(), connection.port?).into(), protocol))
    }

    /// Whether the workload is a command under `enforcer run`, whose cgroup is made for it.
    pub fn is_from_run(&self) -> bool {
        self.workload().rsplit('/').next().is_some_and(|last| last.starts_with("enforcer-run-"))
    }
}

/// What a request was for: its host, or else its tool or its route.
pub fn subject(request: &Decision) -> &str {
    let mut names = [&request.name, &request.tool].into_iter().flatten();
    names.find(|name| !name.is_empty()).map_or(request.via.as_str(), String::as_str)
}

/// Where an attempt was aimed.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Target {
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    protocol: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    name: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub class: Name,
    /// Whether the kernel sent the attempt to the profile's broker instead.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    redirected: bool,
}

impl Target {
    pub fn of(connection: &Connection) -> Self {
        Self {
            address: connection.address,
            // A reply goes to a port that the client picked at random, which is of no interest.
            port: connection.port.filter(|_| connection.reason != Reason::INBOUND),
            protocol: Name::new(&connection.protocol),
            name: Name::optional(&connection.name),
            class: Name::optional(&connection.class),
            redirected: connection.reason == Reason::REDIRECTED,
        }
    }

    pub fn of_request(request: &Decision) -> Self {
        let wire = sites::wire(request).map_or(Carried::Tcp, Carried::from);
        Self {
            port: request.port,
            class: Name::optional(&request.class),
            ..Self::named(wire.name(), subject(request))
        }
    }

    pub fn of_lookup(dns: &Dns) -> Self {
        Self::named("dns", &dns.name)
    }

    fn named(protocol: &str, name: &str) -> Self {
        let (protocol, name, class) = (Name::new(protocol), Name::new(name), Name::default());
        Self { address: None, port: None, protocol, name, class, redirected: false }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { protocol, name, .. } = self;
        match (self.address, self.port) {
            (Some(ip), Some(port)) => write!(f, "{protocol} {}", SocketAddr::new(ip, port))?,
            (Some(ip), None) => write!(f, "{protocol} from {ip}")?,
            (None, _) if name.is_empty() => write!(f, "{protocol} socket")?,
            (None, Some(port)) => return write!(f, "{protocol} {name}:{port}"),
            (None, None) => return write!(f, "{protocol} {name}"),
        }
        if !name.is_empty() {
            write!(f, " ({name})")?;
        }
        if self.redirected { f.write_str(" via the broker") } else { Ok(()) }
    }
}
