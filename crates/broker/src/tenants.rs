//! The tenants, and which of them is calling.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use policy::Site;
use sha2::{Digest, Sha256};

use crate::backlog::Backlog;
use crate::config::Credential;
use crate::decide::Rule;
use crate::dial::Dialer;
use crate::files::FileTool;
use crate::quota::Quota;
use crate::record::{Entry, clipped};
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::tools::Tool;

const USUAL_CONCURRENCY: u32 = 1024;
const USUAL_RATE: NonZeroU32 = NonZeroU32::new(1000).expect("not zero");

/// A tenant as it is configured.
pub struct Tenant {
    pub name: String,
    /// Its digest, so that the time of a comparison tells nothing of it.
    pub token: Option<[u8; 32]>,
    pub rules: Vec<Rule>,
    pub credentials: Vec<(Site, Credential)>,
    pub tools: BTreeMap<String, Named>,
    pub concurrency: usize,
    pub requests_per_second: NonZeroU32,
}

/// A tenant that is being served, with all that it has to itself.
pub struct ActiveTenant {
    pub settings: Tenant,
    pub quota: Quota,
    pub dialer: Dialer,
    pub backlog: Backlog,
}

pub struct Named {
    pub work: Work,
    /// Whether its results pass through the redactor.
    pub redact: bool,
}

pub enum Work {
    Web(Box<Tool>),
    File(Arc<FileTool>),
}

impl Tenant {
    pub fn new(
        name: &str,
        token: Option<&str>,
        concurrency: Option<NonZeroU32>,
        rate: Option<NonZeroU32>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            token: token.map(digest),
            rules: Vec::new(),
            credentials: Vec::new(),
            tools: BTreeMap::new(),
            concurrency: concurrency.map_or(USUAL_CONCURRENCY, u32::from) as usize,
            requests_per_second: rate.unwrap_or(USUAL_RATE),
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
    let (instance, token) = header.map(|it| read(it).ok_or_else(unknown)).transpose()?.unzip();
    let tenant =
        tenants.iter().find(|tenant| tenant.settings.token == token).ok_or_else(unknown)?;
    (entry.decision.tenant, entry.decision.instance) =
        (Some(tenant.settings.name.clone()), instance.flatten());
    Ok(tenant)
}
