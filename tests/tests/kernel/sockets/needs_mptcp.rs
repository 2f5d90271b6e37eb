//! Multipath TCP is judged as TCP.

use enforcer_tests::EPERM;
use enforcer_tests::Protocol::Tcp;
use libc::{IPPROTO_MPTCP, SOCK_STREAM};

use crate::support::scene::{Family, Scene};
use crate::support::socket_types::require;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn mptcp_connect_fails_at_once() {
    for family in Family::each() {
        let mut scene = Scene::new(family);
        require(&scene, "MPTCP", SOCK_STREAM, IPPROTO_MPTCP);
        let Scene { ref mut agent, allowed, denied, .. } = scene;
        let [first, second] = [(); 2].map(|()| agent.open(denied, SOCK_STREAM, IPPROTO_MPTCP));
        assert_eq!(agent.connect(first.unwrap(), denied), Err(EPERM));
        assert_eq!(agent.connect(second.unwrap(), allowed), Ok(()));
        assert_eq!(agent.exchange(second.unwrap()), Ok(()));
        scene.finish_even(Tcp, 1);
    }
}
