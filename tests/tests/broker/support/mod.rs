//! A lab with DNS, two public sites and a private one.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};

use enforcer_tests::address::{OTHER_PUBLIC_V4, PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::broker::Broker;
use enforcer_tests::dns::{NameServer, Scripted, Zone};
use enforcer_tests::site::{Site, respond};
use enforcer_tests::{Lab, Records};
use serde_json::{Value, json};

pub const RESOLVER: &str = "10.0.0.2:53";
pub const TEXT: &str = "200 OK\nContent-Type: text/plain";
/// A tenant that may visit any name, over plain HTTP too.
pub const OPEN: &str = "[tenants.all]\nallow_hosts = ['public', 'http://public']\n";

/// The header of the tenant that [`neighbour`] adds.
pub const NEIGHBOUR: &str = "Proxy-Authorization: Bearer nnnnnnnnnnnnnnnn";

pub struct Web {
    /// `site.test`, `other.test` and `private.test`, on port 80.
    pub site: Site,
    pub other: Site,
    pub private: Site,
    pub dns: Scripted,
    pub lab: Lab,
}

pub fn zone() -> Zone {
    Zone::of("site.test", &[PUBLIC_V4])
        .host("xn--bcher-kva.test", 0, &[PUBLIC_V4])
        .host("other.test", 0, &[OTHER_PUBLIC_V4])
        .host("private.test", 0, &[PRIVATE_V4])
}

impl Web {
    pub fn new() -> Self {
        Self::answering(usual)
    }

    /// With another behaviour for `site.test`.
    pub fn answering(
        answer: impl Fn(&str, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let lab = Lab::new();
        let mut dns = Scripted::start(&lab, RESOLVER.parse().unwrap());
        dns.publish(zone());
        lab.use_resolver(dns.address().ip(), "");
        let web = |address: IpAddr| SocketAddr::new(address, 80);
        let [other, private] =
            [OTHER_PUBLIC_V4, PRIVATE_V4].map(|it| Site::start(&lab, web(it), usual));
        Self { site: Site::start(&lab, web(PUBLIC_V4), answer), other, private, dns, lab }
    }

    pub fn broker(&self, config: &str) -> Broker {
        Broker::start(&self.lab, config)
    }
}

/// The configuration of a second tenant, which may visit the public sites.
pub fn neighbour(web: &Web) -> String {
    web.lab.write("neighbour.token", "nnnnnnnnnnnnnnnn");
    let sites = format!("['http://public', 'http://{PUBLIC_V4}']");
    format!("[tenants.neighbour]\ntoken_file = 'neighbour.token'\nallow_hosts = {sites}\n")
}

/// `/STATUS/URL` redirects, and any other path is a page.
fn usual(target: &str, stream: &mut TcpStream) -> io::Result<()> {
    match target[1..].split_once('/') {
        Some((status, to)) if status.starts_with('3') => {
            respond(stream, &format!("{status} Go\nLocation: {to}"), "")
        }
        _ if target == "/loop" => respond(stream, "302 Go\nLocation: /302//loop", ""),
        _ => respond(stream, TEXT, "a page").and_then(|()| stream.flush()),
    }
}

/// The body of an answer, or the reason of a refusal.
pub fn gist(answer: &Value) -> &str {
    answer.get("error").or(answer.get("body")).and_then(Value::as_str).expect("an answer")
}

pub fn fetch(broker: &Broker, url: &str) -> String {
    gist(&broker.call("/fetch", json!({ "url": url }))).to_owned()
}

/// Each `request` record, as `VERDICT REASON NAME`.
pub fn requests(records: &Records) -> Vec<String> {
    let words = |it: &enforcer_tests::Record| {
        ["verdict", "reason", "name"].map(|key| it.text(key).unwrap_or("-")).join(" ")
    };
    records.of_type("request").map(words).collect()
}
