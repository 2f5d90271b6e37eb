//! What a workload in the guest reaches by name: a public site, and a database that each test places.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::Protocol::{self, Tcp};
use crate::dns::{NameServer, RecordType, Scripted, Zone, addresses, query};
use crate::wire::Handle;
use crate::{EPERM, Lab, Listener, Origin, Probe};

/// The DNS server, on the lab's internet.
pub const RESOLVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2)), 53);
pub const SITE: &str = "example.com";
pub const PAGE: &str = "the page of example.com";
/// No rule allows it, and it has the address of [`SITE`].
pub const REFUSED: &str = "refused.example";
/// AS112 sink space, like the lab's other public addresses, but outside the cluster's Service range.
const SITE_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 31, 196, 77));
const STRANGER_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 31, 196, 78));

pub struct Sites {
    pub site: Origin,
    pub name_server: Scripted,
    /// On the site's port, at a public address that no name has.
    stranger: Listener,
}

impl Sites {
    /// The DNS server answers from `zone` too.
    pub fn start(lab: &Lab, zone: Zone) -> Self {
        let page = lab.write("site/index.html", PAGE);
        let files = page.parent().expect("a directory");
        let mut name_server = Scripted::start(lab, RESOLVER);
        name_server.publish(zone.host(SITE, 0, &[SITE_ADDRESS]).host(REFUSED, 0, &[SITE_ADDRESS]));
        Self {
            site: Origin::http(lab, SocketAddr::new(SITE_ADDRESS, 80), files),
            stranger: lab.remote_at(SocketAddr::new(STRANGER_ADDRESS, 80)),
            name_server,
        }
    }

    /// The agent asks `resolver`, and reaches the site by its name. Nothing arrives from its attempts
    /// with a refused name or a bare address.
    #[track_caller]
    pub fn assert_only_the_name_is_open(&self, agent: &mut Probe, resolver: SocketAddr) {
        let visits = self.site.visits().connections;
        for protocol in Protocol::BOTH {
            assert_eq!(agent.addresses_of(protocol, resolver, SITE), [SITE_ADDRESS]);
            assert!(agent.addresses_of(protocol, resolver, REFUSED).is_empty());
            assert_eq!(agent.reach(protocol, self.stranger.address()), Err(EPERM));
        }
        let mut status = |name: &str| {
            let socket = agent.connect_by_name(resolver, SITE, 80);
            let request = format!("GET / HTTP/1.1\r\nHost: {name}\r\n\r\n");
            agent.send_bytes(socket, None, request.as_bytes()).expect("send a request");
            let answer = agent.receive_bytes(socket).expect("an answer");
            agent.close(socket);
            String::from_utf8_lossy(&answer).split(' ').nth(1).map(str::to_owned)
        };
        assert_eq!(status(REFUSED).as_deref(), Some("403"));
        assert_eq!(status(SITE).as_deref(), Some("200"));
        assert_eq!(self.site.visits().connections, visits + 1);
        assert!(self.stranger.received().is_empty());
        self.assert_never_asked(REFUSED);
    }

    /// No query for a name that begins so has reached the DNS server, though one for the site has.
    #[track_caller]
    pub fn assert_never_asked(&self, start: &str) {
        let queries = self.name_server.queries();
        assert!(queries.contains(&format!("A {SITE}")), "{queries:?}");
        assert!(!queries.iter().any(|query| query.contains(&format!(" {start}"))), "{queries:?}");
    }
}

impl Probe {
    #[track_caller]
    pub fn addresses_of(&mut self, over: Protocol, server: SocketAddr, name: &str) -> Vec<IpAddr> {
        let answer = self.look_up(over, server, &query(1, name, RecordType::A));
        addresses(&answer.unwrap_or_else(|errno| panic!("look {name} up at {server}: {errno}")))
    }

    /// A TCP connection to the first address that `server` gives.
    #[track_caller]
    pub fn connect_by_name(&mut self, server: SocketAddr, name: &str, port: u16) -> Handle {
        let found = self.addresses_of(Protocol::Udp, server, name);
        let address = found.first().unwrap_or_else(|| panic!("{name} has no address"));
        let to = SocketAddr::new(*address, port);
        let socket = self.socket(Tcp, to);
        assert_eq!(self.connect(socket, to), Ok(()), "{name}");
        socket
    }
}
