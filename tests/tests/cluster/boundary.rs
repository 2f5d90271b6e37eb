//! What a pod can reach.

use std::fs;
use std::path::Path;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::HOST_V4;
use enforcer_tests::{EPERM, GREETING};

use crate::support::*;

const INSIDE: &str = "kubectl --namespace enforcer exec daemonset/enforcer -- enforcer";

#[test]
#[ignore = "needs a cluster: run `cargo xtask kubernetes`"]
fn an_agent_reaches_the_brokers_service_alone_and_other_pods_are_untouched() {
    let cluster = Cluster::installed();
    let (mut agent, mut unselected) =
        (cluster.probe_in("agents/agent"), cluster.probe_in("web/server"));
    cluster.assert_confined(&mut agent);
    for api in [service(1, 443), "192.0.2.1:6443".parse().unwrap()] {
        for (pod, outcome) in [(&mut agent, Err(EPERM)), (&mut unselected, Ok(()))] {
            let socket = pod.socket(Tcp, api);
            assert_eq!(pod.connect(socket, api), outcome, "{api}");
        }
    }
    for to in [cluster.other_pod.address(), OTHER_SERVICE, cluster.node.address()] {
        assert_eq!(unselected.reach(Tcp, to), Ok(()), "{to}");
    }
    assert_eq!(cluster.forbidden(), 3);

    let named =
        [("namespace", "agents"), ("pod", "agent"), ("container_name", "agent"), ("node", "guest")];
    cluster.await_record(
        &[&named[..], &[("address", "192.175.48.3"), ("class", "internal")]].concat(),
    );
    let status = cluster.sh(&format!("{INSIDE} status"));
    assert!(!status.contains("web/server") && !status.contains("enforcer/enforcer"), "{status}");
    if has_options() {
        assert!(cluster.sh(&format!("{INSIDE} verify")).contains(" 0 skipped, 0 failed"));
    }
    cluster.sh(&format!("{INSIDE} quarantine agents/agent"));
    assert_eq!(agent.reach(Tcp, BROKER), Err(EPERM));
    cluster.sh(&format!("{INSIDE} release agents/agent"));
    cluster.assert_confined(&mut agent);
}

#[test]
#[ignore = "needs a cluster: run `cargo xtask kubernetes`"]
fn static_and_host_network_pods_of_every_class_are_confined_and_probes_work() {
    let cluster = Cluster::installed();
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: static, namespace: loose, labels: {role: agent}}\n\
               spec: {containers: [{name: main, image: 'busybox:stable'}]}";
    fs::write("/etc/cluster/static/pod.yaml", pod).unwrap();
    for name in ["burstable", "guaranteed", "static-guest"] {
        let mut agent = cluster.probe_in(&format!("loose/{name}"));
        // Not its `workload_gained`, which an earlier daemon may have logged.
        eventually(name, || {
            cluster.try_sh(&format!("{INSIDE} status")).stdout.find(&format!("loose/{name}"))
        });
        cluster.assert_confined(&mut agent);
    }
    // The pod answers the kubelet, and so is ready.
    cluster.await_record(&[("pod", "burstable"), ("reason", "inbound"), ("verdict", "allow")]);
    container(&cluster, "loose/burstable");
}

#[test]
#[ignore = "needs a cluster: run `cargo xtask kubernetes`"]
fn a_service_is_followed_and_new_labels_are_not() {
    let cluster = Cluster::installed();
    let mut agent = cluster.probe_in("loose/burstable");
    cluster.sh("kubectl --namespace loose label pod burstable role=open --overwrite");
    let [first, second] = [4, 5].map(|host| service(host, 5432));
    for (old, new) in [(second, first), (first, second)] {
        cluster.sh("kubectl --namespace web delete service later --ignore-not-found");
        cluster.create(&format!(
            "apiVersion: v1\nkind: Service\nmetadata: {{name: later, namespace: web}}\n\
             spec: {{clusterIP: {}, selector: {{app: server}}, ports: [{{port: 5432, targetPort: 8000}}]}}",
            new.ip()
        ));
        let routed = format!(
            "nft list table ip kube-proxy | grep -c '{} . tcp . 5432 : goto service'",
            new.ip()
        );
        eventually("kube-proxy", || cluster.try_sh(&routed).code.filter(|code| *code == 0));
        eventually("the Service to open", || agent.reach(Tcp, new).ok());
        assert_eq!(agent.reach(Tcp, old), Err(EPERM));
    }
    cluster.assert_confined(&mut agent);
}

#[test]
#[ignore = "needs a cluster: run `cargo xtask kubernetes`"]
fn the_brokers_service_works_through_a_socket_load_balancer() {
    let cluster = Cluster::installed();
    let mut agent = cluster.probe_in("agents/agent");
    let record = cluster.await_record(&[("pod", "agent")]);
    let pods = Path::new(record.text("workload").unwrap()).parent().unwrap();
    let backend = cluster.lab.local(HOST_V4);
    let _balancer = cluster.lab.redirect_in(&cluster.cgroup(pods), BROKER, backend.address());
    assert_eq!(agent.reach(Tcp, BROKER), Ok(()));
    assert_eq!(agent.reach(Tcp, backend.address()), Err(EPERM));
    assert_eq!(backend.received().tcp, [GREETING]);
}
