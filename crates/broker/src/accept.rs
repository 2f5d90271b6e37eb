//! Accepts connections, and gives each to what serves its kind: DNS, a redirect or the proxy.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use authority::Export;
use enforcer_common::broker::{Caller, DNS_PORT};
use enforcer_common::state::gate;
use enforcer_common::{Destination, TCP};
use policy::Wire;
use records::{Carried, Via};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpListener;
use tokio::time::timeout;
use url::Host;

use crate::client::Client;
use crate::conversation::{self, Conversation, Role};
use crate::identity::Identity;
use crate::message::REQUEST_TIMEOUT;
use crate::opening::FirstBytes;
use crate::profile::{Profile, dns};
use crate::questions;
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::server::{Callers, Server};
use crate::socket::{Reset, Socket};
use crate::tenant::ActiveTenant;
use crate::tunnel::Tunnel;

/// A client that has said nothing for this long is taken to wait for its server.
const SILENCE: Duration = Duration::from_millis(300);

impl Server {
    /// Returns at [`Self::stop_accepting`].
    pub async fn serve(self: &Arc<Self>, listener: Arc<TcpListener>) {
        self.follow_changes();
        let (mut draining, _may_accept_more) = (self.draining(), self.unread.subscribe());
        loop {
            let accepted = tokio::select! {
                biased;
                _ = draining.wait_for(|is_draining| *is_draining) => return,
                accepted = listener.accept() => accepted,
            };
            let Ok((stream, source)) = accepted else {
                // Out of descriptors, most likely, until a connection ends.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let caller = match &self.callers {
                Callers::ByToken(_) => Ok(None),
                Callers::ByKernel(profile) => {
                    profile.caller(&Destination::of(source, TCP)).map(Some)
                }
            };
            match caller {
                // After a reset, the source is free for another workload, and so may name that one.
                Ok(Some(_)) if stream.peer_addr().is_err() => {}
                Ok(caller) => {
                    let (connection, identity) =
                        (self.waiting.accept(), caller.map(Identity::Kernel));
                    let (closing, reset) = (self.closing(), Reset::default());
                    let stream = Socket::new(stream, &reset, Some(self.unread.subscribe()));
                    let client = Client { connection, closing, identity, reset };
                    tokio::spawn(Arc::clone(self).attend(stream, client, caller));
                }
                Err(refusal) => self.turn_away(&mut Entry::new(Via::Redirect, "CONNECT"), &refusal),
            }
            // The connection that made room for this one should close before the next is accepted.
            tokio::task::yield_now().await;
        }
    }

    async fn attend(self: Arc<Self>, stream: Socket, client: Client, caller: Option<Caller>) {
        let connection = Arc::clone(&client.connection);
        let work = pin!(async {
            match (&self.callers, caller.filter(|caller| !caller.has(Caller::DIRECT))) {
                (Callers::ByKernel(profile), Some(caller))
                    if caller.asked.address.same(&gate::ADDRESS) =>
                {
                    Box::pin(send_export(profile, stream, &caller)).await;
                }
                (Callers::ByKernel(profile), Some(caller)) if caller.asked.port == DNS_PORT => {
                    Box::pin(dns::serve_stream(profile, stream, &caller)).await;
                }
                (Callers::ByKernel(profile), Some(caller)) => {
                    self.redirected(profile, stream, client, &caller).await;
                }
                _ => {
                    let Ok(own) = stream.stream.local_addr() else { return };
                    let role = Role::Proxy { own_port: own.port() };
                    let conversation = Conversation::new(Arc::clone(&self), client, role);
                    conversation.hold(Vec::new(), Box::new(stream)).await;
                }
            }
        });
        // Dropping the work ends whatever was being done for the client.
        connection.unless_evicted(work).await;
    }

    async fn redirected(
        self: &Arc<Self>,
        profile: &Profile,
        stream: Socket,
        client: Client,
        caller: &Caller,
    ) {
        let (asked, mut entry) =
            (caller.asked.socket_address(), Box::new(Entry::new(Via::Redirect, "CONNECT")));
        let hosts = profile.grants.hosts(asked);
        entry.aim_at(&hosts[0], asked.port());
        // Its state is large, and an open tunnel needs none of it.
        let admit = Box::pin(async {
            let (tenant, place) = self.admit(&client, None, &mut entry).await?;
            let tenant = self.ask(tenant, &stream, (&hosts, asked.port()), &mut entry).await?;
            Ok((Tunnel::redirected(&tenant.dialer, hosts, asked).await, tenant, place))
        });
        let (tunnel, tenant, place) = match admit.await {
            Ok(admitted) => admitted,
            Err(refusal) => {
                client.reset.arm();
                return entry.refuse(&refusal);
            }
        };
        let Some(tunnel) = tunnel else { return };
        let tunnel = (tunnel, Box::new(stream) as _);
        conversation::carry(Arc::clone(self), client, tunnel, (tenant, place), entry).await;
    }

    /// Under `run --ask`, holds a redirected connection whose names are all new, while its client waits.
    async fn ask(
        &self,
        tenant: ActiveTenant,
        Socket { stream, .. }: &Socket,
        (hosts, port): (&[Host], u16),
        entry: &mut Entry,
    ) -> Result<ActiveTenant, Refusal> {
        let is_new = |host| questions::needs_an_answer(&tenant, (host, port), None).is_some();
        let is_name = |host: &Host| matches!(host, Host::Domain(_));
        if !hosts.iter().any(is_name) || hosts.iter().any(|host| is_name(host) && !is_new(host)) {
            return Ok(tenant);
        }
        let mut first = FirstBytes::default();
        first.bytes.resize(4096, 0);
        let length = timeout(SILENCE, stream.peek(&mut first.bytes))
            .await
            .map_or(0, |read| read.unwrap_or(0));
        first.bytes.truncate(length);
        let wire = match length {
            0 => Wire::Tcp,
            _ if first.bytes[0] == 22 => Wire::Tls,
            _ => first.opening(true)?.map_or(Wire::Http, |opening| opening.wire()),
        };
        let has_left = async {
            while stream.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed())
            {
                tokio::time::sleep(SILENCE).await;
            }
        };
        entry.decision.carries = Some(Carried::from(wire).into());
        tokio::select! {
            answered = questions::await_answer(self, tenant, (&hosts[0], port), Some(wire)) => answered,
            () = has_left => Err(Reason::HostNotAllowed.because(format!("no rule allows {}, and the client left before anyone answered", hosts[0]))),
        }
    }
}

/// Answers `enforcer wait --export`. It reads nothing from the caller.
async fn send_export(profile: &Profile, mut stream: Socket, caller: &Caller) {
    let Ok(tenant) = profile.tenant(caller).await else { return };
    let (none, inspector) = (Export::default(), tenant.dialer.rules.inspector.as_ref());
    let json = serde_json::to_vec(inspector.map_or(&none, |inspector| &inspector.export));
    let _ = timeout(REQUEST_TIMEOUT, stream.write_all(&json.unwrap_or_default())).await;
}
