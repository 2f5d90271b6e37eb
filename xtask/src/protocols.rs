//! Finds the protocols that some tests need and this kernel lacks.
//!
//! Such tests are left out and named, so that one which cannot run never counts as passed.

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// A protocol that kernels may be built without.
pub struct Protocol {
    name: &'static str,
    /// The name of the modules that hold its tests.
    module: &'static str,
    socket_type: Type,
    number: i32,
}

impl Protocol {
    /// The option that leaves its tests out.
    pub fn skip(&self) -> String {
        format!("--skip={}::", self.module)
    }

    pub fn announce(&self) {
        let Self { name, module, .. } = self;
        println!("NOT RUN: this kernel lacks {name}, which the tests in `{module}` modules need");
    }
}

const OPTIONAL: [Protocol; 3] = [
    Protocol {
        name: "SCTP",
        module: "needs_sctp",
        socket_type: Type::STREAM,
        number: libc::IPPROTO_SCTP,
    },
    Protocol {
        name: "UDP-Lite",
        module: "needs_udplite",
        socket_type: Type::DGRAM,
        number: libc::IPPROTO_UDPLITE,
    },
    Protocol {
        name: "MPTCP",
        module: "needs_mptcp",
        socket_type: Type::STREAM,
        number: libc::IPPROTO_MPTCP,
    },
];

/// How `socket` says "not built in" or, for MPTCP, "switched off".
const UNSUPPORTED: [i32; 3] = [libc::EPROTONOSUPPORT, libc::ESOCKTNOSUPPORT, libc::ENOPROTOOPT];

/// The protocols for which this kernel makes no socket.
pub fn missing() -> Result<Vec<Protocol>> {
    let mut missing = Vec::new();
    for protocol in OPTIONAL {
        match Socket::new(Domain::IPV4, protocol.socket_type, Some(protocol.number.into())) {
            Err(error) if error.raw_os_error().is_some_and(|code| UNSUPPORTED.contains(&code)) => {
                missing.push(protocol);
            }
            other => drop(other.with_context(|| format!("cannot probe for {}", protocol.name))?),
        }
    }
    Ok(missing)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{host, sources};

    #[test]
    fn each_needs_module_has_a_probe_and_each_probe_has_a_module() {
        let tests = sources::tests_of(&host::shell().unwrap(), "kernel").unwrap();
        let modules = tests.iter().flat_map(|test| test.rsplit("::").skip(1));
        let found: BTreeSet<_> = modules.filter(|module| module.starts_with("needs_")).collect();
        assert_eq!(found, OPTIONAL.map(|protocol| protocol.module).into());
    }
}
