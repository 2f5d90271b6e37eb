//! Shares out the process's file descriptors, so that no tenant can use up those of another.

use anyhow::{Result, ensure};
use rustix::process::{Resource, getrlimit};

const MAX_WAITING_CONNECTIONS: usize = 4096;
/// For the listener, the log, the runtime, the pipes, and connections that are about to be closed.
const RESERVED: usize = 128;
/// One to the caller and one to the site.
const PER_REQUEST: usize = 2;
/// While a name is looked up or its addresses are tried: two questions, each to three servers, and
/// their connections over TCP.
const PER_DIAL: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Shares {
    pub waiting_connections: usize,
    /// In the order of the tenants.
    pub tenants: Vec<Share>,
}

#[derive(Debug, PartialEq)]
pub struct Share {
    /// Less than was asked for, if the descriptors do not suffice.
    pub concurrency: usize,
    /// How many of those requests may be looking up or connecting. The rest wait.
    pub dials: usize,
}

/// How many files this process may have open.
pub fn limit() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 30) as usize
}

/// `concurrencies` is what each tenant is configured to have.
pub fn share_out(limit: usize, concurrencies: &[usize]) -> Result<Shares> {
    let waiting_connections = MAX_WAITING_CONNECTIONS.min(limit / 4);
    let left = (limit - waiting_connections).saturating_sub(RESERVED);
    let smallest = 4 * PER_DIAL;
    ensure!(
        left >= smallest * concurrencies.len(),
        "cannot serve {} tenant{} with a limit of {limit} open files\n\
         help: raise the hard limit, with `ulimit -Hn` or `LimitNOFILE=`",
        concurrencies.len(),
        if concurrencies.len() == 1 { "" } else { "s" }
    );
    let spare = left - smallest * concurrencies.len();
    let total: usize = concurrencies.iter().sum();
    let share = |&wanted: &usize| {
        let descriptors = smallest + spare * wanted / total;
        // A quarter is kept for dialling.
        let concurrency = wanted.min(descriptors * 3 / 4 / PER_REQUEST);
        Share { concurrency, dials: (descriptors - concurrency * PER_REQUEST) / PER_DIAL }
    };
    Ok(Shares { waiting_connections, tenants: concurrencies.iter().map(share).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_fit_the_limit_and_leave_no_tenant_without() {
        let wanted = [1, 1024, 1024, u32::MAX as usize];
        for limit in [512, 1024, 4096, 524_288, 1 << 30] {
            let Shares { waiting_connections, tenants } = share_out(limit, &wanted).unwrap();
            let taken = tenants
                .iter()
                .map(|share| share.concurrency * PER_REQUEST + share.dials * PER_DIAL);
            assert!(RESERVED + waiting_connections + taken.sum::<usize>() <= limit);
            assert!(tenants.iter().all(|share| share.concurrency > 0 && share.dials > 0));
        }
        assert!(share_out(510, &wanted).is_err());
        assert_eq!(share_out(4096, &[1024]).unwrap().tenants[0].concurrency, 1024);
    }
}
