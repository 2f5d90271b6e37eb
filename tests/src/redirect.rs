//! Another tool's socket load balancer, in miniature: programs on the parent of each run's cgroup
//! that swap one destination for another inside `connect` and `sendmsg`, as Cilium does.

use std::net::SocketAddr;

use crate::address::mapped;
use crate::program::{Attached, EXIT, Instruction, SET, attach, op};
use crate::{Cgroup, Lab};

/// The attach types of `connect` and `sendmsg`.
const HOOKS_V4: [u32; 2] = [10, 14];
const HOOKS_V6: [u32; 2] = [11, 15];

/// Offsets in `struct bpf_sock_addr`.
const USER_IP4: i16 = 4;
const USER_IP6: i16 = 8;
const USER_PORT: i16 = 24;

/// The rewrite lasts until this is dropped.
#[must_use]
pub struct Redirect {
    _links: Vec<Attached>,
}

impl Lab {
    /// Sends whatever a run addresses to `from` to `to` instead. Both are of one family.
    pub fn redirect(&self, from: SocketAddr, to: SocketAddr) -> Redirect {
        self.redirect_in(&self.launcher(), from, to)
    }

    /// Rewrites that destination for every process in `cgroup`.
    pub fn redirect_in(&self, cgroup: &Cgroup, from: SocketAddr, to: SocketAddr) -> Redirect {
        let mut programs = vec![(HOOKS_V6, assemble(mapped(from), mapped(to)))];
        if from.is_ipv4() {
            programs.push((HOOKS_V4, assemble(from, to)));
        }
        let links =
            programs.iter().flat_map(|(hooks, code)| hooks.map(|h| attach(code, h, cgroup)));
        Redirect { _links: links.collect() }
    }
}

/// If every word of the destination is that of `from`, stores those of `to`. It always allows.
fn assemble(from: SocketAddr, to: SocketAddr) -> Vec<Instruction> {
    const LOAD: u8 = 0x61;
    const STORE: u8 = 0x63;
    const SKIP_UNLESS_EQUAL: u8 = 0x56;
    let (result, context, scratch) = (0, 1, 2);

    let mut code = Vec::new();
    let end = 4 * words(from).len();
    for (field, word) in words(from) {
        code.push(op(LOAD, scratch, context, field, 0));
        code.push(op(SKIP_UNLESS_EQUAL, scratch, 0, (end - code.len() - 1) as i16, word));
    }
    for (field, word) in words(to) {
        code.extend([op(SET, scratch, 0, 0, word), op(STORE, context, scratch, field, 0)]);
    }
    code.extend([op(SET, result, 0, 0, 1), op(EXIT, 0, 0, 0, 0)]);
    code
}

/// Each word that an endpoint fills in the context, with its offset.
fn words(endpoint: SocketAddr) -> Vec<(i16, u32)> {
    let (start, octets) = match endpoint {
        SocketAddr::V4(v4) => (USER_IP4, v4.ip().octets().to_vec()),
        SocketAddr::V6(v6) => (USER_IP6, v6.ip().octets().to_vec()),
    };
    let address = octets.as_chunks().0.iter().copied().map(u32::from_ne_bytes);
    (start..).step_by(4).zip(address).chain([(USER_PORT, endpoint.port().to_be().into())]).collect()
}
