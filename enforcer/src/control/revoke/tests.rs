//! The revoker's decisions, on made-up sockets and with the real verdict function. No root is needed.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::io;

use bytemuck::Zeroable;
use enforcer_common::flow::{ESTABLISHED, InForce, LISTEN, SYN_SENT};
use enforcer_common::state::{Anchor, Binding, SocketState};
use enforcer_common::table::{Block, Grant, TableId};
use enforcer_common::{Address, Class, Decision, Destination, Facts, Reason, TCP, Tables, UDP};
use linux::cgroup::Cgroup;
use linux::sockets::Socket;

use super::coverage::Coverage;
use super::decide::{Policies, denied, still_connected};
use super::outcomes::Outcomes;

const BROKER: &str = "10.0.0.1:3128";
const OTHER: &str = "192.0.2.1:443";
/// Cgroup ids. `/outer/anchor` has the children `first` and `second`.
const OUTER: u64 = 1;
const ANCHOR: u64 = 2;
const FIRST: u64 = 3;
const SECOND: u64 = 4;
const NAMES: [&str; 5] =
    ["/", "/outer", "/outer/anchor", "/outer/anchor/first", "/outer/anchor/second"];
/// Table ids. The first allows TCP to the broker, and the second has been emptied by a reload.
const BROKER_ONLY: TableId = 1;
const EMPTIED: TableId = 2;

struct Table(TableId);

impl Tables for Table {
    fn endpoint(&self, destination: &Destination) -> Option<Reason> {
        (*destination == tcp_to(BROKER)).then_some(Reason::BROKER)
    }

    fn block(&self, _: &Address) -> Option<Block> {
        (self.0 == BROKER_ONLY).then(|| Block { class: Class::PUBLIC, ..Block::zeroed() })
    }

    fn grant(&self, _: u32, _: u8, _: u16) -> Option<Grant> {
        None
    }

    fn is_host(&self, _: &Address) -> bool {
        false
    }
}

#[derive(Default)]
struct Host {
    coverage: Coverage,
    /// What each anchor enforces after no verdict, after one, and so on. The last entry lasts.
    history: HashMap<u64, Vec<Option<InForce>>>,
    verdicts: Cell<usize>,
    recent: HashMap<u64, Destination>,
    is_unreadable: bool,
}

impl Policies for Host {
    fn in_force(&self, anchor: u64) -> io::Result<Option<InForce>> {
        let history = &self.history[&anchor];
        Ok(history[self.verdicts.get().min(history.len() - 1)])
    }

    fn judge(&self, table: TableId, asked: &Destination, facts: Facts) -> io::Result<Decision> {
        if self.is_unreadable {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        self.verdicts.set(self.verdicts.get() + 1);
        Ok(enforcer_common::judge(&Table(table), asked, facts))
    }

    fn own_broker(&self, _: u32) -> io::Result<Option<enforcer_common::broker::BrokerAddress>> {
        Ok(None)
    }

    fn recent_broker(&self, cookie: u64) -> io::Result<Option<Destination>> {
        Ok(self.recent.get(&cookie).copied())
    }
}

impl Host {
    /// `/outer/anchor` is covered with these flags of a [`Binding`].
    fn new(flags: u32, quarantined: &[u64]) -> Self {
        let mut host = Self::default();
        host.cover(ANCHOR, flags, &[&[ANCHOR], &[FIRST], &[SECOND]], quarantined);
        host
    }

    fn cover(&mut self, anchor: u64, flags: u32, branches: &[&[u64]], quarantined: &[u64]) {
        let policy = in_force(anchor, BROKER_ONLY, flags, 2);
        let quarantines: BTreeMap<_, _> = quarantined.iter().map(|&id| (id, 0)).collect();
        let cgroup = |&id: &u64| Cgroup { name: NAMES[id as usize].into(), id, path: "".into() };
        for branch in branches {
            let cgroups = branch.iter().map(cgroup).collect();
            self.coverage.add_branch((anchor, policy.binding), branch[0], cgroups, &quarantines);
        }
        self.history.insert(anchor, vec![Some(policy)]);
    }

    /// The lines that the user would read if every abort succeeded.
    fn revoke(&self, sockets: &[Socket]) -> Vec<String> {
        let mut outcomes = Outcomes::default();
        for denied in denied(sockets, &self.coverage, self).unwrap() {
            outcomes.add_flow(&denied, None);
        }
        self.lines(outcomes)
    }

