//! Whatever address a stub resolver would take from an answer raises the alarm. The kernel tests
//! have the answers that glibc takes; these follow the other clients' parsers.

use super::*;

const NAME: &str = "a.test";
const RCODE: usize = 3;
const ANSWER_COUNT: usize = 7;
const ADDITIONAL_COUNT: usize = 11;
const QUESTION: usize = 12;

/// An answer with one record, of this owner, type, class and length, and then the private address.
fn with_record(owner: &[u8], [record_type, class, length]: [u16; 3]) -> Vec<u8> {
    let mut answer = message(NAME, Some(&[]));
    answer[ANSWER_COUNT] = 1;
    let fields = [record_type, class, 0, 0, length].map(u16::to_be_bytes);
    [&answer, owner, fields.as_flattened(), &PRIVATE].concat()
}

fn changed(mut message: Vec<u8>, at: usize, byte: u8) -> Vec<u8> {
    message[at] = byte;
    message
}

fn private() -> Vec<u8> {
    message(NAME, Some(&[PRIVATE]))
}

/// The alarms from these packets, in reply to a query for a name that has been public.
fn alarms_after(query: &[u8], packets: &[Vec<u8>]) -> Vec<RebindingKind> {
    let mut bench = Bench::new();
    bench.resolve(1, NAME, &[PUBLIC]);
    bench.see(1, true, &packet(true, None, query));
    let mut findings: Vec<_> =
        packets.iter().flat_map(|packet| bench.see(1, false, packet)).collect();
    findings.extend(bench.auditor.expire(u64::MAX));
    kinds(&findings)
}

fn alarms(answers: &[Vec<u8>]) -> Vec<RebindingKind> {
    let packets: Vec<_> = answers.iter().map(|answer| packet(false, None, answer)).collect();
    alarms_after(&message(NAME, None), &packets)
}

#[test]
fn an_address_in_a_record_that_only_some_clients_read_raises_the_alarm() {
    let usual = b"\xc0\x0c";
    for (case, answer) in [
        ("another class", with_record(usual, [1, 3, 4])),
        ("too long", [with_record(usual, [1, 1, 6]), vec![0, 0]].concat()),
        ("too short", with_record(usual, [1, 1, 2])),
        ("an owner that points nowhere", with_record(b"\xff\xff", [1, 1, 4])),
        ("a type whose low byte is A", with_record(usual, [0x0101, 1, 4])),
        ("an owner that ends early for musl", with_record(b"\x3fa\0", [1, 1, 4])),
        ("a reserved label type", with_record(b"\x80\0", [1, 1, 4])),
        ("more answers than there are", changed(private(), ANSWER_COUNT, 9)),
    ] {
        assert_eq!(alarms(&[answer]), [RebindingKind::Flip], "{case}");
    }
    assert_eq!(alarms(&[with_record(usual, [16, 1, 4])]), [], "text is no address");
}

#[test]
fn an_answer_that_a_client_passes_over_leaves_the_query_open() {
    let public = || message(NAME, Some(&[PUBLIC]));
    for (case, first) in [
        ("SERVFAIL", changed(message(NAME, Some(&[])), RCODE, 2)),
        ("truncated", changed(public(), 2, 0x83)),
        ("not marked as an answer", changed(public(), 2, 1)),
        ("in another case", changed(public(), QUESTION + 1, b'A')),
    ] {
        assert_eq!(alarms(&[first, private()]), [RebindingKind::Flip], "{case}");
    }
    assert_eq!(alarms(&[public(), private()]), [], "every client takes the first");

    let edns = b"\0\0\x29\x04\xd0\0\0\0\0\0\0".to_vec();
    let query = [changed(message(NAME, None), ADDITIONAL_COUNT, 1), edns].concat();
    let answers = [public(), private()].map(|answer| packet(false, None, &answer));
    assert_eq!(
        alarms_after(&query, &answers),
        [RebindingKind::Flip],
        "the first may lack a cookie"
    );
}

#[test]
fn an_answer_to_another_question_raises_the_alarm_if_no_better_one_comes() {
    let stray = message("b.test", Some(&[PRIVATE]));
    assert_eq!(alarms(std::slice::from_ref(&stray)), [RebindingKind::Flip]);
    assert_eq!(alarms(&[changed(stray.clone(), 1, 8)]), [], "another id");
    assert_eq!(alarms(&[stray, message(NAME, Some(&[PUBLIC]))]), []);
}

#[test]
fn an_answer_is_read_after_the_kernel_has_cut_off_its_padding() {
    let mut trimmed = packet(false, None, &private());
    trimmed[3] += 8;
    assert_eq!(alarms_after(&message(NAME, None), &[trimmed]), [RebindingKind::Flip]);
}

#[test]
fn asking_again_and_again_does_not_put_an_alarm_off() {
    let mut bench = Bench::new();
    let mut findings = bench.resolve(1, NAME, &[PRIVATE]);
    for _ in 0..3 {
        findings.extend(bench.see(1, true, &packet(true, None, &message(NAME, None))));
        bench.now += 5 * SECOND;
        findings.extend(bench.auditor.expire(bench.now));
    }
    assert_eq!(kinds(&findings), [RebindingKind::Internal]);
}
