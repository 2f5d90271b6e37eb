//! The daemon keeps the `host` class current, so that `public` never opens the host itself.

use enforcer_tests::Protocol::Udp;
use enforcer_tests::{EPERM, eventually};

use crate::support::fleet::{Fleet, reaches};
use crate::support::scene::Family;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_address_is_closed_while_the_host_has_it_and_no_longer() {
    for family in [Family::V4, Family::V6] {
        let fleet = Fleet::new();
        let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
        let daemon = lab.daemon(&fleet.policy("allow = [{ to = \"public\" }]"));
        let own = lab.local(family.other_public());
        let to = own.address();
        // Connecting a UDP socket gets a verdict and sends nothing.
        let socket = agent.socket(Udp, to);
        eventually("the address to close", || {
            (agent.connect(socket, to) == Err(EPERM)).then_some(())
        });
        assert!(!reaches(&mut agent, &own));
        fleet.assert_open(&mut agent);

        drop(own);
        lab.remove_local_address(to.ip());
        let moved = lab.remote_at(to);
        let socket = agent.socket(Udp, to);
        eventually("the address to open", || agent.connect(socket, to).ok());
        assert!(reaches(&mut agent, &moved));
        assert!(daemon.stop().about(Udp, to).contains(&"deny prohibited_class host".to_owned()));
    }
}
