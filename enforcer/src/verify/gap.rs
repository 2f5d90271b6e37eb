//! The ways around the boundary that `verify` knows, and the remedy for each.

use std::collections::BTreeSet;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GapKind {
    OutsideSocket,
    UnknownSocket,
    UnhookedSocket,
    Root,
    Capability,
    WritableCgroup,
    DaemonSocket,
    OwnNetworkStack,
    OpenListener,
    Unchecked,
}

/// One finding in one workload.
#[derive(Clone, Debug)]
pub struct Gap {
    pub kind: GapKind,
    /// It may hold names that the workload chose.
    pub detail: String,
    /// The id and name of each process that it is true of.
    pub processes: BTreeSet<(u32, String)>,
}

impl GapKind {
    pub fn fix(self) -> &'static str {
        match self {
            Self::OutsideSocket => {
                "no hook of this workload sees it: start the process inside the cgroup, and pass \
                 it no socket"
            }
            Self::UnknownSocket => {
                "if the socket was inherited or passed in, no hook sees it: close it before the \
                 workload starts"
            }
            Self::UnhookedSocket => {
                "close it, and forbid its kind: RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 \
                 AF_NETLINK and PrivateDevices=yes, or `enforcer run`"
            }
            Self::Root => {
                "root owns the files that control its confinement: use an unprivileged account, \
                 or a user namespace"
            }
            Self::Capability => "drop it: CapabilityBoundingSet= in a unit, or --cap-drop=ALL",
            Self::WritableCgroup => {
                "it could move itself out: mount cgroups read-only (ProtectControlGroups=yes), \
                 and delegate no cgroup above it to its user"
            }
            Self::DaemonSocket => {
                "that daemon would act for it from outside: hide the socket (InaccessiblePaths=), \
                 or take away the user's access"
            }
            Self::OwnNetworkStack => {
                "its guest's packets can leave with no socket of the host: run `enforcer` in the \
                 guest, or filter the guest's interface"
            }
            Self::OpenListener => {
                "whoever connects can talk to it: listen on loopback, set `inbound = false`, or \
                 filter the port at the host"
            }
            Self::Unchecked => "run `verify` as root, in the host's PID namespace",
        }
    }
}
