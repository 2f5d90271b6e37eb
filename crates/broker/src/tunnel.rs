//! Carries one connection to a site, for `CONNECT` and for what the kernel has redirected.
//!
//! Nothing is decrypted here. No byte of the client's reaches the site until its opening has been checked.

use std::net::IpAddr;
use std::time::Duration;

use hyper::Request;
use policy::broker::seconds;
use policy::{HostVerdict, Wire};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use url::Host;

use crate::decide::{self, Ask, Target};
use crate::dial::{Dialer, Stream};
use crate::message::Body;
use crate::opening::{FirstBytes, Opening};
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::splice::splice;

const OPENING_TIMEOUT: Duration = Duration::from_secs(30);
/// In learn mode, a client that has been silent this long is taken to wait for its server.
const LEARNING_TIMEOUT: Duration = Duration::from_millis(300);
/// How many of the names that share an address are looked up again, to choose between them.
const MAX_CANDIDATES: usize = 8;
/// The alerts that a TLS client shows to its user.
const ACCESS_DENIED: u8 = 49;
const INTERNAL_ERROR: u8 = 80;

pub struct Tunnel {
    /// What `CONNECT` asked for, or what the address was granted for.
    pub host: Host,
    pub port: u16,
    /// The address that a redirected client asked for. Other names may share it, so such a client's
    /// opening says which one it means.
    pub asked: Option<IpAddr>,
    site: Option<Box<dyn Stream>>,
}

/// How a tunnel ended.
pub enum Ending {
    Closed,
    /// The client opened with these bytes of plain HTTP, which is judged a request at a time.
    Http(Vec<u8>),
    /// The same for a TLS hello, at a host whose requests the broker must read.
    Inspect(Vec<u8>),
}

/// What a client's opening was allowed.
enum Admitted {
    Site(Box<dyn Stream>),
    Http,
    Inspect,
}

impl Tunnel {
    /// Connects to the site first, so that the answer to `CONNECT` can say why that failed.
    pub async fn open(
        dialer: &Dialer,
        request: &Request<Body>,
        entry: &mut Entry,
    ) -> Result<Self, Refusal> {
        let url = decide::parse(&format!("https://{}", request.uri()), None)?;
        entry.aim(&url);
        let Ask { host, port, .. } = Ask::of(&url, None)?;
        let mut tunnel = Self { host, port, asked: None, site: None };
        let usual = Wire::usual_on(port);
        entry.decision.carries = Some(records::Carried::from(usual).into());
        let target = match tunnel.allowed_wire(dialer) {
            Some(target) => target,
            None => tunnel.decide(dialer, usual)?,
        };
        if target.wire == Wire::Http {
            entry.permit(&target);
        } else if target.is_inspected {
            entry.allow();
        } else {
            tunnel.site = Some(dialer.open(&target, None, entry).await?);
        }
        Ok(tunnel)
    }

    /// `hosts` are those that the address was granted for, and there is at least one.
    pub async fn redirected(
        dialer: &Dialer,
        hosts: Vec<Host>,
        asked: std::net::SocketAddr,
    ) -> Option<Self> {
        let tunnel = |host| Self { host, port: asked.port(), asked: Some(asked.ip()), site: None };
        let judged = |tunnel: Self| (tunnel.allowed_wire(dialer), tunnel);
        let mut all: Vec<_> = hosts.into_iter().map(tunnel).map(judged).collect();
        all.sort_by_key(|(target, _)| {
            target.as_ref().map_or(2, |it| u8::from(it.wire != Wire::Tcp))
        });
        // Under `tcp://`, the client does not say which name it means, and one may have moved away.
        let targets = all.iter().map_while(|(target, _)| target.as_ref());
        let unnamed: Vec<_> =
            targets.take_while(|it| it.wire == Wire::Tcp).take(MAX_CANDIDATES).collect();
        let mut chosen = 0;
        for (place, target) in unnamed.iter().enumerate().filter(|_| unnamed.len() > 1) {
            if dialer.leads_to(target, asked.ip()).await {
                chosen = place;
                break;
            }
        }
        all.into_iter().nth(chosen).map(|(_, tunnel)| tunnel)
    }

    fn decide(&self, dialer: &Dialer, wire: Wire) -> Result<Target, Refusal> {
        dialer.decide(Ask::tunnel(self.host.clone(), self.port, wire))
    }

