//! An entry of `allow_hosts`: the names that a broker may visit, on one scheme and port.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::problem::quote;
use crate::{Problem, syntax};

const FORMS: &str =
    "write `NAME`, `*.NAME` or `public`, with any `:PORT`, and `http://` first for plain HTTP";

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Site {
    pub hosts: Hosts,
    pub port: u16,
    /// HTTP without TLS.
    pub plain: bool,
}

/// Names are in lower case and punycode, with no trailing dot.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Hosts {
    /// Every name, and no address.
    Public,
    Name(String),
    /// Every name below this one, but not itself.
    Below(String),
    Address(IpAddr),
}

impl Hosts {
    pub fn has_name(&self, name: &str) -> bool {
        match self {
            Self::Public => true,
            Self::Name(own) => own == name,
            Self::Below(parent) => {
                name.strip_suffix(parent.as_str()).is_some_and(|rest| rest.ends_with('.'))
            }
            Self::Address(_) => false,
        }
    }
}

/// A host's name in the form that [`Hosts`] holds, or `None` if it is not a well-formed one.
pub fn host_name(text: &str) -> Option<String> {
    syntax::domain(text).ok()
}

impl FromStr for Site {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let refuse = |cause: &str| Problem::new(format!("the site {} {cause}", quote(text)), FORMS);
        if text.contains('@') {
            // The text is left out of the message, which may reach a log.
            return Err(Problem::new("a site cannot have a user or password", FORMS));
        }
        let (plain, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (false, rest),
            Some(_) => return Err(refuse("is neither `https` nor `http`")),
            None => (false, text),
        };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        if rest.contains(['/', '?', '#']) {
            return Err(refuse("has a path"));
        }
        let (host, port) = syntax::split_port(rest)?;
        let name = |name| host_name(name).ok_or_else(|| refuse("has no valid name"));
        let hosts = match (host.strip_prefix("*."), host.parse::<IpAddr>()) {
            (Some(parent), _) => Hosts::Below(name(parent)?),
            (_, Ok(address)) => Hosts::Address(address),
            _ if host.eq_ignore_ascii_case("public") => Hosts::Public,
            _ => Hosts::Name(name(host)?),
        };
        let port = port.map_or(Ok(if plain { 80 } else { 443 }), syntax::port)?;
        Ok(Self { hosts, port, plain })
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.plain { "http://" } else { "" })?;
        match &self.hosts {
            Hosts::Public => f.write_str("public"),
            // Without its dot, this one name would be read back as every name.
            Hosts::Name(name) if name == "public" => f.write_str("public."),
            Hosts::Name(name) => f.write_str(name),
            Hosts::Below(parent) => write!(f, "*.{parent}"),
            Hosts::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Hosts::Address(address) => address.fmt(f),
        }?;
        match (self.plain, self.port) {
            (true, 80) | (false, 443) => Ok(()),
            (_, port) => write!(f, ":{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Hosts, Site};

    #[test]
    fn a_host_called_public_is_never_written_as_the_whole_public_web() {
        for text in ["public.", "http://PUBLIC.:8080", "ｐublic"] {
            let site: Site = text.parse().unwrap();
            assert_eq!(site.hosts, Hosts::Name("public".into()));
            assert_eq!(site.to_string().parse(), Ok(site));
        }
    }
}
