//! DNS in the lab: a [`Zone`], two servers that answer from one, and the clients that ask them.
//!
//! No server forwards a query, and the machine's own resolver cannot be reached from a lab.

mod client;
mod dnsmasq;
mod scripted;
mod zone;

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

pub use hickory_proto::rr::RecordType;

pub use self::client::{addresses, framed, query};
pub use self::dnsmasq::Dnsmasq;
pub use self::scripted::Scripted;
pub use self::zone::{Tampering, Zone, spelling};
use crate::address::wildcard;
use crate::eventually;

const CONTROL: &str = "control.lab";

/// A DNS server on the lab's internet, on UDP and TCP. It stops on drop.
pub trait NameServer {
    fn address(&self) -> SocketAddr;

    /// Answers from this zone from now on.
    fn publish(&mut self, zone: Zone);

    /// Each query so far, such as `A site.test`. It panics unless a control is answered.
    fn queries(&self) -> Vec<String>;
}

/// Returns once the server has answered a query, and so has read those that were sent before.
fn control(server: SocketAddr) {
    eventually("the DNS server to answer the control", || {
        let socket = UdpSocket::bind((wildcard(server.ip()), 0)).ok()?;
        socket.set_read_timeout(Some(Duration::from_millis(250))).ok()?;
        socket.connect(server).ok()?;
        socket.send(&query(0, CONTROL, RecordType::A)).ok()?;
        socket.recv(&mut [0; 512]).ok()
    });
}
