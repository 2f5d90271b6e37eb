//! The broker's configuration, checked whole before anything listens.

mod file;
mod warnings;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use hyper::Method;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use ipnet::{IpNet, Ipv6Net};
use policy::{Hosts, Site};
use redact::{Key, Redactor};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

pub use self::file::{Limits, seconds};
use crate::answers::Sanitizer;
use crate::decide::Rule;
use crate::files::FileTool;
use crate::tenants::{Named, Tenant, Work};
use crate::tools::Tool;

pub const MAX_CONFIG_BYTES: usize = 4 << 20;
const MAX_SECRET_BYTES: usize = 64 << 10;
const SHORTEST_TOKEN: usize = 16;

pub struct Config {
    pub listen: SocketAddr,
    pub internal_networks: Vec<IpNet>,
    pub allow_networks: Vec<IpNet>,
    pub nat64_prefixes: Vec<Ipv6Net>,
    pub(crate) upstream: Option<Url>,
    /// Those of `ca_file`.
    pub(crate) authorities: Vec<CertificateDer<'static>>,
    pub(crate) limits: Limits,
    pub(crate) sanitizer: Option<Arc<Sanitizer>>,
    pub(crate) tenants: Vec<Tenant>,
}

/// A header that the broker adds, and that the agent never sees.
pub struct Credential {
    pub header: HeaderName,
    pub value: HeaderValue,
    pub secret: String,
}

impl Config {
    /// Files that it names are read now, from `directory`. In those names,
    /// `$CREDENTIALS_DIRECTORY` is systemd's.
    pub fn parse(text: &str, directory: &Path) -> Result<Self> {
        ensure!(text.len() <= MAX_CONFIG_BYTES, "it is larger than {} MiB", MAX_CONFIG_BYTES >> 20);
        let file: file::File = toml::from_str(text)?;
        ensure!(file.version == 1, "unknown version {}\nhelp: write `version = 1`", file.version);
        let read = |(name, it): (String, _)| {
            tenant(&name, it, directory).with_context(|| format!("in the tenant {name:?}"))
        };
        let tenants: Vec<_> = file.tenants.into_iter().map(read).collect::<Result<_>>()?;
        ensure!(
            tenants.iter().map(|it| it.token).collect::<BTreeSet<_>>().len() == tenants.len(),
            "two tenants have the same token, or none\nhelp: give each a `token_file` of its own"
        );
        ensure!(
            file.redact.is_some()
                || !tenants.iter().flat_map(|it| it.tools.values()).any(|it| it.redact),
            "a tool has `redact = true`, and there is no key\nhelp: add a [redact] table with a `key_file`"
        );
        ensure!(
            file.nat64_prefixes.iter().all(|prefix| prefix.prefix_len() == 96),
            "a prefix in `nat64_prefixes` is not a /96"
        );
        let sanitizer = file.redact.map(|it| sanitizer(it, directory).context("in [redact]"));
        let authorities = file.ca_file.map(|file| authorities(&locate(&file, directory)?));
        Ok(Self {
            sanitizer: sanitizer.transpose()?,
            listen: file.listen,
            internal_networks: file.internal_networks,
            allow_networks: file.allow_networks,
            nat64_prefixes: file.nat64_prefixes,
            upstream: file.upstream.as_deref().map(upstream).transpose()?,
            authorities: authorities.transpose()?.unwrap_or_default(),
            limits: file.limits,
            tenants,
        })
    }

    /// One tenant with these sites, on a free loopback port. A site that is an address is opened.
    pub fn of_sites(sites: Vec<Site>, token: &str) -> Self {
        let address = |site: &Site| match site.hosts {
            Hosts::Address(address) => Some(IpNet::from(address)),
            _ => None,
        };
        let allow_networks = sites.iter().filter_map(address).collect();
        let mut tenant = Tenant::new("run", Some(token), None, None);
        tenant.rules.extend(sites.into_iter().map(Rule::from));
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            internal_networks: Vec::new(),
            allow_networks,
            nat64_prefixes: Vec::new(),
            upstream: None,
            authorities: Vec::new(),
            limits: Limits::default(),
            sanitizer: None,
            tenants: vec![tenant],
        }
    }
}

fn upstream(text: &str) -> Result<Url> {
    // The text may hold a password, so no message repeats it.
    let url = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "http");
    url.context("`upstream` is not an http URL\nhelp: write `http://HOST:PORT`")
}

fn authorities(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let authorities: Vec<_> = read.with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!authorities.is_empty(), "{} has no PEM certificate", file.display());
    Ok(authorities)
}

