//! The chart's optional broker.

use enforcer_tests::EPERM;
use enforcer_tests::Protocol::Tcp;

use crate::support::*;

#[test]
#[ignore = "needs a cluster: run `cargo xtask kubernetes`"]
fn the_charts_broker_passes_admission_and_answers_a_confined_agent() {
    let cluster = Cluster::installed();
    let policy = POLICY.replace("3128']", "3128', 'service:agents/bundled:3128']")
        + "[profiles.broker]\npods = [{ namespace = 'agents', labels = { role = 'broker' } }]\n";
    cluster.set_policy(&policy, "--set broker.enabled=true,broker.name=bundled");
    let address = cluster
        .sh("kubectl --namespace agents rollout status deployment/bundled --timeout=7m >&2
         kubectl --namespace agents get service bundled --output jsonpath={.spec.clusterIP}");
    let ask = r"printf 'CONNECT other.example:443 HTTP/1.1\r\nConnection: close\r\n\r\n'; sleep 3";
    let script = cluster.lab.write("ask.sh", format!("({ask}) | nc -w 9 {} 3128", address.trim()));
    let inside =
        format!("{RUNC} exec {} sh <{}", container(&cluster, "agents/agent"), script.display());
    eventually("the broker's refusal", || cluster.try_sh(&inside).stdout.find("host_not_allowed"));
    assert_eq!(cluster.probe_in("agents/agent").reach(Tcp, cluster.node.address()), Err(EPERM));
    assert_eq!(cluster.forbidden(), 0);
}