    /// The widest protocol that a rule allows here.
    fn allowed_wire(&self, dialer: &Dialer) -> Option<Target> {
        let (to, own) = ((&self.host, self.port), dialer.machine.own_addresses());
        let verdict = dialer.rules.hosts.connection(to, None, &own);
        // This only saves wording the refusals of the other protocols.
        let may_pass = |wire: &Wire| match &verdict {
            HostVerdict::Allowed(rules) => rules.iter().any(|rule| rule.host.takes(*wire)),
            HostVerdict::AddressRule(_) => true,
            HostVerdict::WouldDeny(_) | HostVerdict::Denied(_) => false,
        };
        let wires = [Wire::Tcp, Wire::Tls, Wire::Http].into_iter().filter(may_pass);
        wires.flat_map(|wire| self.decide(dialer, wire)).find(|target| target.would_deny.is_none())
    }

    pub async fn run(
        &mut self,
        dialer: &Dialer,
        client: &mut dyn Stream,
        entry: &mut Entry,
    ) -> Ending {
        // Its state is large, and an open tunnel needs none of it.
        let admit = Box::pin(async {
            let mut first = FirstBytes::default();
            (self.admit(dialer, client, &mut first, entry).await, first.bytes)
        });
        let (admitted, first) = admit.await;
        if !matches!(admitted, Ok(Admitted::Http | Admitted::Inspect)) {
            entry.reset.arm();
        }
        match admitted {
            Ok(Admitted::Site(site)) => {
                entry.answered(200);
                let half_closed = seconds(dialer.rules.limits.half_closed_seconds);
                if let Err(error) = splice(client, site, first, half_closed, entry).await {
                    entry.decision.message.get_or_insert(format!("it was cut: {error}"));
                }
            }
            Ok(Admitted::Http) => return Ending::Http(first),
            Ok(Admitted::Inspect) => return Ending::Inspect(first),
            Err(refusal) => {
                entry.refuse(&refusal);
                if first.first() == Some(&22) {
                    let alert =
                        if refusal.reason.is_denial() { ACCESS_DENIED } else { INTERNAL_ERROR };
                    let _ = client.write_all(&[21, 3, 3, 0, 2, 2, alert]).await;
                    let _ = client.shutdown().await;
                }
            }
        }
        Ending::Closed
    }

    async fn admit(
        &mut self,
        dialer: &Dialer,
        client: &mut dyn Stream,
        first: &mut FirstBytes,
        entry: &mut Entry,
    ) -> Result<Admitted, Refusal> {
        entry.aim_at(&self.host, self.port);
        let allowed = self.allowed_wire(dialer);
        if allowed.is_some() {
            entry.allow();
        }
        let any_protocol = match allowed {
            Some(target) if target.wire == Wire::Tcp => target,
            _ => {
                let may_wait_for_server =
                    allowed.is_none() && dialer.rules.hosts.policy.is_learning();
                let limit = if may_wait_for_server { LEARNING_TIMEOUT } else { OPENING_TIMEOUT };
                match timeout(limit, read_opening(client, first)).await {
                    Ok(opening) => return self.by_opening(dialer, opening?, entry).await,
                    Err(_) if may_wait_for_server => self.decide(dialer, Wire::Tcp)?,
                    Err(_) => {
                        let silence = "the client began no TLS handshake, and no request";
                        return Err(Reason::Timeout.because(silence));
                    }
                }
            }
        };
        let mut site = self.site(dialer, &any_protocol, entry).await?;
        entry.answered(200);
        entry.reset.arm();
        let opening = relay_until_opening(client, &mut site, first, entry);
        if let Opening::Tls(Some(name)) = opening.await?
            && !any_protocol.is_open_anyway
        {
            let other =
                Ask { host: Host::Domain(name.clone()), wire: Wire::Tls, ..any_protocol.ask };
            entry.decision.carries = Some(records::Carried::Tls.into());
            let other = dialer.decide(other).map_err(|_| self.wrong_name(&name))?;
            if other.is_inspected {
                if self.asked.is_none() || entry.decision.bytes > 0 {
                    return Err(self.wrong_name(&name));
                }
                self.host = other.ask.host;
                return Ok(Admitted::Inspect);
            }
            // It is the name that a redirected client means, if the site is the one that it asked for.
            if self.asked.is_some() && other.would_deny.is_none() && other.host != self.host {
                entry.aim_at(&other.host, self.port);
                entry.permit(&other);
                if entry.decision.address != self.asked && entry.decision.bytes == 0 {
                    site = dialer.open(&other, self.asked, entry).await?;
                }
            } else {
                entry.decision.carries = Some(records::Carried::Tcp.into());
            }
        }
        Ok(Admitted::Site(site))
    }

