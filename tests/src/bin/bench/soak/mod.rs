//! Churn, reloads, kills and floods together. Nothing may leak, grow or go uncounted.

mod named;

use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::wire::Request;
use enforcer_tests::{Cgroup, EPERM, GREETING, Lab, Probe, address, eventually, succeed};

use self::named::Named;
use crate::daemon::{mebibytes, of_both_processes, totals};

const FLOOD: u32 = 5000;
const CHILDREN: u32 = 8;
/// Growth up to this much is put down to the allocator.
const GROWTH_MIB: f64 = 1.0;
/// More processes than the audit's history holds.
const HISTORY_FILL: u32 = 50_000;

pub fn run(seconds: u64) {
    let lab = Lab::new();
    let (broker, site) = (lab.local(address::LOOPBACK_V4), lab.remote(address::PUBLIC_V4));
    let named = Named::new(&lab);
    let policy = |round: u64| {
        format!(
            "version = 1\n[profiles.agent]\ncgroups = ['/agents']\nworkloads = 'children'\n\
             brokers = ['{}']\nallow = [{{ to = '10.9.0.0/16', ports = [{}] }}]\n{}",
            broker.address(),
            1 + round % 1000,
            named.profile
        )
    };
    let steady = lab.cgroup_root().child("agents/steady");
    let first = lab.cgroup_root().child("named/first");
    lab.set_policy(&policy(0));
    let log = env::temp_dir().join(format!("enforcer-soak-{}.jsonl", process::id()));
    let launch =
        || lab.launch().log(&log).arg("--log-max-size=0").arg("--record-budget=200").start();
    let (mut daemon, mut agent) = (launch(), lab.probe_in(&steady));
    let lasting = agent.socket(Tcp, broker.address());
    assert_eq!(agent.connect(lasting, broker.address()), Ok(()));
    let (to, allowed) = (site.address(), broker.address());
    let work = |probe: &mut Probe| {
        assert_eq!(probe.ask(Request::Scan { to, times: FLOOD }), Ok(FLOOD));
        assert_eq!(probe.flood(Udp, to, FLOOD), [(EPERM as i32, FLOOD)].into());
        assert_eq!(probe.reach(Tcp, to), Err(EPERM));
        assert_eq!(probe.reach(Tcp, allowed), Ok(()));
    };
    work(&mut agent);
    let export = lab.export_in(&first, "KEY");
    named.live(&first, &export);
    let before = lab.footprint();

    // Kills end halfway, so that one daemon lives long enough to show any growth.
    let (mut started, length) = (Instant::now(), Duration::from_secs(seconds));
    let (mut rounds, mut kills, mut sizes) = (0, 0, Vec::new());
    while started.elapsed() < length {
        rounds += 1;
        let is_second_half = started.elapsed() > length / 2;
        if is_second_half && sizes.is_empty() {
            let pause = Instant::now();
            fill_the_history(&lab, &steady);
            started += pause.elapsed();
        }
        let mut cgroups: Vec<_> = (0..CHILDREN)
            .map(|number| lab.cgroup_root().child(&format!("agents/{rounds}-{number}")))
            .collect();
        let mut probes: Vec<_> = cgroups.iter().map(|cgroup| lab.probe_in(cgroup)).collect();
        let by_name = lab.cgroup_root().child(&format!("named/{rounds}"));
        daemon = thread::scope(|scope| {
            for probe in probes.iter_mut().chain([&mut agent]) {
                scope.spawn(|| work(probe));
            }
            lab.set_policy(&policy(rounds));
            thread::sleep(Duration::from_millis(rounds * 37 % 100));
            if is_second_half {
                named.live(&by_name, &export);
                let heap = |pid| mebibytes(pid, "RssAnon");
                let own = lab.profile_broker("named").expect("a broker").process();
                sizes.push(of_both_processes(&daemon, heap) + heap(own.0 as _));
                return daemon;
            }
            // Dropping it kills it.
            drop(daemon);
            kills += 1;
            named.live(&by_name, &export);
            launch()
        });
        assert_eq!(agent.exchange(lasting), Ok(()));
        probes.into_iter().for_each(Probe::finish);
        cgroups.push(by_name);
        cgroups.iter().for_each(|cgroup| eventually("a cgroup to go", || cgroup.remove().ok()));
        thread::sleep(Duration::from_millis(250));
    }

    // Three metadata entries may be new: the idle side's policy, the steady workload's losses, and their total.
    let room = |map: &str| before.entries[map] + if map == "NOTES" { 3 } else { 0 };
    eventually(&format!("the kernel's state to shrink back to {:?}", before.entries), || {
        let now = lab.footprint();
        let within = now.entries.iter().all(|(map, count)| *count <= room(map));
        (within && now.pins == before.pins).then_some(())
    });
    daemon.end();
    let (totals, works) = (totals(&log), 1 + rounds * u64::from(CHILDREN + 1));
    let attempts = 1 + works * u64::from(2 * FLOOD + 2) + (1 + rounds) * named::DENIALS;
    assert_eq!(totals["connection"] + totals["lost"], attempts);
    assert!([&site, &named.forbidden, &named.canary].iter().all(|it| it.received().is_empty()));
    assert_eq!(named.database.received().tcp.len() as u64, 1 + rounds);
    fs::remove_file(log).expect("remove the log");
    let flows = broker.received().tcp;
    assert_eq!((flows.len() as u64, flows[0].len()), (1 + works, rounds as usize * GREETING.len()));
    let peak = |part: &[f64]| part.iter().copied().fold(0.0, f64::max);
    let (earlier, later) = sizes.split_at(sizes.len() / 2);
    let (earlier, later) = (peak(earlier), peak(later));
    assert!(later <= earlier + GROWTH_MIB, "the heap grew from {earlier:.1} to {later:.1} MiB");
    println!(
        "{rounds} reloads, {kills} kills, {} workloads and {attempts} attempts: none leaked, and all \
         are counted. The heap peaked at {earlier:.1} MiB, and then at {later:.1} MiB.",
        rounds * u64::from(CHILDREN + 1)
    );
}

/// The audit remembers processes up to a limit, and the way there would look like a leak.
fn fill_the_history(lab: &Lab, cgroup: &Cgroup) {
    let script = format!("seq {HISTORY_FILL} | xargs -n 1 true");
    succeed(lab.command_in(cgroup, "sh").args(["-c", &script]));
}
