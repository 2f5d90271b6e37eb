//! What a broker costs in memory, when idle and for each idle tunnel.

use std::fs::{self, File};
use std::thread::sleep;
use std::time::Duration;

use enforcer_tests::Lab;
use nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED;
use nix::fcntl::posix_fadvise;

use super::client::{HELD, Load};
use super::contender::{Contender, Kind, most_tunnels};
use crate::daemon::mapped;
use crate::figures::table;

pub fn beside_peers() -> String {
    forget_the_binarys_pages();
    let workloads = (most_tunnels() / HELD) as u32;
    let kinds = [Kind::Ours { rules: 10, workloads: 1 + workloads }, Kind::Peers];
    let [ours, theirs] = kinds.map(|kind| sizes(kind, workloads));
    let titles = [
        "idle after its start, all processes: MiB".into(),
        "idle after look-ups, tunnels and requests: MiB".into(),
        "of that, not pages of files: MiB".into(),
        format!("each of {} idle tunnels: KiB", most_tunnels()),
    ];
    let row = |index: usize| {
        vec![titles[index].clone(), format!("{:.1}", ours[index]), format!("{:.1}", theirs[index])]
    };
    table(&["proportional set size", "enforcer", "HAProxy and dnsmasq"], [0, 1, 2, 3].map(row))
}

/// A file that has just been written may be cached in large folios, each of which is mapped whole. This
/// leaves it to be read from the disk, as after a boot.
fn forget_the_binarys_pages() {
    let lab = Lab::new();
    let binary = File::open(lab.enforcer_path()).expect("open the binary");
    binary.sync_all().expect("write the binary out");
    posix_fadvise(&binary, 0, 0, POSIX_FADV_DONTNEED).expect("drop the binary's pages");
}

fn size(lab: &Lab, field: &str) -> f64 {
    sleep(Duration::from_secs(5));
    let broker = lab.profile_broker("agent").map(|broker| broker.cgroup);
    let members = broker.into_iter().chain([lab.launcher()]).map(|cgroup| {
        fs::read_to_string(cgroup.path().join("cgroup.procs")).expect("list a cgroup")
    });
    let size = |pid: &str| mapped(pid.parse().expect("a process's id"), field, false);
    String::from_iter(members).lines().map(size).sum()
}

fn sizes(kind: Kind, workloads: u32) -> [f64; 4] {
    let mut unused = 0.0;
    let mut contender = Contender::start_and(kind, |lab| unused = size(lab, "Pss"));
    for load in [Load::LookUp, Load::Tunnel, Load::Request] {
        contender.time(load);
    }
    let [idle, anonymous] = ["Pss", "Anonymous"].map(|field| size(&contender.lab, field));
    let mut clients = Vec::from_iter((1..=workloads).map(|id| contender.another_client(id)));
    for client in &mut clients {
        let _: [f64; 2] = client.ask(&Load::Hold);
    }
    let each = (size(&contender.lab, "Pss") - idle) * 1024.0 / most_tunnels() as f64;
    drop(clients);
    contender.finish();
    [unused, idle, anonymous, each]
}
