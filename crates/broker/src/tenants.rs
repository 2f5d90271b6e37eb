//! The tenants, and which of them is calling.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use policy::{HostRule, Site};
use sha2::{Digest, Sha256};

use crate::backlog::Backlog;
use crate::credential::Credential;
use crate::dial::Dialer;
use crate::files::FileTool;
use crate::quota::Quota;
use crate::record::{Entry, clipped};
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::tools::Tool;

/// A tenant as it is configured.
pub struct Tenant {
    pub name: String,
    /// The token's SHA-256, so that the time a comparison takes reveals nothing about the token.
    pub token: Option<[u8; 32]>,
    pub rules: Vec<HostRule>,
    pub credentials: Vec<(Site, Credential)>,
    pub tools: BTreeMap<String, NamedTool>,
    pub concurrency: usize,
    pub requests_per_second: NonZeroU32,
}

/// A tenant that is being served, with the resources that it shares with no other.
pub struct ActiveTenant {
    pub settings: Tenant,
    pub quota: Quota,
    pub dialer: Dialer,
    pub backlog: Backlog,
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

/// Takes `Bearer TOKEN`, or `Basic` with the token as the password. A wrong token is never anonymous.
pub fn identify<'a>(
    tenants: &'a [ActiveTenant],
    header: Option<&HeaderValue>,
    entry: &mut Entry,
) -> Result<&'a ActiveTenant, Refusal> {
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
    let tenant =
        tenants.iter().find(|tenant| tenant.settings.token == token).ok_or_else(unknown)?;
    (entry.decision.tenant, entry.decision.instance) =
        (Some(tenant.settings.name.clone()), instance.flatten());
    Ok(tenant)
}
