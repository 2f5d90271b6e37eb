//! SIGHUP reloads the standalone broker, and SIGTERM drains it.

use std::io::{Read, Write};
use std::net::TcpStream;

use enforcer_tests::address::{OTHER_PUBLIC_V4, PUBLIC_V4};
use enforcer_tests::broker::{Broker, tunnel};
use enforcer_tests::eventually;
use nix::sys::signal::Signal;

use crate::support::*;

const BOTH: &str = "[tenants.one]\nallow_hosts = ['site.test:5432', 'other.test:5432']\n";

fn echoes(stream: &mut TcpStream) -> bool {
    stream.write_all(b"hello").and_then(|()| stream.read_exact(&mut [0; 5])).is_ok()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_keeps_tokens_and_ends_only_the_tunnels_whose_rule_is_gone() {
    let web = Web::new();
    let _databases = [PUBLIC_V4, OTHER_PUBLIC_V4].map(|it| web.lab.remote_at((it, 5432).into()));
    let broker = web.broker(&(BOTH.to_owned() + &neighbour(&web)));
    let [mut kept, mut ended] =
        ["site.test:5432", "other.test:5432"].map(|it| tunnel(Broker::ADDRESS, it).unwrap());
    assert!(echoes(&mut kept) && echoes(&mut ended));

    broker.reload("[tenants.one]\nalow_hosts = []");
    broker.await_complaint("alow_hosts");
    assert!(echoes(&mut kept) && echoes(&mut ended));

    broker.reload(&format!("[tenants.one]\nallow_hosts = ['site.test:5432']\n{}", neighbour(&web)));
    assert!(!matches!(ended.read(&mut [0]), Ok(1..)));
    assert!(echoes(&mut kept) && tunnel(Broker::ADDRESS, "other.test:5432").is_err());
    assert_eq!(
        broker.ask(&format!("GET http://site.test/\n{NEIGHBOUR}"), ""),
        (200, "a page".into())
    );
    drop(kept);
    assert_eq!(broker.stop().of_type("request").count(), 4);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stop_takes_no_new_connection_and_waits_for_open_tunnels_up_to_its_limit() {
    let web = Web::new();
    let _database = web.lab.remote_at((PUBLIC_V4, 5432).into());
    for seconds in [3600, 1] {
        let broker = web.broker(&format!("limits.drain_seconds = {seconds}\n{BOTH}"));
        let mut open = tunnel(Broker::ADDRESS, "site.test:5432").unwrap();
        assert!(echoes(&mut open));
        broker.signal(Signal::SIGTERM);
        eventually("the port to close", || TcpStream::connect(Broker::ADDRESS).err());
        if seconds > 1 {
            assert!(echoes(&mut open));
            drop(open);
        }
        assert_eq!(requests(&broker.await_end()), ["allow allow_rule site.test"]);
    }
}
