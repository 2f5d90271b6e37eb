//! Accepts connections, and gives each to what serves its kind: DNS, a redirect or the proxy.

use std::sync::Arc;
use std::time::Duration;

use enforcer_common::broker::{Caller, DNS_PORT};
use enforcer_common::{Destination, TCP};
use records::Via;
use tokio::net::TcpListener;

use crate::client::Client;
use crate::conversation::{Conversation, Role};
use crate::identity::Identity;
use crate::profile::{Profile, dns};
use crate::record::Entry;
use crate::server::{Callers, Server};
use crate::socket::{Reset, Socket};
use crate::tunnel::{Ending, Tunnel};

impl Server {
    /// Returns at [`Self::drain`].
    pub async fn serve(self: &Arc<Self>, listener: TcpListener) {
        let mut draining = self.draining();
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
                    let (draining, reset) = (draining.clone(), Reset::default());
                    let stream = Socket::new(stream, &reset, Some(self.unread.subscribe()));
                    let client = Client { connection, draining, identity, reset };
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
        let work = async {
            match (&self.callers, caller.filter(|caller| !caller.has(Caller::DIRECT))) {
                (Callers::ByKernel(profile), Some(caller)) if caller.asked.port == DNS_PORT => {
                    dns::serve_stream(profile, stream, &caller).await;
                }
                (Callers::ByKernel(profile), Some(caller)) => {
                    self.redirected(profile, stream, client, &caller).await;
                }
                _ => {
                    let Ok(own) = stream.stream.local_addr() else { return };
                    let role = Role::Proxy { own_port: own.port() };
                    let conversation = Conversation { server: Arc::clone(&self), client, role };
                    conversation.hold(Vec::new(), Box::new(stream)).await;
                }
            }
        };
        // Dropping the work ends whatever was being done for the client.
        connection.unless_evicted(work).await;
    }

    async fn redirected(
        self: &Arc<Self>,
        profile: &Profile,
        mut stream: Socket,
        client: Client,
        caller: &Caller,
    ) {
        let (asked, mut entry) =
            (caller.asked.socket_address(), Entry::new(Via::Redirect, "CONNECT"));
        let hosts = profile.grants.hosts(asked);
        entry.aim_at(&hosts[0], asked.port());
        let (tenant, place) = match self.admit(&client, None, &mut entry).await {
            Ok(admitted) => admitted,
            Err(refusal) => {
                client.reset.arm();
                return entry.refuse(&refusal);
            }
        };
        let Some(tunnel) = Tunnel::redirected(&tenant.dialer, hosts, asked).await else { return };
        let role = Role::inside(&tunnel);
        match tunnel.run(&tenant.dialer, &mut stream, &mut entry).await {
            Ending::Http(first) => {
                // Each request gets a record and a place of its own.
                entry.discard();
                drop(place);
                let conversation = Conversation { server: Arc::clone(self), client, role };
                conversation.hold(first, Box::new(stream)).await;
            }
            Ending::Closed => {}
        }
    }
}