    fn lines(&self, outcomes: Outcomes) -> Vec<String> {
        let list = outcomes.into_list(&self.coverage, |_| Ok("agent".into())).unwrap();
        list.iter().map(ToString::to_string).collect()
    }
}

fn in_force(cgroup: u64, table: TableId, flags: u32, generation: u32) -> InForce {
    let sides = [Binding { table, flags, ..Binding::zeroed() }; 2];
    InForce::new(generation, &Anchor { cgroup, sides, ..Anchor::zeroed() })
}

fn tcp_to(address: &str) -> Destination {
    Destination::of(address.parse().unwrap(), TCP)
}

fn socket(cgroup: u64, protocol: u8, state: u32, local: &str, peer: &str) -> Socket {
    let (local, peer) = (local.parse().unwrap(), peer.parse().unwrap());
    let mut socket = Socket::described(protocol, state as u8, local, peer);
    socket.cgroup = Some(cgroup);
    socket
}

fn client(cgroup: u64, peer: &str) -> Socket {
    socket(cgroup, TCP, ESTABLISHED, "10.0.0.2:40000", peer)
}

fn with_state(socket: Socket, change: impl FnOnce(&mut SocketState)) -> Socket {
    let mut state = SocketState::zeroed();
    change(&mut state);
    socket.with_storage(Some(state))
}

fn owned_by(workload: u64, socket: Socket) -> Socket {
    with_state(socket, |state| state.marks[0].owner = workload)
}

fn aborted(workload: u64, peer: &str) -> String {
    format!("{}: aborted 1 tcp flow to {peer}", NAMES[workload as usize])
}

#[test]
fn only_connected_sockets_of_covered_cgroups_to_denied_addresses_are_aborted() {
    let sockets = [
        client(FIRST, BROKER),
        client(FIRST, OTHER),
        socket(SECOND, TCP, SYN_SENT, "10.0.0.2:40001", OTHER),
        socket(FIRST, UDP, ESTABLISHED, "10.0.0.2:40002", BROKER),
        socket(FIRST, TCP, LISTEN, "0.0.0.0:80", "0.0.0.0:0"),
        client(OUTER, OTHER),
    ];
    let expected = [
        "/outer/anchor: aborted 1 udp flow to 10.0.0.1:3128",
        "/outer/anchor: aborted 2 tcp flows to 192.0.2.1:443",
    ];
    assert_eq!(Host::new(0, &[]).revoke(&sockets), expected);
}

#[test]
fn a_rewritten_socket_is_judged_by_the_address_that_it_asked_for() {
    let mut host = Host::new(0, &[]);
    let asking =
        |asked, peer| with_state(client(FIRST, peer), |state| state.connected = tcp_to(asked));
    assert!(host.revoke(&[asking(BROKER, OTHER)]).is_empty());
    assert_eq!(host.revoke(&[asking(OTHER, BROKER)]), [aborted(ANCHOR, OTHER)]);
    host.recent.insert(0, tcp_to(BROKER));
    assert!(host.revoke(&[client(FIRST, OTHER)]).is_empty());
}

#[test]
fn audit_mode_aborts_nothing_but_a_quarantined_workload_and_that_loses_its_broker_too() {
    let sockets = [client(FIRST, BROKER), client(SECOND, OTHER)];
    let audit = |quarantined| Host::new(Binding::AUDIT, quarantined);
    assert!(audit(&[]).revoke(&sockets).is_empty());
    assert_eq!(audit(&[]).coverage.all_restricted().count(), 0);
    assert_eq!(audit(&[FIRST]).revoke(&sockets), [aborted(FIRST, BROKER)]);
    assert_eq!(audit(&[FIRST]).coverage.all_restricted().count(), 1);
    assert_eq!(
        audit(&[ANCHOR]).revoke(&sockets),
        [aborted(ANCHOR, BROKER), aborted(ANCHOR, OTHER)]
    );
}

#[test]
fn a_flow_is_aborted_once_under_the_innermost_anchor_that_denies_it() {
    for (inner_flags, named) in [(0, ANCHOR), (Binding::AUDIT, OUTER)] {
        let mut host = Host::new(inner_flags, &[]);
        host.cover(OUTER, 0, &[&[OUTER], &[ANCHOR, FIRST, SECOND]], &[]);
        assert_eq!(host.revoke(&[client(FIRST, OTHER)]), [aborted(named, OTHER)]);
    }
}

#[test]
fn an_accepted_connection_lasts_only_while_inbound_is_allowed() {
    let accepted = [with_state(client(FIRST, OTHER), |state| state.flags = SocketState::ACCEPTED)];
    let inbound = Host::new(Binding::INBOUND, &[]);
    assert!(inbound.revoke(&accepted).is_empty());
    assert_eq!(inbound.revoke(&[client(FIRST, OTHER)]), [aborted(ANCHOR, OTHER)]);
    assert_eq!(Host::new(0, &[]).revoke(&accepted), [aborted(ANCHOR, OTHER)]);
}

#[test]
fn own_loopback_keeps_a_flow_to_the_same_workload_and_not_to_its_sibling() {
    const SERVER: &str = "127.0.0.1:8080";
    const CALLER: &str = "127.0.0.1:40000";
    let host = Host::new(Binding::CHILDREN | Binding::OWN_LOOPBACK, &[]);
    let caller = |protocol| owned_by(FIRST, socket(FIRST, protocol, ESTABLISHED, CALLER, SERVER));
    let listener = |owner| owned_by(owner, socket(owner, TCP, LISTEN, "0.0.0.0:8080", "0.0.0.0:0"));
    let other_end = |owner| owned_by(owner, socket(owner, TCP, ESTABLISHED, SERVER, CALLER));
    assert!(host.revoke(&[caller(TCP), listener(FIRST)]).is_empty());
    assert!(host.revoke(&[caller(TCP), other_end(FIRST)]).is_empty());
    assert_eq!(host.revoke(&[caller(TCP), listener(SECOND)]), [aborted(FIRST, SERVER)]);
    // The socket at the other end outranks whoever listens on the port now.
    assert_eq!(
        host.revoke(&[caller(TCP), other_end(SECOND), listener(FIRST)]),
        [aborted(FIRST, SERVER), aborted(SECOND, CALLER)]
    );
    assert!(host.revoke(&[caller(UDP)]).is_empty());
}

#[test]
fn a_socket_of_a_removed_cgroup_is_found_by_the_workload_in_its_state() {
    let (host, orphan) = (Host::new(Binding::CHILDREN, &[]), || client(99, OTHER));
    assert_eq!(host.revoke(&[owned_by(FIRST, orphan())]), [aborted(FIRST, OTHER)]);
    assert!(host.revoke(&[orphan()]).is_empty());
}

#[test]
fn a_table_that_is_emptied_while_it_is_read_aborts_no_allowed_flow() {
    let after = |history: Vec<_>, peer| {
        let mut host = Host::new(0, &[]);
        host.history.insert(ANCHOR, history);
        host.revoke(&[client(FIRST, peer)])
    };
    let emptied = |generation| Some(in_force(ANCHOR, EMPTIED, 0, generation));
    let reloaded = || vec![emptied(2), Some(in_force(ANCHOR, BROKER_ONLY, 0, 3))];
    assert!(after(reloaded(), BROKER).is_empty());
    assert_eq!(after(reloaded(), OTHER), [aborted(ANCHOR, OTHER)]);
    assert!(after(vec![emptied(2), None], OTHER).is_empty(), "it was detached");
    assert!(after((2..100).map(emptied).collect(), BROKER).is_empty(), "reloads never stopped");
}

#[test]
fn a_table_that_cannot_be_read_is_an_error_and_no_denial() {
    let host = Host { is_unreadable: true, ..Host::new(0, &[]) };
    assert!(denied(&[client(FIRST, OTHER)], &host.coverage, &host).is_err());
}

#[test]
fn a_socket_that_could_not_be_aborted_is_reported_unless_it_has_closed_or_moved() {
    let host = Host::new(0, &[]);
    let numbered = |cookie, peer| {
        let mut socket = client(FIRST, peer);
        socket.cookie = cookie;
        socket
    };
    let sockets = [1, 2, 3].map(|cookie| numbered(cookie, OTHER));
    let not_found = denied(&sockets, &host.coverage, &host).unwrap();
    let mut outcomes = Outcomes::default();
    for denied in still_connected(not_found, &[numbered(1, OTHER), numbered(2, BROKER)]) {
        outcomes.add_flow(&denied, Some("no module".into()));
        outcomes.add_unjudged([&denied.workload, &denied.workload], "no access");
    }
    let expected = [
        "/outer/anchor: any revoked flow is stopped but not aborted: no access",
        "/outer/anchor: stopped 1 tcp flow to 192.0.2.1:443, but could not abort: no module",
    ];
    assert_eq!(host.lines(outcomes), expected);
}
