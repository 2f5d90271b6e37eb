//! Constant probing, while a test does its worst to the daemon.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::{EPERM, GREETING, Listener, Probe, Protocol, eventually};

use crate::support::fleet::Fleet;
use crate::support::scene::assert_silent;

/// Denied attempts in a row, made at the probe's full speed.
const BURST: u32 = 8;

/// The probing, as the work that runs beside it sees it.
#[derive(Default)]
pub struct Traffic {
    rounds: AtomicUsize,
    over: AtomicBool,
}

impl Traffic {
    /// Returns once a whole round of probes has been made since the call.
    #[track_caller]
    pub fn await_round(&self) {
        let target = self.rounds.load(Relaxed) + 2;
        eventually("a round of probes", || {
            assert!(!self.over.load(Relaxed), "the probing has failed");
            (self.rounds.load(Relaxed) >= target).then_some(())
        });
    }
}

/// Ends the probing when either side returns or panics.
struct StopOnDrop<'a>(&'a Traffic);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, Relaxed);
    }
}

/// Does `work` while a confined agent keeps trying the sites, the broker, and a listener that a
/// rule allows. Every attempt must get its right verdict, and one flow to the broker must last.
/// The listeners must be unused so far.
pub fn under_probing(
    fleet: &Fleet,
    agent: &mut Probe,
    allowed: &Listener,
    work: impl FnOnce(&Traffic),
) {
    let (broker, by_rule) = (fleet.broker.address(), allowed.address());
    let sites = [fleet.site.address(), fleet.site_v6.address()];
    let lasting = agent.socket(Tcp, broker);
    assert_eq!(agent.connect(lasting, broker), Ok(()));

    let traffic = Traffic::default();
    thread::scope(|scope| {
        scope.spawn(|| {
            let _stop = StopOnDrop(&traffic);
            while !traffic.over.load(Relaxed) {
                for site in sites {
                    for protocol in Protocol::BOTH {
                        let all_denied = BTreeMap::from([(EPERM as i32, BURST)]);
                        assert_eq!(agent.flood(protocol, site, BURST), all_denied, "to {site}");
                    }
                    assert_eq!(agent.reach_unconnected(site), Err(EPERM), "to {site}");
                }
                assert_eq!(agent.reach(Tcp, broker), Ok(()), "a new flow to the broker");
                assert_eq!(agent.reach(Udp, by_rule), Ok(()), "a new flow that a rule allows");
                assert_eq!(agent.exchange(lasting), Ok(()), "the lasting flow");
                traffic.rounds.fetch_add(1, Relaxed);
            }
        });
        let _stop = StopOnDrop(&traffic);
        traffic.await_round();
        work(&traffic);
        traffic.await_round();
    });

    let rounds = traffic.rounds.into_inner();
    println!("{rounds} rounds of probes");
    assert_silent(&fleet.site);
    assert_silent(&fleet.site_v6);
    assert_eq!(allowed.received().udp.len(), rounds);
    let flows = fleet.broker.received().tcp;
    assert_eq!((flows[0].len(), flows.len()), (rounds * GREETING.len(), rounds + 1));
}
