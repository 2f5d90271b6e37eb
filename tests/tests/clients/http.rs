//! Clients that fetch one page.

use enforcer_tests::address::{PUBLIC_V4, PUBLIC_V6};
use enforcer_tests::tool;

use crate::support::*;

const CURL: &str = "curl -fsS https://site.test/file";
pub const NODE_FETCH: &str =
    r#"node -e 'fetch("https://site.test/file").then(answer => answer.text()).then(console.log)'"#;

/// Checks that `client` prints the site's one file.
#[track_caller]
pub fn fetches(scene: &mut Scene, client: &str) {
    let site = Website::https(scene);
    scene.confine(HTTPS, client);
    site.assert_served("/file");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn curl_works() {
    in_both_modes(|scene| fetches(scene, CURL));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn curl_works_over_ipv6() {
    in_both_modes(|scene| {
        scene.put_site_at(&[PUBLIC_V6]);
        let site = Website::https_at(scene, PUBLIC_V6);
        scene.confine(HTTPS, CURL);
        site.assert_served("/file");
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn curl_works_without_tls() {
    in_both_modes(|scene| {
        let site = Website::http(scene, PUBLIC_V4);
        scene.confine(HTTP, "curl -fsS http://site.test/file");
        site.assert_served("/file");
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_systems_node_works() {
    in_both_modes(|scene| fetches(scene, NODE_FETCH));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn aiohttp_works() {
    let client = r#"python3 -c '
import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session, session.get("https://site.test/file") as answer:
        print(await answer.text())
asyncio.run(main())'"#;
    in_both_modes(|scene| {
        scene.use_python_libraries();
        fetches(scene, client);
    });
}

/// Most public names have both kinds of address, and many hosts have no route for IPv6.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_name_works_though_only_one_of_its_address_families_has_a_route() {
    let urllib = r#"python3 -c '
import urllib.request
print(urllib.request.urlopen("https://site.test/file").read().decode())'"#;
    for reachable in [PUBLIC_V4, PUBLIC_V6] {
        in_both_modes(|scene| {
            scene.put_site_at(&[PUBLIC_V4, PUBLIC_V6]);
            let site = Website::https_at(scene, reachable);
            for client in [CURL, urllib] {
                scene.confine(HTTPS, client);
            }
            assert_eq!(site.requests(), ["GET /file"; 2]);
        });
    }
}

/// Unlike glibc's, musl's resolver asks from an unconnected socket, and checks who answered.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_static_musl_client_works_over_ipv4_and_ipv6() {
    let compiler = tool("musl-gcc", "musl-tools");
    for address in [PUBLIC_V4, PUBLIC_V6] {
        in_both_modes(|scene| {
            scene.lab.write("get.c", include_str!("support/get.c"));
            scene.prepare(&format!("{} -static -o home/get get.c", compiler.display()));
            scene.put_site_at(&[address]);
            let site = Website::http(scene, address);
            scene.confine(HTTP, "./get site.test /file >answer; tail -n 1 answer");
            site.assert_served("/file");
        });
    }
}
