//! The tenants, and which of them is calling.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use enforcer_common::broker::Caller;
use hyper::header::HeaderValue;
use policy::broker::Limits;
use policy::{HostRule, Hosts, Site};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use crate::answers::Sanitizer;
use crate::backlog::{self, Backlog};
use crate::config::Config;
use crate::credential::Credential;
use crate::dial::{Dialer, Machine, Rules};
use crate::files::FileTool;
use crate::quota::Quota;
use crate::record::clipped;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::tools::Tool;
use crate::{descriptors, lock};

/// A tenant as it is configured.
pub struct Tenant {
    pub name: String,
    /// The token's SHA-256, so that the time a comparison takes reveals nothing about the token.
    pub token: Option<[u8; 32]>,
    pub rules: Vec<HostRule>,
    pub deny_hosts: Vec<Hosts>,
    pub credentials: Vec<(Site, Credential)>,
    pub tools: BTreeMap<String, NamedTool>,
    pub concurrency: usize,
    pub requests_per_second: NonZeroU32,
}

/// Who is calling.
#[derive(Clone)]
pub enum Identity {
    /// `instance` is the user name that came with the token, which is only the caller's word.
    Token {
        tenant: String,
        instance: Option<String>,
    },
    Kernel(Caller),
}

/// What one tenant or workload has to itself. It outlasts a reload that leaves its limits alone.
pub struct Resources {
    pub quota: Quota,
    pub backlog: Backlog,
    /// See [`crate::descriptors`].
    dials: Arc<Semaphore>,
    limits: (usize, usize, NonZeroU32),
}

/// All that one request is served with, as it was when the request came.
pub struct ActiveTenant {
    pub identity: Identity,
    pub settings: Arc<Tenant>,
    pub dialer: Dialer,
    resources: Arc<Resources>,
}

/// The tenants of the standalone broker.
pub struct Tenants {
    machine: Arc<Machine>,
    writer: backlog::Writer,
    loaded: Mutex<Vec<(Arc<Tenant>, Arc<Rules>, Arc<Resources>)>>,
}

pub struct NamedTool {
    pub work: Work,
    /// Whether its results pass through the redactor.
    pub redact: bool,
}

pub enum Work {
    Web(Box<Tool>),
    File(Arc<FileTool>),
}

impl Tenant {
    /// A tenant with the rules and limits of `settings`, and as yet no credentials or tools.
    pub fn new(name: &str, token: Option<&str>, settings: &policy::broker::Tenant) -> Self {
        let whole_sites = settings.allow_hosts.iter().cloned().map(HostRule::from);
        Self {
            name: name.to_owned(),
            token: token.map(digest),
            rules: whole_sites.chain(settings.allow.iter().cloned()).collect(),
            deny_hosts: settings.deny_hosts.clone(),
            credentials: Vec::new(),
            tools: BTreeMap::new(),
            concurrency: settings.concurrency.get() as usize,
            requests_per_second: settings.requests_per_second,
        }
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl Resources {
    pub fn new(
        concurrency: usize,
        dials: usize,
        rate: NonZeroU32,
        writer: &backlog::Writer,
    ) -> Self {
        Self {
            quota: Quota::new(concurrency, rate),
            backlog: writer.backlog(concurrency),
            dials: Semaphore::new(dials).into(),
            limits: (concurrency, dials, rate),
        }
    }
}

impl ActiveTenant {
    pub fn new(
        identity: Identity,
        settings: Arc<Tenant>,
        (rules, machine): (Arc<Rules>, &Arc<Machine>),
        resources: Arc<Resources>,
    ) -> Self {
        let dialer =
            Dialer { rules, machine: Arc::clone(machine), dials: Arc::clone(&resources.dials) };
        Self { identity, settings, dialer, resources }
    }
}

impl Deref for ActiveTenant {
    type Target = Resources;

    fn deref(&self) -> &Resources {
        &self.resources
    }
}

impl Tenants {
    pub fn new(machine: Arc<Machine>, writer: backlog::Writer) -> Self {
        Self { machine, writer, loaded: Mutex::default() }
    }

    /// Replaces all tenants at once. Gives the warnings, and how many connections may wait.
    pub fn load(&self, mut config: Config) -> Result<(Vec<String>, usize)> {
        let (limit, mut warnings) = (descriptors::limit(), config.warnings());
        let wanted: Vec<_> = config.tenants.iter().map(|tenant| tenant.concurrency).collect();
        let shares = descriptors::share_out(limit, &wanted)?;
        let (earlier, mut loaded) = (lock(&self.loaded).clone(), Vec::new());
        for (settings, share) in std::mem::take(&mut config.tenants).into_iter().zip(shares.tenants)
        {
            if share.concurrency < settings.concurrency {
                warnings.push(format!(
                    "the tenant {:?} gets a concurrency of {} and not {}, since the limit of open \
                     files is {limit}\nhelp: raise the hard limit, with `ulimit -Hn` or `LimitNOFILE=`",
                    settings.name, share.concurrency, settings.concurrency
                ));
            }
            let limits = (share.concurrency, share.dials, settings.requests_per_second);
            let kept = earlier
                .iter()
                .find(|(old, _, has)| old.name == settings.name && has.limits == limits);
            let resources = kept.map_or_else(
                || Resources::new(limits.0, limits.1, limits.2, &self.writer).into(),
                |(.., resources)| Arc::clone(resources),
            );
            let rules = Arc::new(config.rules_of(&settings)?);
            loaded.push((Arc::new(settings), rules, resources));
        }
        *lock(&self.loaded) = loaded;
        Ok((warnings, shares.waiting_connections))
    }

    /// The limits and the redactor, which are the same for all.
    pub fn shared_settings(&self) -> (Limits, Option<Arc<Sanitizer>>) {
        let of =
            |(_, rules, _): &(_, Arc<Rules>, _)| (rules.limits.clone(), rules.sanitizer.clone());
        lock(&self.loaded).first().map(of).unwrap_or_default()
    }

    /// Takes `Bearer TOKEN`, or `Basic` with the token as the password. A wrong token is never anonymous.
    pub fn identify(&self, header: Option<&HeaderValue>) -> Result<Identity, Refusal> {
        let read = |header: &HeaderValue| {
            let (scheme, rest) = header.to_str().ok()?.split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some((None, digest(rest.trim())));
            }
            let pair = String::from_utf8(BASE64_STANDARD.decode(rest.trim()).ok()?).ok()?;
            let (user, token) = pair.split_once(':')?;
            Some((Some(clipped(user)).filter(|user| !user.is_empty()), digest(token)))
        };
        let unknown = || Reason::Unauthenticated.because("the token is missing or wrong");
        let (instance, token) =
            header.map(|header| read(header).ok_or_else(unknown)).transpose()?.unzip();
        let loaded = lock(&self.loaded);
        let (tenant, ..) =
            loaded.iter().find(|(tenant, ..)| tenant.token == token).ok_or_else(unknown)?;
        Ok(Identity::Token { tenant: tenant.name.clone(), instance: instance.flatten() })
    }

    pub fn named(&self, name: &str, identity: &Identity) -> Result<ActiveTenant, Refusal> {
        let found = lock(&self.loaded).iter().find(|(tenant, ..)| tenant.name == name).cloned();
        let gone = || Reason::Unauthenticated.because("the tenant is no longer configured");
        let (settings, rules, resources) = found.ok_or_else(gone)?;
        Ok(ActiveTenant::new(identity.clone(), settings, (rules, &self.machine), resources))
    }
}
