//! HTTPS by CONNECT. Nothing is decrypted, and no byte passes until the TLS server name is checked.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::Request;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;
use url::Host;

use crate::decide::{self, Target};
use crate::dial::Stream;
use crate::half_closed::HalfClosedTimeout;
use crate::quota::Place;
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::tenants::ActiveTenant;

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HELLO_BYTES: usize = 64 << 10;
/// Most bytes come down.
const BUFFERS: (usize, usize) = (16 << 10, 64 << 10);
/// A fatal `access_denied`, which a TLS client shows to its user.
const ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// A site that is connected, and waits for its client.
pub struct Tunnel {
    target: Target,
    site: Box<dyn Stream>,
    client: OnUpgrade,
}

pub async fn open(
    tenant: &ActiveTenant,
    request: Request<Incoming>,
    entry: &mut Entry,
) -> Result<Tunnel, Refusal> {
    let url = decide::parse(&format!("https://{}", request.uri()), None)?;
    entry.aim(&url);
    let target = decide::decide(&tenant.settings.rules, None, &url)?;
    let site = tenant.dialer.open(&target, entry).await?;
    Ok(Tunnel { target, site, client: hyper::upgrade::on(request) })
}

impl Tunnel {
    pub async fn run(self, mut entry: Entry, _place: Place, half_closed: Duration) {
        let Ok(client) = self.client.await else { return };
        let mut client = HalfClosedTimeout::new(TokioIo::new(client), half_closed);
        let hello = timeout(HELLO_TIMEOUT, read_hello(&mut client, &self.target.host)).await;
        match hello
            .unwrap_or_else(|_| Err(Reason::Timeout.because("the client began no TLS handshake")))
        {
            Ok(hello) => {
                entry.answered(200);
                let site = Counted(self.site, &mut entry.decision.bytes);
                let mut site = HalfClosedTimeout::new(site, half_closed);
                // Either side may end it with a reset, which is no news.
                if site.write_all(&hello).await.is_ok() {
                    let (up, down) = BUFFERS;
                    let _ =
                        tokio::io::copy_bidirectional_with_sizes(&mut client, &mut site, up, down)
                            .await;
                }
            }
            Err(refusal) => {
                entry.refuse(&refusal);
                let _ = client.write_all(&ALERT).await;
            }
        }
    }
}

/// All that the client has sent, once that holds a ClientHello for `host`.
async fn read_hello(client: &mut impl Stream, host: &Host) -> Result<Vec<u8>, Refusal> {
    let not_tls = || Reason::ServerName.because("a tunnel must begin with a TLS handshake");
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::with_capacity(2048));
    while bytes.len() < MAX_HELLO_BYTES {
        let seen = bytes.len();
        if !matches!(client.read_buf(&mut bytes).await, Ok(1..)) {
            return Err(Reason::Cancelled.because("the client left before its TLS handshake"));
        }
        let mut new = &bytes[seen..];
        while !new.is_empty() {
            acceptor.read_tls(&mut new).map_err(|_| not_tls())?;
            let Some(accepted) = acceptor.accept().map_err(|_| not_tls())? else {
                continue;
            };
            let named = accepted.client_hello().server_name().map(policy::host_name);
            return match (host, named) {
                (Host::Domain(name), Some(Some(named))) if *name == named => Ok(bytes),
                (Host::Ipv4(_) | Host::Ipv6(_), None) => Ok(bytes),
                (_, named) => {
                    let named = named.flatten().unwrap_or_else(|| "no server".into());
                    Err(Reason::ServerName
                        .because(format!("the TLS handshake names {named}, not {host}")))
                }
            };
        }
    }
    Err(not_tls())
}

/// Counts what is read, so that the record has it however the tunnel ends.
struct Counted<'a>(Box<dyn Stream>, &'a mut u64);

impl AsyncRead for Counted<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let outcome = Pin::new(&mut self.0).poll_read(cx, buffer);
        *self.1 += (buffer.filled().len() - before) as u64;
        outcome
    }
}

impl AsyncWrite for Counted<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
