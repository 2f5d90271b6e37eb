//! Finds the parts of a valid configuration that would not do what they say.
//!
//! These are warnings and not errors, because earlier releases accepted them.

use hyper::Method;
use hyper::header::HOST;
use policy::{HostRule, Hosts, Site};
use url::Url;

use super::Config;
use crate::credential::Credential;
use crate::decide;
use crate::tenant::{Tenant, Work};

impl Config {
    /// Each names a setting that has no effect, or not the effect that it seems to have.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.underlined_warnings.clone());
        if let Some(upstream) = &self.upstream {
            if upstream.path() != "/" || upstream.query().or(upstream.fragment()).is_some() {
                warnings.push("all that follows the port in `upstream` is ignored".into());
            }
            if !self.internal_networks.is_empty() {
                warnings.push(
                    "`internal_networks` does not apply to names that only `upstream` can look up"
                        .into(),
                );
            }
        }
        for network in self.allow_networks.iter().filter(|network| **network != network.trunc()) {
            let whole = network.trunc();
            warnings.push(format!("{network} in `allow_networks` opens the whole of {whole}"));
        }
        for pattern in &self.limits.content_types {
            if pattern.matches('*').count() > 1 || pattern.contains(';') {
                warnings.push(format!("{pattern:?} in `content_types` matches nothing"));
            }
        }
        let is_unusable =
            |root: &&_| rustls::RootCertStore::empty().add(Clone::clone(*root)).is_err();
        if let unusable @ 1.. = self.authorities.iter().filter(is_unusable).count() {
            warnings.push(format!("{unusable} of the certificates in `ca_file` cannot be used"));
        }
        for tenant in &self.tenants {
            let found = [rules(tenant), credentials(tenant), tools(tenant)].concat();
            let name = &tenant.name;
            warnings.extend(found.iter().map(|text| format!("in the tenant {name:?}, {text}")));
        }
        warnings
    }
}

fn rules(tenant: &Tenant) -> Vec<String> {
    let (whole, limited): (Vec<_>, Vec<_>) = tenant.rules.iter().partition(|rule| rule.is_whole());
    let mut warnings = Vec::new();
    for HostRule { host: site, methods, paths, .. } in limited {
        if let Some(wider) = whole.iter().find(|rule| covers(&rule.host, site)) {
            let wider = &wider.host;
            warnings.push(format!("the methods and paths of {site} limit nothing beside {wider}"));
        }
        warnings.extend(methods.iter().filter_map(refused_method));
        for path in paths {
            if !can_match(path) {
                warnings.push(format!("no request can have the path {path:?}"));
            } else if path.contains('*') {
                warnings.push(format!("the `*` in the path {path:?} is no wildcard"));
            }
        }
    }
    warnings
}

fn credentials(tenant: &Tenant) -> Vec<String> {
    let mut warnings = Vec::new();
    for (place, (site, credential)) in tenant.credentials.iter().enumerate() {
        if !tenant.rules.iter().any(|rule| covers(&rule.host, site)) {
            warnings.push(format!("no rule allows {site}, so its credential is never sent"));
        }
        if tenant.credentials[..place].iter().any(|(earlier, _)| earlier == site) {
            warnings.push(format!("{site} has two credentials, and only one is sent"));
        }
        warnings.extend(overwritten(credential));
    }
    warnings
}

fn tools(tenant: &Tenant) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, named) in &tenant.tools {
        let Work::Web(tool) = &named.work else { continue };
        if tool.template.contains('#') {
            warnings.push(format!("the path of the tool {name:?} is sent only up to its `#`"));
        }
        warnings.extend(tool.rule[0].methods.iter().filter_map(refused_method));
        warnings.extend(tool.credential.as_ref().and_then(overwritten));
    }
    warnings
}

fn refused_method(method: &Method) -> Option<String> {
    decide::NEVER_SENT.contains(method).then(|| format!("the method {method} is always refused"))
}

fn overwritten(credential: &Credential) -> Option<String> {
    (credential.header == HOST).then(|| "a credential in the header `Host` is never sent".into())
}

/// Paths are compared as the parser of URLs leaves them, with `..` resolved and spaces escaped.
fn can_match(path: &str) -> bool {
    let url = Url::parse(&format!("https://example.com{path}"));
    url.is_ok_and(|url| policy::is_within(url.path(), &[path.to_owned()]))
}

/// Whether `outer` takes in all of `inner`.
fn covers(outer: &Site, inner: &Site) -> bool {
    let has_hosts = match (&outer.hosts, &inner.hosts) {
        (
            Hosts::Public | Hosts::Below(_) | Hosts::Within(_),
            Hosts::Name(name) | Hosts::Below(name) | Hosts::Within(name),
        ) => outer.hosts.has_name(name),
        _ => false,
    };
    outer.port == inner.port
        && outer.takes(inner.wire())
        && (has_hosts || outer.hosts == inner.hosts)
}
