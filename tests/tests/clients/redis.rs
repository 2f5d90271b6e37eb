//! redis-cli, against a real Redis.

use std::net::IpAddr;

use enforcer_tests::address::{PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::{libraries, packaged};

use crate::support::*;

fn stores_a_key(option: &str, name: &str, address: IpAddr) {
    let [redis, cli] = ["redis-server", "redis-cli"]
        .map(|program| packaged(&format!("usr/bin/{program}")).display().to_string())
        .map(|program| format!("env LD_LIBRARY_PATH={} {program}", libraries()));
    in_both_modes(|scene| {
        let server = format!("{redis} --protected-mode no --save ''");
        let _server = Server::start(scene, (address, 6379).into(), &server);
        let client = format!("{cli} -h {name} set key {CONTENT} >&2; {cli} -h {name} get key");
        scene.confine(option, &client);
        assert_eq!(scene.prepare(&format!("{cli} -h {address} get key")).trim_end(), CONTENT);
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn redis_cli_works() {
    for option in ["--allow-host=tcp://site.test:6379", "--allow-host=site.test:6379"] {
        stores_a_key(option, "site.test", PUBLIC_V4);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn redis_cli_reaches_an_internal_host() {
    stores_a_key("--allow-internal-host=tcp://db.test:6379", "db.test", PRIVATE_V4);
}
