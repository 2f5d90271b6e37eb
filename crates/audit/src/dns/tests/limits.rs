//! Just past each limit, only the workload that passed it loses anything.

use super::*;
use crate::dns::exchanges::{MAX_QUERIES, MAX_STREAM_BYTES, MAX_STREAMS};
use crate::dns::workload::MAX_HELD;

#[test]
fn a_tenants_many_small_workloads_evict_nothing_of_a_larger_one_elsewhere() {
    let mut bench = Bench::new();
    bench.resolve(1, "a.test", &[PUBLIC]);
    for number in 0..200 {
        bench.resolve(1, &format!("n{number}.test"), &[[11, 255, 0, number]]);
    }
    bench.anchor = 2;
    let bytes = flood(&mut bench, 10_000, 40_000);
    assert!(bytes < TOTAL_BYTES && bench.auditor.counts.evictions > 0, "{bytes}");

    bench.anchor = 0;
    assert_eq!(bench.name_of(1, PUBLIC).as_deref(), Some("a.test"));
    assert_eq!(bench.alarms("a.test", &[PRIVATE]), [RebindingKind::Flip]);
}

#[test]
fn one_query_too_many_reports_the_oldest_as_unanswered() {
    let mut bench = Bench::new();
    let mut ask = |workload, number: usize| {
        bench.see(workload, true, &packet(true, None, &message(&format!("n{number}.test"), None)))
    };
    ask(2, 0);
    assert!((0..MAX_QUERIES).all(|number| ask(1, number).is_empty()));
    let findings = ask(1, MAX_QUERIES);
    let [Finding::Lookup(lookup)] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!((lookup.capture.workload, &*lookup.name, &lookup.rcode), (1, "n0.test", &None));
    assert_eq!(bench.auditor.counts.evictions, 1);
}

#[test]
fn a_query_that_stays_open_after_its_answer_is_forgotten_in_time() {
    let mut bench = Bench::new();
    let mut failure = message("a.test", Some(&[]));
    failure[3] = 2;
    bench.see(1, true, &packet(true, None, &message("a.test", None)));
    assert_eq!(bench.see(1, false, &packet(false, None, &failure)).len(), 1);
    assert!(bench.auditor.expire(bench.now + 30 * SECOND).is_empty());
    assert!(
        bench.see(1, false, &packet(false, None, &message("a.test", Some(&[PUBLIC])))).is_empty()
    );
}

#[test]
fn one_stream_too_many_or_too_large_drops_the_oldest() {
    const LARGE: usize = 32 << 10;
    for (streams, bytes) in [(MAX_STREAMS, 8), (MAX_STREAM_BYTES / LARGE, LARGE)] {
        let mut bench = Bench::new();
        let unfinished =
            packet(true, Some(Segment { sequence: 1, opens: false }), &vec![255; bytes]);
        bench.see(2, true, &unfinished);
        for socket in 0..=streams as u64 {
            assert_eq!(bench.auditor.counts.evictions, 0);
            bench.socket = socket;
            bench.see(1, true, &unfinished);
        }
        assert_eq!(bench.auditor.counts.evictions, 1);
    }
}

#[test]
fn an_alarm_that_cannot_be_held_comes_out_at_once() {
    let mut bench = Bench::new();
    let mut alarms = |number| kinds(&bench.resolve(1, &format!("n{number}.test"), &[PRIVATE]));
    assert!((0..MAX_HELD).all(|number| alarms(number).is_empty()));
    assert_eq!(alarms(MAX_HELD), [RebindingKind::Internal]);
    assert_eq!(kinds(&bench.auditor.expire(u64::MAX)).len(), MAX_HELD);
}

#[test]
fn a_chain_of_aliases_is_cut_at_32_and_its_address_is_kept() {
    let (mut bench, mut answer) = (Bench::new(), message("0", Some(&[])));
    answer[7] = 41;
    for label in b'0'..b'0' + 40 {
        answer.extend([1, label, 0, 0, 5, 0, 1, 0, 0, 0, 0, 0, 3, 1, label + 1, 0]);
    }
    answer.extend([0, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4].iter().chain(&PUBLIC));
    bench.see(1, true, &packet(true, None, &message("0", None)));
    let findings = bench.see(1, false, &packet(false, None, &answer));
    let [Finding::Lookup(lookup)] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!((lookup.cnames.len(), lookup.answers.len()), (32, 1));
}
