//! Docker and Podman, with their usual bridge networks.

use enforcer_tests::guest::PROBE;
use enforcer_tests::guest_sites::RESOLVER;
use enforcer_tests::{GREETING, Probe};

use crate::support::Host;
use crate::support::engine::{container_id, start, with_engine};

#[track_caller]
fn assert_confined_and_named(host: &Host, mut container: Probe) {
    host.assert_confined(&mut container);
    let id = container_id(host);
    for verdict in ["deny", "allow"] {
        let record = host.await_record(verdict, &[("verdict", verdict), ("container", &id)]);
        assert!(record.text("workload").is_some_and(|it| it.contains(&id)), "{record:?}");
    }
    container.finish();
}

fn both_ways(engine: &str, glob: &str) {
    let host = with_engine(engine);
    host.confine_the_slice("");
    let mut outside = start(&host, engine, "", "");
    host.assert_open(&mut outside);
    outside.finish();
    assert_confined_and_named(&host, start(&host, engine, "--cgroup-parent agents.slice", ""));

    host.confine(&format!("cgroups = ['{glob}']"));
    let mount = "--volume /usr/bin/enforcer:/enforcer:ro";
    assert_confined_and_named(&host, start(&host, engine, mount, "/enforcer wait --strict --"));
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn docker_containers_reach_the_broker_and_nothing_else() {
    both_ways("docker", "/system.slice/docker-*.scope");
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn podman_containers_reach_the_broker_and_nothing_else() {
    both_ways("podman", "/machine.slice/libpod-*.scope");
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn answers_from_dockers_own_resolver_are_audited() {
    let host = with_engine("docker");
    let mut upstream = host.name_server();
    host.confine_the_slice("resolvers = ['127.0.0.11']");
    host.sh("docker network create own");
    let options = format!("--cgroup-parent agents.slice --network own --dns {}", RESOLVER.ip());
    let mut container = start(&host, "docker", &options, "");
    host.assert_rebinding_is_seen(&mut container, &mut upstream, "127.0.0.11");
    container.finish();
}

#[test]
#[ignore = "needs the guest: run `cargo xtask vm`"]
fn a_command_under_run_cannot_get_out_through_docker() {
    let host = with_engine("docker");
    host.confine_the_slice("");
    let service = host.service.address();
    let escape = format!("docker run --rm --network host localhost/probe {PROBE} tcp {service}");
    let confined = host.try_sh(&format!("enforcer run --user tester -- {escape}"));
    assert!(confined.code != Some(0) && confined.stderr.contains("docker.sock"), "{confined:?}");
    assert!(host.service.received().is_empty());
    host.sh(&format!("setpriv --reuid 1000 --regid 1000 --init-groups --reset-env {escape}"));
    assert_eq!(host.service.received().tcp, [GREETING]);
}