fn tenant(name: &str, file: file::Tenant, directory: &Path) -> Result<Tenant> {
    let token = file.token_file.map(|file| secret(&file, directory)).transpose()?;
    ensure!(
        token.as_ref().is_none_or(|token| token.len() >= SHORTEST_TOKEN),
        "the token has under {SHORTEST_TOKEN} characters\nhelp: make one with `openssl rand -hex 16`"
    );
    let mut tenant =
        Tenant::new(name, token.as_deref(), file.concurrency, file.requests_per_second);
    for site in file.allow_hosts {
        tenant.rules.push(site.parse::<Site>()?.into());
    }
    for file::Rule { host, methods, paths } in file.allow {
        ensure!(
            [&methods, &paths].into_iter().flatten().all(|list| !list.is_empty()),
            "an empty list could mean all or none\nhelp: leave the key out to mean all"
        );
        let paths = paths.unwrap_or_default();
        ensure!(paths.iter().all(|path| path.starts_with('/')), "a path does not start with `/`");
        let methods = methods.iter().flatten().map(|it| method(it)).collect::<Result<_>>()?;
        tenant.rules.push(Rule { site: host.parse()?, methods, paths });
    }
    for (site, it) in file.credentials {
        tenant.credentials.push((origin(&site)?, credential(it, directory)?));
    }
    for (name, it) in file.tools {
        let tool = tool(it, directory).with_context(|| format!("in the tool {name:?}"))?;
        tenant.tools.insert(name, tool);
    }
    Ok(tenant)
}

fn tool(it: file::Tool, directory: &Path) -> Result<Named> {
    let has_paths = !(it.allowed_paths.is_empty() && it.blocked_paths.is_empty());
    let has_request = it.credential.is_some() || !it.arguments.is_empty();
    let work = match (it.file, it.origin, it.method, it.path) {
        (None, Some(site), Some(verb), Some(path)) if !has_paths => {
            let credential = it.credential.map(|it| credential(it, directory)).transpose()?;
            Work::Web(
                Tool::new(origin(&site)?, method(&verb)?, path, it.arguments, credential)?.into(),
            )
        }
        (Some(intent), None, None, None) if !has_request => {
            let folder = |path| std::path::absolute(directory.join(path));
            let allowed: Vec<_> = it.allowed_paths.iter().map(folder).collect::<Result<_, _>>()?;
            Work::File(FileTool::new(intent, &allowed, &it.blocked_paths)?.into())
        }
        _ => bail!(
            "its keys are those of neither kind of tool\n\
             help: give it `origin`, `method` and `path`, or else `file` and `allowed_paths`"
        ),
    };
    Ok(Named { work, redact: it.redact })
}

fn sanitizer(file: file::Redact, directory: &Path) -> Result<Arc<Sanitizer>> {
    let key = Key::new(&secret(&file.key_file, directory)?)?;
    Ok(Sanitizer { redactor: Redactor::new(&file.disable, file.rules)?, key }.into())
}

fn method(text: &str) -> Result<Method> {
    text.trim().to_ascii_uppercase().parse().with_context(|| format!("{text:?} is not a method"))
}

fn origin(text: &str) -> Result<Site> {
    let site: Site = text.parse()?;
    let is_one = matches!(site.hosts, Hosts::Name(_) | Hosts::Address(_));
    ensure!(is_one, "{site} is more than one origin\nhelp: name one host");
    Ok(site)
}

fn credential(file: file::Credential, directory: &Path) -> Result<Credential> {
    let secret = secret(&file.file, directory)?;
    let header = file.header.map_or(Ok(AUTHORIZATION), |name| name.trim().parse())?;
    let usual = if header == AUTHORIZATION { "Bearer " } else { "" };
    let value = format!("{}{secret}", file.prefix.as_deref().unwrap_or(usual));
    let mut value = HeaderValue::try_from(value).context("the credential cannot be a header")?;
    value.set_sensitive(true);
    Ok(Credential { header, value, secret })
}

fn locate(file: &Path, directory: &Path) -> Result<PathBuf> {
    let Ok(name) = file.strip_prefix("$CREDENTIALS_DIRECTORY") else {
        return Ok(directory.join(file));
    };
    let credentials = std::env::var("CREDENTIALS_DIRECTORY").context("$CREDENTIALS_DIRECTORY")?;
    Ok(Path::new(&credentials).join(name))
}

fn secret(file: &Path, directory: &Path) -> Result<String> {
    let (path, mut text) = (locate(file, directory)?, String::new());
    File::open(&path)
        .and_then(|file| file.take(MAX_SECRET_BYTES as u64 + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        text.len() <= MAX_SECRET_BYTES,
        "{} is larger than {} KiB\nhelp: name a file that holds the secret alone",
        path.display(),
        MAX_SECRET_BYTES >> 10
    );
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(!secret.is_empty(), "{} is empty", path.display());
    Ok(secret.to_owned())
}
