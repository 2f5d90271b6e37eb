//! The broker's process. It is sent a [`Setup`], answers with its address, and from then on sends
//! a message for each record. It is sent the [`Networks`] again at each reload. It ends when
//! the channel does, however that happens.

use std::ffi::OsString;
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::Result;
use audit::RequestLog;
use broker::Config;
use linux::cgroup::Cgroup;
use linux::host;
use linux::worker::Channel;
use nix::sys::signal::{SigSet, Signal, kill};
use policy::Classifier;
use records::Request;
use sandbox::Account;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::rules::{Networks, Rules};

/// Debian and systemd both give this id to nobody, not even to `nobody`.
const ACCOUNT: &str = "65533:65533";

#[derive(Deserialize, Serialize)]
pub struct Setup {
    pub rules: Rules,
    pub token: String,
    /// The id and the path of the cgroup to join.
    pub cgroup: (u64, OsString),
}

/// The whole life of `enforcer worker broker`.
pub fn serve(channel: Channel) -> Result<()> {
    let (Setup { rules, token, cgroup: (id, path) }, _) = channel.receive_trusted()?;
    let cgroup = Cgroup { id, name: (&path).into(), path: path.into() };
    sandbox::confine_self(&cgroup, &Account::choose(Some(ACCOUNT))?)?;
    linux::worker::die_with_controller()?;
    // The caller of `run` may have blocked the signal that ends the broker.
    SigSet::empty().thread_set_mask()?;

    let mut config = Config::of_sites(rules.sites, &token);
    (config.internal_networks, config.nat64_prefixes) =
        (rules.networks.closed, rules.networks.nat64_prefixes);
    let records = Mutex::new(channel.try_clone()?);
    let (log, writer) = RequestLog::through(move |decision| {
        let request = Request { decision, ..Request::default() };
        // The first byte lets the controller count denials without parsing the rest.
        let mut message = vec![u8::from(request.is_denial())];
        message.extend(serde_json::json!(request.decision).to_string().into_bytes());
        // If `run` has gone, this process is about to as well.
        let _ = records.lock().unwrap_or_else(PoisonError::into_inner).send_bytes(&message, &[]);
    });
    broker::run(config, host::addresses()?, log, |address, broker| {
        broker.warnings().iter().for_each(|warning| warn!("{warning}"));
        channel.send(&address)?;
        let set_classes = broker.class_setter();
        thread::Builder::new().name("controller".into()).spawn(move || {
            while let Ok((networks, _)) = channel.receive_trusted::<Networks>() {
                set_classes(Classifier::new(&networks.into_policy()));
            }
            kill(nix::unistd::getpid(), Signal::SIGTERM)
        })?;
        Ok(())
    })?;
    writer.finish();
    Ok(())
}
