//! A jump in `seq` is reported, and nothing else is taken for one.

use super::*;

fn numbered(workload: &str, numbers: impl IntoIterator<Item = u64>) -> String {
    let record = |seq| with(attempt(BROKER), json!({ "seq": seq, "workload": workload }));
    log(numbers.into_iter().map(record))
}

fn gaps(desk: &Desk, files: &str) -> Value {
    desk.json(&format!("report {files}"))["log"]["numbering"]["gaps"].take()
}

#[test]
fn rotated_files_in_any_order_have_no_gap_until_one_is_left_out() {
    let [old, middle, new] = [11..21, 21..31, 31..41].map(|it| numbered(AGENT, it));
    let joined = [&*middle, &*new, &*old].concat();
    let desk = Desk::with(new).and("log.1", middle).and("log.2", old).and("joined", joined);
    for files in ["log log.1 log.2", "log.2 log.1 log", "log.1 log.2 log", "joined"] {
        assert_eq!(gaps(&desk, files), json!([]), "{files}");
    }
    let text = desk.text("report log log.2");
    assert_says(&text, "10 records removed or damaged, in 1 gap; the first is seq 21 to 30");
    assert_says(&text, "the log starts at seq 11");
}

#[test]
fn runs_that_share_a_log_are_checked_apart() {
    let run = |id: u8, numbers| numbered(&format!("/u/enforcer-run-{id}"), numbers);
    let whole = [run(1, 1..3), run(2, 1..5), run(1, 3..4), run(3, 1..3), run(2, 5..7)].concat();
    // The first run ends at just the number that the second lacks.
    let edited = [run(1, 1..4), run(2, 1..3), run(2, 4..6)].concat();
    let desk = Desk::with(whole).and("edited", edited).and("daemon", numbered(AGENT, 500..505));
    assert_eq!(gaps(&desk, "log daemon"), json!([]));
    assert_eq!(gaps(&desk, "edited"), json!([{ "first": 3, "last": 3, "before": "edited:6" }]));
}

#[test]
fn hosts_are_checked_apart_and_a_filter_makes_no_gap() {
    let elsewhere = numbered(AGENT, 90..95).replace(r#""host":"h""#, r#""host":"i""#);
    let desk =
        Desk::with([numbered("/a", 1..3), numbered("/b", 3..5), numbered("/a", 5..7)].concat());
    assert_eq!(gaps(&desk.and("other", elsewhere), "log other --workload a"), json!([]));
}

#[test]
fn a_file_given_twice_is_pointed_out() {
    let text = Desk::with(numbered(AGENT, 1..4)).text("report log log");
    assert_says(&text, "the records from log:1 on were read twice");
}

#[test]
fn a_run_and_its_broker_share_one_numbering() {
    let [command, broker] = ["/u/enforcer-run-1-a", "/u/enforcer-run-1-a-broker"];
    let parts = [numbered(command, 1..2), numbered(broker, 2..3), numbered(command, 3..5)];
    let desk = Desk::with(parts.concat()).and("edited", [&*parts[0], &*parts[2]].concat());
    assert!(!desk.text("report log").contains("the log starts at"));
    assert_eq!(gaps(&desk, "edited"), json!([{ "first": 2, "last": 2, "before": "edited:2" }]));
}
