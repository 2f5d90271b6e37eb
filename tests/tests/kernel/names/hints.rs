//! Each refusal under `run` is shown, and its hint works when followed.

use enforcer_tests::address::{LOOPBACK_V4, PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::site::{Site, respond};

use crate::support::names::*;

/// The options in the hints of this output.
fn hinted(stderr: &str) -> Vec<String> {
    let hint = stderr.lines().find_map(|line| line.split_once("hint: ")).map_or("", |it| it.1);
    let words: Vec<_> = hint.split([' ', ',']).collect();
    let option = words.windows(2).find(|pair| pair[0].starts_with("--allow"));
    option
        .unwrap_or_else(|| panic!("no hint in {stderr}"))
        .iter()
        .map(|it| it.to_string())
        .collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn following_the_hints_opens_what_was_asked_for() {
    let named = Named::new();
    let page = |_: &str, stream: &mut std::net::TcpStream| respond(stream, "200 OK", "a page");
    let _sites = [(PUBLIC_V4, 80), (PUBLIC_V4, 8080), (PRIVATE_V4, 80)]
        .map(|at| Site::start(&named.lab, at.into(), page));
    let local = named.lab.local_at((LOOPBACK_V4, 8000).into());
    named.lab.cover("hosts", "127.0.0.1 localhost\n");
    named.lab.cover("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
    let talk = |host: &str, port: u16| {
        format!(
            "python3 -c \"import socket; s = socket.create_connection(('{host}', {port})); s.send(b'a page'); print(end=s.recv(9).decode())\""
        )
    };
    let urls = ["db.test", "db.test:8080", "private.test", "10.0.0.5", "192.175.48.77:8080"];
    let scripts =
        urls.iter().flat_map(|url| ["", "direct "].map(|how| format!("{how}curl -s {url}")));
    let others = [
        talk("db.test", PORT),
        talk("private.test", PORT),
        talk("localhost", local.address().port()),
    ];
    for script in scripts.chain(others) {
        let mut options = vec!["--allow-host=other.test".to_owned()];
        // A look-up does not tell the port, and a refused name has no address yet.
        let is_open = (0..4).any(|_| {
            let outcome =
                shell(&options.iter().fold(named.lab.run(), |run, it| run.arg(it)), &script);
            if outcome.stdout != "a page" {
                options.extend(hinted(&outcome.stderr));
            }
            outcome.stdout == "a page"
        });
        assert!(is_open, "{script} with {options:?}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_port_that_the_kernel_denies_the_broker_is_a_denial_with_its_cause() {
    let named = Named::new();
    let outer = named.lab.cgroup_root().child("/outer");
    named.lab.apply("version = 1\n[profiles.outer]\ncgroups = ['/outer']\nallow = [{ to = '127.0.0.1' }]\nresolvers = ['10.0.0.2']\n");
    let mut run = named.lab.command_in(&outer, named.lab.enforcer_path());
    let log = named.lab.directory().join("log");
    run.args(["run", "--user=nobody", "--allow-host=http://db.test:5432", "--log"]).arg(&log);
    let outcome = enforcer_tests::Outcome::of(run.args(["--", "curl", "-s", "db.test:5432"]));
    assert!(
        outcome.stdout.contains("kernel_denied") && outcome.stderr.contains("hint"),
        "{outcome:#?}"
    );
    assert_eq!(
        judged(&enforcer_tests::Records::read(&log), "request"),
        ["deny kernel_denied db.test"]
    );
    assert!(named.db.received().is_empty() && named.db_v6.received().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_hint_keeps_the_rules_port_raises_no_false_alarm_and_offers_no_rule_for_a_proxy() {
    let named = Named::new();
    let said = |site: &str, script: &str| {
        shell(&named.lab.run().arg(format!("--allow-host={site}")), script).stderr
    };
    let internal = said("tcp://private.test:5432", "direct curl -s private.test:5432");
    assert_eq!(hinted(&internal), ["--allow-internal-host", "tcp://private.test:5432"]);
    assert!(!internal.contains("rebinding"), "{internal}");
    let other_port = said("db.test", "direct curl -s https://db.test:8443");
    assert_eq!(hinted(&other_port), ["--allow-host", "db.test:8443"]);
    assert!(other_port.matches("hint").count() <= 2, "{other_port}");
    let proxy = said("other.test", "direct curl -s -x other.test:3128 db.test");
    assert!(proxy.contains("a rule for a proxy opens every site"), "{proxy}");
}
