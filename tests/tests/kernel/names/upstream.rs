//! Host rules behind a corporate proxy.

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::dns::{NameServer, Scripted};
use enforcer_tests::site::{Site, respond};
use enforcer_tests::{Outcome, Squid};

use crate::support::names::*;

fn site(named: &Named) -> Site {
    Site::start(&named.lab, (PUBLIC_V4, 80).into(), |_, stream| respond(stream, "200 OK", "a page"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_run_chains_through_the_callers_proxy_and_heeds_no_proxy() {
    let named = Named::new();
    let site = site(&named);
    let _squid = Squid::start_with(&named.lab, Some(RESOLVER.ip()), |it| named.lab.command(it));
    let mut run = named.lab.run();
    for name in ["db.test", "neighbour.test", "private.test"] {
        run = run.arg(format!("--allow-host=http://{name}"));
    }
    let script = "curl -s db.test; env -i /usr/bin/curl -s db.test; curl -s neighbour.test private.test; env";
    let mut command = run.command("sh");
    command.args(["-c", script]).env("no_proxy", "neighbour.test");
    let outcome =
        Outcome::of(command.env("http_proxy", format!("http://me:hunter2@{}", Squid::ADDRESS)));
    assert!(outcome.stdout.starts_with(&"a page".repeat(3)), "{outcome:#?}");
    assert!(outcome.stdout.contains("prohibited_class"), "{outcome:#?}");
    assert!(outcome.stderr.contains(&Squid::ADDRESS.to_string()), "{outcome:#?}");
    assert!(!format!("{outcome:?}{:?}", run.records()).contains("hunter2"));
    let by_squid: Vec<_> = site.requests().iter().map(|it| it.contains("squid")).collect();
    assert_eq!(by_squid, [true, true, false]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn behind_a_proxy_with_a_short_name_and_no_dns_a_client_gets_a_made_up_address() {
    let named = Named::new();
    let site = site(&named);
    let _squid = Squid::start_with(&named.lab, Some(RESOLVER.ip()), |it| named.lab.command(it));
    let mut inside = Scripted::start(&named.lab, "10.0.0.3:53".parse().unwrap());
    inside.publish(enforcer_tests::dns::Zone::of("proxy.corp.test", &[Squid::ADDRESS.ip()]));
    named.lab.cover("resolv.conf", "nameserver 10.0.0.3\nsearch corp.test\n");
    let keys = "allow_hosts = ['http://db.test']\n[broker]\nupstream = 'http://proxy:3128'";
    let _daemon = named.lab.daemon(&policy(keys));
    let mut agent = named.agent("/agents/a");
    assert!(look_up(&mut agent, "db.test")[0].to_string().starts_with("198.1"));
    assert!(look_up(&mut agent, "neighbour.test").is_empty());
    let mut curl = named.lab.command_in(&named.lab.cgroup_root().child("/agents/a"), "curl");
    assert_eq!(Outcome::of(curl.args(["-sS", "db.test"])).succeeded(), "a page");
    assert!(matches!(&site.requests()[..], [it] if it.contains("squid")));
}
