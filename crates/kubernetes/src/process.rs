//! The client's process. It is sent the node's name, answers whether it has found credentials, and
//! from then on sends an update after each change, and a heartbeat.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use kube::{Client, Config};
use linux::worker::{self, Access, Channel, STALL_TIMEOUT};
use tokio::runtime::Runtime;

use crate::follow::{Follower, Timeouts};
use crate::state::Shared;

/// The whole life of `enforcer worker kubernetes`.
pub fn serve(channel: &Channel) -> Result<()> {
    let (node, _) = channel.receive_trusted()?;
    let started = confined_client()
        .and_then(|(runtime, client)| follow(runtime, client, node, Timeouts::USUAL));
    channel.send(&started.as_ref().map(drop).map_err(|error| format!("{error:#}")))?;
    // If it has failed, the controller says why.
    let Ok(shared) = started else { return Ok(()) };
    loop {
        channel.send(&shared.next_update())?;
    }
}

fn confined_client() -> Result<(Runtime, Client)> {
    let cannot = "cannot find the Kubernetes API (it takes a pod's service account, or KUBECONFIG)";
    let runtime = runtime()?;
    let config = runtime.block_on(Config::infer()).context(cannot)?;
    // A token is read again as it rotates, and a kubeconfig may name a program that prints one.
    let execute = config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some();
    worker::confine(Access { network: true, read_files: true, execute, ..Access::default() })?;
    let client = runtime.block_on(async { Client::try_from(config) }).context(cannot)?;
    Ok((runtime, client))
}

pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// Starts the thread that keeps the returned state in step with the API server.
pub fn follow(
    runtime: Runtime,
    client: Client,
    node: String,
    timeouts: Timeouts,
) -> Result<Arc<Shared>> {
    let shared = Arc::new(Shared::default());
    let (state, heart) = (Arc::clone(&shared), Arc::clone(&shared));
    // On the follower's own thread, so it stops with that, as under a credential plugin that hangs.
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(STALL_TIMEOUT / 3).await;
            heart.beat();
        }
    });
    thread::Builder::new().name("cluster".into()).spawn(move || {
        runtime.block_on(Follower { shared: &state, client, node: &node, timeouts }.run());
    })?;
    Ok(shared)
}