    async fn by_opening(
        &mut self,
        dialer: &Dialer,
        opening: Opening,
        entry: &mut Entry,
    ) -> Result<Admitted, Refusal> {
        let wire = opening.wire();
        entry.decision.carries = Some(records::Carried::from(wire).into());
        match (opening, &self.host) {
            (Opening::Http, _) if self.asked.is_some() || self.decide(dialer, wire).is_ok() => {
                return Ok(Admitted::Http);
            }
            (Opening::Tls(Some(name)), _) if self.asked.is_some() => {
                self.host = Host::Domain(name);
                entry.aim_at(&self.host, self.port);
            }
            (Opening::Tls(Some(name)), host) if *host != Host::Domain(&*name) => {
                return Err(self.wrong_name(&name));
            }
            // With no name, the site would serve whichever it has by default.
            (Opening::Tls(None), Host::Domain(_)) => {
                entry.decision.carries = Some(records::Carried::Tcp.into());
                let target =
                    self.decide(dialer, Wire::Tcp).map_err(|_| self.wrong_name("no server"))?;
                return self.site(dialer, &target, entry).await.map(Admitted::Site);
            }
            _ => {}
        }
        let target = self.decide(dialer, wire).map_err(|refusal| match wire {
            Wire::Tls => refusal,
            _ if self.decide(dialer, Wire::Tls).is_ok() => {
                Reason::ServerName.because("a tunnel must begin with a TLS handshake")
            }
            _ => refusal,
        })?;
        if target.is_inspected {
            return Ok(Admitted::Inspect);
        }
        self.site(dialer, &target, entry).await.map(Admitted::Site)
    }

    async fn site(
        &mut self,
        dialer: &Dialer,
        target: &Target,
        entry: &mut Entry,
    ) -> Result<Box<dyn Stream>, Refusal> {
        let Some(site) = self.site.take() else {
            return dialer.open(target, self.asked, entry).await;
        };
        entry.permit(target);
        Ok(site)
    }

    fn wrong_name(&self, named: &str) -> Refusal {
        Reason::ServerName.because(format!("the TLS handshake names {named}, not {}", self.host))
    }
}

async fn read_opening(client: &mut dyn Stream, first: &mut FirstBytes) -> Result<Opening, Refusal> {
    first.bytes.reserve(2048);
    loop {
        if !matches!(client.read_buf(&mut first.bytes).await, Ok(1..)) {
            return Err(Reason::Cancelled.because("the client left before it asked for anything"));
        }
        if let Some(opening) = first.opening(true)? {
            return Ok(opening);
        }
    }
}

/// Passes on what the site says, as an SSH or mail server speaks first, until the client has opened
/// or either side has closed.
async fn relay_until_opening(
    client: &mut dyn Stream,
    site: &mut impl Stream,
    first: &mut FirstBytes,
    entry: &mut Entry,
) -> Result<Opening, Refusal> {
    let mut greeting = vec![0; 4096];
    first.bytes.reserve(2048);
    loop {
        // The rule allows any bytes, so a handshake that cannot be read passes too.
        if let Some(opening) = first.opening(false).unwrap_or(Some(Opening::Other)) {
            return Ok(opening);
        }
        let cut = |error| Reason::Cancelled.because(format!("it was cut: {error}"));
        tokio::select! {
            read = client.read_buf(&mut first.bytes) => if read.map_err(cut)? == 0 {
                // No more will follow, so what is here cannot become a whole hello.
                return Ok(Opening::Other);
            },
            read = site.read(&mut greeting) => match read.inspect(|length| entry.traffic.note_received(*length)).map_err(cut)? {
                // The client may still send, and that must be checked too.
                0 => {
                    let _ = client.shutdown().await;
                    return match timeout(OPENING_TIMEOUT, read_opening(client, first)).await {
                        Ok(Err(Refusal { reason: Reason::Cancelled, .. })) | Err(_) => {
                            Err(Reason::Cancelled.because("the site closed first"))
                        }
                        Ok(opening) => opening,
                    };
                }
                length => {
                    client.write_all(&greeting[..length]).await.map_err(cut)?;
                    entry.decision.bytes += length as u64;
                    entry.announce();
                }
            },
        }
    }
}
