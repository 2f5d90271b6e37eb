//! The broker as a service of its own, whose tenants come from a configuration and show tokens.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use policy::Classifier;
use policy::broker::seconds;
use tokio::net::TcpListener;

use crate::backlog;
use crate::config::Config;
use crate::dial::{self, Machine};
use crate::lock;
use crate::record::{EventLog, Log, requests_only};
use crate::resolver::Resolver;
use crate::server::{Callers, Server};
use crate::tenants::Tenants;

pub struct Broker {
    pub(crate) server: Arc<Server>,
    machine: Arc<Machine>,
    warnings: Vec<String>,
}

impl Broker {
    /// `host` is this machine's own addresses. Call it inside the runtime.
    pub fn new(config: Config, host: Vec<IpAddr>, log: Log) -> Result<Self> {
        Self::with_events(config, host, requests_only(log))
    }

    pub(crate) fn with_events(config: Config, host: Vec<IpAddr>, log: EventLog) -> Result<Self> {
        let writer = backlog::Writer::start(move |report| log(report.event))?;
        let (machine, strangers) =
            (Arc::new(Machine::new(Resolver::of_host(), host)), writer.backlog(0));
        let tenants = Tenants::new(Arc::clone(&machine), writer);
        let (warnings, waiting_connections) = tenants.load(config)?;
        let server = Server::new(Callers::ByToken(tenants), strangers, waiting_connections);
        Ok(Self { server, machine, warnings })
    }

    /// Serves new requests by another configuration, and ends the open ones that it refuses.
    /// Gives its warnings.
    pub fn reload(&self, config: Config) -> Result<Vec<String>> {
        let (warnings, _) = self.tenants()?.load(config)?;
        self.server.changes.send_replace(());
        Ok(warnings)
    }

    /// A function that replaces the address classes while the broker serves.
    #[deprecated = "use `reload`"]
    pub fn class_setter(&self) -> impl Fn(Classifier) + Send + use<> {
        let machine = Arc::clone(&self.machine);
        move |classes| *lock(&machine.later_classes) = Some(classes)
    }

    /// Those of [`Config::warnings`], and the settings that this process has too few files for.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub async fn serve(self, listener: TcpListener) -> Infallible {
        self.serve_until_drain(listener).await;
        std::future::pending().await
    }

    pub(crate) fn serve_until_drain(
        &self,
        listener: TcpListener,
    ) -> impl Future<Output = ()> + use<> {
        let _ = dial::tune(&listener, seconds(self.limits().stalled_seconds));
        let server = Arc::clone(&self.server);
        async move { server.serve(listener.into()).await }
    }

    pub(crate) fn limits(&self) -> policy::broker::Limits {
        self.tenants().map(|tenants| tenants.shared_settings().0).unwrap_or_default()
    }

    fn tenants(&self) -> Result<&Tenants> {
        match &self.server.callers {
            Callers::ByToken(tenants) => Ok(tenants),
            Callers::ByKernel(_) => bail!("a profile's broker has no configuration of its own"),
        }
    }
}
