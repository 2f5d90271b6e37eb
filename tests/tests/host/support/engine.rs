//! Starts containers, under Docker or Podman.

use enforcer_tests::Probe;
use enforcer_tests::guest::PROBE;

use super::Host;

const ID_FILE: &str = "/tmp/container-id";

/// The host with an engine, and an image that holds only `probe` and BusyBox.
pub fn with_engine(engine: &str) -> Host {
    let host = Host::installed();
    host.sh(&format!(
        "[ {engine} = podman ] || systemctl start docker
         # Docker closes forwarding to all but its own containers.
         iptables --policy FORWARD ACCEPT
         test -e /tmp/{engine}-image && exit
         tar --create {PROBE} /usr/bin/busybox | {engine} import - localhost/probe >/tmp/{engine}-image"
    ));
    host
}

pub fn start(host: &Host, engine: &str, options: &str, command: &str) -> Probe {
    host.probe(&format!(
        "rm -f {ID_FILE}; exec {engine} run --rm --interactive --cidfile {ID_FILE} \
         --user 1000 --cap-drop ALL {options} localhost/probe {command} {PROBE}"
    ))
}

/// The id of the container that was started last.
pub fn container_id(host: &Host) -> String {
    host.sh(&format!("cat {ID_FILE}"))
}
