//! Reads a destination as a URL parser reads it, since that is what an agent's HTTP client would do.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, anyhow, bail};
use policy::Wire;
use url::{Host, Url};

const FORMS: &str =
    "help: write NAME, NAME:PORT, ADDR:PORT or a URL, with IPv6 in brackets, as in [fd00::5]:443";

#[derive(Clone)]
pub struct Asked {
    pub text: String,
    pub host: Host,
    pub port: u16,
    /// The protocol, if the scheme tells it.
    pub wire: Option<Wire>,
    pub path: String,
}

impl Asked {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::read(text).map_err(|error| format!("{error:#}"))
    }

    fn read(whole: &str) -> Result<Self> {
        let text = whole.trim();
        if text.parse::<IpAddr>().is_ok() {
            bail!("it has no port\n{FORMS}");
        }
        let parse = |url: &str| Url::parse(url).map_err(|error| anyhow!("{error}\n{FORMS}"));
        let has_scheme = text.contains("://");
        let (url, port, wire) = if has_scheme {
            let url = parse(text)?;
            let (wire, usual_port) = match url.scheme() {
                "https" | "wss" => (Some(Wire::Tls), None),
                "http" | "ws" => (Some(Wire::Http), None),
                "ssh" => (Some(Wire::Tcp), Some(22)),
                "tcp" => (Some(Wire::Tcp), None),
                _ => (None, None),
            };
            let port = url.port_or_known_default().or(usual_port);
            (url, port, wire)
        } else {
            // A URL forgets a port that is its scheme's default, so one of two schemes must keep it.
            let url = parse(&format!("http://{text}"))?;
            let port = url.port().or(parse(&format!("https://{text}"))?.port());
            (url, port, None)
        };
        // A scheme that the URL standard does not know, such as `redis`, leaves its host unread.
        let host = Host::parse(url.host_str().unwrap_or_default())?;
        let (host, port) = match policy::host_address(&host) {
            Some(address) => (policy::address_host(address), port),
            None => {
                let name = policy::host_name(&host.to_string()).context(
                    "it is not a valid name\nhelp: write one host, such as www.example.org, and no pattern",
                )?;
                // As in a rule, a name alone means port 443.
                (Host::Domain(name), port.or((!has_scheme).then_some(443)))
            }
        };
        let port = port.with_context(|| format!("it has no port\n{FORMS}"))?;
        Ok(Self { text: whole.to_owned(), host, port, wire, path: url.path().to_owned() })
    }

    /// `None` for a name.
    pub fn target(&self) -> Option<SocketAddr> {
        policy::host_address(&self.host).map(|address| (address, self.port).into())
    }
}
