//! The Kubernetes client is replaced if it hangs, and a credential plugin inherits its limits.

use std::fs;
use std::path::Path;
use std::time::Duration;

use enforcer_tests::{Daemon, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::fleet::Fleet;

fn start(fleet: &Fleet, state_dir: &Path, kubeconfig: &Path) -> Daemon {
    let lab = &fleet.lab;
    lab.set_policy(&fleet.policy(""));
    let mut command = lab.command(lab.enforcer_path());
    command.env("ENFORCER_STATE_DIR", state_dir).env("KUBECONFIG", kubeconfig);
    let daemon = lab.launch().through(command).arg("--node=lab").start();
    daemon.await_health(200);
    daemon
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_that_hangs_is_replaced_and_an_idle_one_is_not() {
    let fleet = Fleet::new();
    let (api, mut agent) = (fleet.lab.api_server(vec![]), fleet.agent("/agents/a"));
    let hanging = start(&fleet, &fleet.lab.state_dir(), &api.config);
    let idle = start(&fleet, &fleet.lab.state_dir().with_file_name("other"), &api.config);
    let [idle_client, client] = [&idle, &hanging].map(|daemon| daemon.worker("kubernetes"));
    // The idle one has then been without news for longer than the other has been stopped.
    std::thread::sleep(Duration::from_secs(2));
    client.signal(Signal::SIGSTOP);

    eventually("another client", || (hanging.worker("kubernetes") != client).then_some(()));
    assert!(hanging.stderr().contains("has stalled") && !client.is_alive(), "{}", hanging.stderr());
    hanging.await_health(200);
    assert_eq!(idle.worker("kubernetes"), idle_client);
    fleet.assert_confined(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_credential_plugin_runs_and_can_neither_write_nor_gain_capabilities() {
    let fleet = Fleet::new();
    let (lab, api) = (&fleet.lab, fleet.lab.api_server(vec![]));
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({ "apiVersion": version, "kind": "ExecCredential", "status": { "token": "dummy" } });
    let script = format!(
        "echo x > planted || echo 'cannot write' >&2\n\
         unshare --user true || echo 'cannot unshare' >&2\n\
         echo '{credential}'"
    );
    let exec = json!({ "apiVersion": version, "command": "sh", "args": ["-c", script] });
    let mut config: Value = serde_json::from_slice(&fs::read(&api.config).unwrap()).unwrap();
    config["users"] = json!([{ "name": "lab", "user": { "exec": exec } }]);
    config["contexts"][0]["context"]["user"] = "lab".into();
    let daemon = start(&fleet, &lab.state_dir(), &lab.write("with-plugin", config.to_string()));

    let said = daemon.stderr();
    assert!(said.contains("cannot write") && said.contains("cannot unshare"), "{said}");
    assert!(!lab.directory().join("planted").exists());
}
