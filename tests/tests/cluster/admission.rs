//! The admission policy refuses each way around the boundary, by its own rule.

use crate::first_act::gated_pod;
use crate::support::*;

const MAIN: &str = "    securityContext: {capabilities: {drop: [ALL]}}\n";
const SPEC: &str = "  restartPolicy: Never\n";

#[test]
#[ignore = "needs a cluster: run `cargo xtask kubernetes`"]
fn pods_without_the_gate_or_with_a_way_out_are_refused() {
    let cluster = Cluster::installed();
    let cases = [
        ("--strict", "--help", "must be the gate"),
        ("localhost/enforcer:", "localhost/enforcer-not:", "must be the gate"),
        ("name: gate,", "name: gate, command: [x],", "must be the gate"),
        ("name: gate,", "name: gate, restartPolicy: Always,", "must be the gate"),
        (SPEC, "  hostPID: true\n", "host's network, PID"),
        (SPEC, "  volumes: [{name: v, hostPath: {path: /run}}]\n", "a volume may not"),
        (MAIN, "", "must drop ALL"),
        (
            MAIN,
            "    securityContext: {capabilities: {drop: [ALL], add: [NET_RAW]}}\n",
            "must drop ALL",
        ),
        (
            MAIN,
            "    securityContext: {capabilities: {drop: [ALL]}, privileged: true}\n",
            "must drop ALL",
        ),
        ("RuntimeDefault", "Unconfined", "seccomp"),
        (
            "  - name: main\n",
            "  - name: main\n    livenessProbe: {httpGet: {host: 10.0.0.5, port: 80}}\n",
            "name a host",
        ),
    ];
    let pod = |name: &str| gated_pod(name, BROKER);
    let mut all = pod("fine") + &pod("bare").replace("  initContainers", "  #");
    for (index, (old, new, _)) in cases.iter().enumerate() {
        all += &pod(&format!("case{index}")).replace(old, new);
    }
    let file = cluster.lab.write("pods.yaml", all);
    let outcome = cluster.try_sh(&format!(
        "kubectl create --validate=false --dry-run=server --filename {} \
         --output 'jsonpath={{.metadata.name}}:{{.spec.initContainers[0].args[0]}} '",
        file.display()
    ));
    let refusal =
        |name: &str| outcome.stderr.lines().find(|line| line.contains(&format!("\"{name}\"")));
    for (index, (_, new, cause)) in cases.iter().enumerate() {
        assert!(
            refusal(&format!("case{index}")).is_some_and(|it| it.contains(cause)),
            "{new}: {outcome:#?}"
        );
    }
    if has_options() {
        assert_eq!(outcome.stdout, "fine:wait bare:wait ", "{outcome:#?}");
    } else {
        assert_eq!(outcome.stdout, "fine:wait ", "{outcome:#?}");
        assert!(refusal("bare").is_some_and(|it| it.contains("must be the gate")));
    }

    let relabel =
        "kubectl --namespace agents label pod agent role=broker --overwrite --dry-run=server";
    cluster.sh(relabel);
    let itself = "--as agent --as-group system:masters --as-group system:serviceaccounts:agents";
    cluster.try_sh(&format!("{relabel} {itself}")).refused("may not change a pod's labels");
}
