//! Brokers and resolvers: one address and one port each.

use std::net::SocketAddr;

use super::address::address;
use super::domain;
use super::port::{port, split_port};
use crate::Problem;
use crate::problem::quote;

const BROKER_FORMS: &str = "write `ADDR:PORT` or `http://ADDR:PORT/`, with IPv6 in brackets";

/// Why text is not a broker's address.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum BrokerError {
    /// All is in order but that the host is a DNS name, which a caller may resolve.
    #[error("{}", name_problem(host))]
    Name { host: String, port: u16 },
    #[error(transparent)]
    Invalid(#[from] Problem),
}

impl From<BrokerError> for Problem {
    fn from(error: BrokerError) -> Self {
        match error {
            BrokerError::Name { host, .. } => name_problem(&host),
            BrokerError::Invalid(problem) => problem,
        }
    }
}

fn name_problem(host: &str) -> Problem {
    Problem::new(
        format!("{} is a DNS name, and a DNS answer must not decide what is open", quote(host)),
        "write the broker's address, such as `127.0.0.1:3128`",
    )
}

/// Reads `ADDR:PORT` or `http://ADDR:PORT/`.
pub fn parse_broker(text: &str) -> Result<SocketAddr, BrokerError> {
    let text = text.trim();
    let refuse = |cause: &str| {
        Err(Problem::new(format!("the broker {} {cause}", quote(text)), BROKER_FORMS).into())
    };
    if text.contains('@') {
        // The text is left out of the message, which may reach a log.
        return Err(Problem::new("a broker cannot have a user or password", BROKER_FORMS).into());
    }
    let authority = match text.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
        Some(_) => return refuse("is not an `http` URL"),
        None => text,
    };
    let authority = authority.strip_suffix('/').unwrap_or(authority);
    let (host, number) = split_port(authority)?;
    if authority.contains(['/', '?', '#']) {
        return refuse("has more than an address and a port");
    }
    // Clients disagree on a proxy's default port, so there is none.
    let Some(number) = number else {
        return refuse("has no port");
    };
    let port = port(number)?;
    match (address(host), domain(host)) {
        (Ok(address), _) => Ok(SocketAddr::new(address.to_canonical(), port)),
        (_, Ok(host)) => Err(BrokerError::Name { host, port }),
        (Err(problem), _) => Err(problem.into()),
    }
}

/// Reads `ADDR` or `ADDR:PORT`. The port is 53 unless given.
pub fn parse_resolver(text: &str) -> Result<SocketAddr, Problem> {
    let text = text.trim();
    let (host, number) = split_port(text)?;
    if text.contains('/') {
        return Err(Problem::new(
            format!("the resolver {} is not a single address", quote(text)),
            "write `ADDR` or `ADDR:PORT`, with IPv6 in brackets before a port",
        ));
    }
    Ok(SocketAddr::new(address(host)?.to_canonical(), number.map_or(Ok(53), port)?))
}
