//! Who the command is, and what its environment tells it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use enforcer_tests::{Lab, Run, address, succeed};

use crate::support::run::{NOBODY, outcome, shell};

#[test]
#[ignore = "needs root"]
fn the_command_has_no_capabilities_and_can_gain_none() {
    let lab = Lab::new();
    let script = "grep -E '^(Uid|Gid|Cap|NoNewPrivs)' /proc/self/status";
    let none = "\t0000000000000000\n";

    let status = succeed(&mut shell(&lab.run(), script));
    let ids = format!("\t{NOBODY}").repeat(4);
    let sets = ["Inh", "Prm", "Eff", "Bnd", "Amb"].map(|set| format!("Cap{set}:{none}")).concat();
    assert_eq!(status, format!("Uid:{ids}\nGid:{ids}\n{sets}NoNewPrivs:\t1\n"));

    let control = succeed(lab.command("sh").args(["-c", script]));
    assert!(!control.contains(&format!("CapEff:{none}")), "{control}");
}

#[test]
#[ignore = "needs root"]
fn the_account_is_the_named_user_else_the_sudo_caller_else_nobody() {
    let lab = Lab::new();
    let script = "echo $(id -u) $(id -G) $USER $HOME";
    let caller = [("SUDO_UID", "54321"), ("SUDO_GID", "54322"), ("HOME", "/root")];

    let named = lab.run().arg("--user").arg("54323:54324");
    assert_eq!(succeed(shell(&named, script).envs(caller)), "54323 54324 54323 /\n");
    assert_eq!(succeed(shell(&lab.run(), script).envs(caller)), "54321 54322 54321 /\n");
    assert_eq!(succeed(shell(&lab.run(), "id -u").env("SUDO_UID", "0")), format!("{NOBODY}\n"));
}

#[test]
#[ignore = "needs root"]
fn root_is_refused_as_the_account() {
    let lab = Lab::new();
    let (code, complaint) = outcome(&mut lab.run().arg("--user").arg("root").command("true"));
    assert_eq!(code, Some(125));
    assert!(complaint.contains("as root") && complaint.contains("help:"), "{complaint}");
    succeed(&mut lab.run().arg("--user").arg("nobody").command("true"));
}

#[test]
#[ignore = "needs root"]
fn a_policy_that_the_account_could_write_is_refused() {
    let lab = Lab::new();
    let policy = lab.write("policies/p.toml", "version = 1\n[profiles.p]\n");
    let run = lab.run().arg("--policy").arg(&policy).arg("--profile").arg("p");
    let assert_refused = || {
        let (code, complaint) = outcome(&mut run.command("true"));
        assert_eq!(code, Some(125), "{complaint}");
        assert!(complaint.contains("p.toml") && complaint.contains("help:"), "{complaint}");
    };

    for path in [&policy, policy.parent().unwrap()] {
        succeed(&mut run.command("true"));
        chown(path, Some(NOBODY), None).unwrap();
        assert_refused();
        chown(path, Some(0), None).unwrap();
    }
    fs::set_permissions(&policy, Permissions::from_mode(0o666)).unwrap();
    assert_refused();
}

#[test]
#[ignore = "needs root"]
fn proxy_variables_name_the_first_broker_and_nothing_else() {
    let lab = Lab::new();
    let [first, second] = [address::LOOPBACK_V6, address::LOOPBACK_V4].map(|ip| lab.local(ip));
    let proxies = |run: Run| {
        let stale = ["https_proxy", "NO_PROXY", "npm_config_proxy"].map(|name| (name, "stale"));
        let listing = succeed(run.command("env").envs(stale));
        let mut lines: Vec<_> = listing.lines().map(String::from).collect();
        lines.retain(|line| line.to_lowercase().contains("proxy="));
        lines.sort();
        lines
    };

    let url = format!("http://{}", first.address());
    let mut expected = vec!["NODE_USE_ENV_PROXY=1".to_owned(), format!("npm_config_proxy={url}")];
    for name in ["all_proxy", "http_proxy", "https_proxy"] {
        expected.extend([format!("{name}={url}"), format!("{}={url}", name.to_uppercase())]);
    }
    expected.sort();
    assert_eq!(proxies(lab.run().broker(first.address()).broker(second.address())), expected);

    let own = proxies(lab.run().broker(first.address()).arg("--own-loopback"));
    assert!(own.contains(&"no_proxy=localhost,127.0.0.1,::1".into()), "{own:?}");
    assert_eq!(proxies(lab.run()), [""; 0]);
}
