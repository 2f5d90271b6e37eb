//! The tenants of the standalone broker, and which of them is calling.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use policy::broker::Limits;

use crate::answers::Sanitizer;
use crate::config::Config;
use crate::dial::{Machine, Rules};
use crate::identity::Identity;
use crate::record::clipped;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::tenant::{ActiveTenant, Resources, Tenant, digest};
use crate::{backlog, descriptors, lock};

type Loaded = (Arc<Tenant>, Arc<Rules>, Arc<Resources>);

pub struct Tenants {
    machine: Arc<Machine>,
    writer: backlog::Writer,
    loaded: Mutex<Vec<Loaded>>,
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
