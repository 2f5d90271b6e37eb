//! An `allow` rule, and the one-word form that `--allow` takes and `check` prints.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use enforcer_common::{TCP, UDP};
use ipnet::IpNet;

use crate::prefix::Prefix;
use crate::problem::quote;
use crate::{Problem, syntax};

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Rule {
    pub to: Target,
    pub ports: Ports,
    pub protocols: Protocols,
    pub label: Option<String>,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Target {
    /// Every public address, IPv4 and IPv6.
    Public,
    Net(IpNet),
    /// `NAMESPACE/NAME`. It opens nothing until [`crate::Policy::resolve`] has replaced it.
    Service(Box<str>),
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Ports {
    All,
    Only(Vec<RangeInclusive<u16>>),
}

impl Ports {
    pub fn ranges(&self) -> &[RangeInclusive<u16>] {
        match self {
            Self::All => &[0..=u16::MAX],
            Self::Only(ranges) => ranges,
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Protocols {
    Both,
    Tcp,
    Udp,
}

impl Protocols {
    /// The IP protocol numbers.
    pub fn numbers(self) -> &'static [u8] {
        match self {
            Self::Both => &[TCP, UDP],
            Self::Tcp => &[TCP],
            Self::Udp => &[UDP],
        }
    }
}

impl FromStr for Target {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.eq_ignore_ascii_case("public") {
            Ok(Self::Public)
        } else if let Some(name) = syntax::kubernetes::after_service(text) {
            Ok(Self::Service(syntax::kubernetes::service(name)?.into()))
        } else {
            syntax::network(text).map(Self::Net)
        }
    }
}

impl FromStr for Rule {
    type Err = Problem;

    /// Reads `TARGET[:PORT,…][/tcp|/udp]`. An IPv6 target takes brackets when ports follow.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        if text.contains("://") {
            return Err(Problem::new(
                format!("{} is a URL, not a rule", quote(text)),
                "write an address and its ports, such as `10.0.0.5:443`, or `public:443`",
            ));
        }
        let (rest, protocols) = match text.rsplit_once('/') {
            Some((rest, end)) if end.eq_ignore_ascii_case("tcp") => (rest, Protocols::Tcp),
            Some((rest, end)) if end.eq_ignore_ascii_case("udp") => (rest, Protocols::Udp),
            _ => (text, Protocols::Both),
        };
        let (target, ports) = syntax::split_port(rest)?;
        let to = target.parse()?;
        let ports = match ports {
            None => Ports::All,
            Some(list) => {
                Ports::Only(list.split(',').map(syntax::port_range).collect::<Result<_, _>>()?)
            }
        };
        Ok(Self { to, ports, protocols, label: None })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Public => f.write_str("public"),
            Self::Net(net) => Prefix::from(*net).fmt(f),
            Self::Service(name) => write!(f, "service:{name}"),
        }
    }
}

impl fmt::Display for Rule {
    /// The form that [`Rule::from_str`] reads, which has no place for the label.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.to, &self.ports) {
            (Target::Net(IpNet::V6(_)), Ports::Only(_)) => write!(f, "[{}]", self.to)?,
            _ => self.to.fmt(f)?,
        }
        if let Ports::Only(ranges) = &self.ports {
            for (index, range) in ranges.iter().enumerate() {
                write!(f, "{}{}", if index == 0 { ':' } else { ',' }, range.start())?;
                if range.end() != range.start() {
                    write!(f, "-{}", range.end())?;
                }
            }
        }
        f.write_str(match self.protocols {
            Protocols::Both => "",
            Protocols::Tcp => "/tcp",
            Protocols::Udp => "/udp",
        })
    }
}
