//! An address that the C library takes from a damaged answer raises the alarm.

use enforcer_tests::dns::{Tampering, Zone};

use crate::support::dns::*;

const FLAGS: usize = 2;
const ANSWER_COUNT: usize = 7;
const ADDITIONAL_COUNT: usize = 11;
const HEADER_BYTES: usize = 12;
/// A TXT record whose string is longer than the record.
const BAD_RECORD: &[u8] = b"\xc0\x0c\0\x10\0\x01\0\0\0\0\0\x02\x09x";

fn question_end(answer: &[u8]) -> usize {
    HEADER_BYTES + answer[HEADER_BYTES..].iter().position(|&byte| byte == 0).unwrap() + 5
}

fn bad_record_after(mut answer: Vec<u8>) -> Vec<Vec<u8>> {
    answer[ANSWER_COUNT] += 1;
    vec![[&answer, BAD_RECORD].concat()]
}

fn bad_record_before(mut answer: Vec<u8>) -> Vec<Vec<u8>> {
    answer[ANSWER_COUNT] += 1;
    let (head, records) = answer.split_at(question_end(&answer));
    vec![[head, BAD_RECORD, records].concat()]
}

fn missing_additional_record(mut answer: Vec<u8>) -> Vec<Vec<u8>> {
    answer[ADDITIONAL_COUNT] += 1;
    vec![answer]
}

fn marked_as_a_query(mut answer: Vec<u8>) -> Vec<Vec<u8>> {
    answer[FLAGS] &= 0x7f;
    vec![answer]
}

/// First an empty answer in another class, which the client ignores.
fn after_a_decoy(answer: Vec<u8>) -> Vec<Vec<u8>> {
    let mut decoy = answer[..question_end(&answer)].to_vec();
    decoy[ANSWER_COUNT] = 0;
    *decoy.last_mut().unwrap() = 3;
    vec![decoy, answer]
}

fn for_another_name(mut answer: Vec<u8>) -> Vec<Vec<u8>> {
    answer[HEADER_BYTES + 1] = b'z';
    vec![answer]
}

fn assert_each_raises_the_alarm(resolver_options: &str, cases: &[(&str, Tampering)]) {
    for setting in Setting::scripted() {
        let mut scene = Scene::new(setting);
        let Scene { public, private, class, .. } = scene;
        scene.lab.use_resolver(scene.server.address().ip(), resolver_options);
        for &(name, tampering) in cases {
            scene.server.publish(Zone::of(name, &[public]));
            assert_eq!(scene.getent(name), [public]);
            scene.server.publish(Zone::of(name, &[private]).tampered(tampering));
            assert_eq!(scene.getent(name), [private], "the C library's view of {name}");
            scene.try_the_service();
        }
        scene.visit_the_site();

        let records = scene.finish();
        let names = || cases.iter().map(|(name, _)| name);
        let flips = names().map(|name| format!("{name} flip {private} {class} {public}"));
        assert_eq!(alarms(&records), flips.collect::<Vec<_>>());
        let denials: Vec<_> = names().map(|name| format!("deny {name} rebinding")).collect();
        assert_eq!(connects(&records)[..cases.len()], denials);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_malformed_record_beside_a_private_address_does_not_hide_the_rebinding() {
    let cases: [(_, Tampering); _] = [
        ("after.test", bad_record_after),
        ("before.test", bad_record_before),
        ("missing.test", missing_additional_record),
    ];
    assert_each_raises_the_alarm("", &cases);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_wrong_flag_or_a_decoy_answer_does_not_hide_the_rebinding() {
    assert_each_raises_the_alarm(
        "",
        &[("flag.test", marked_as_a_query), ("decoy.test", after_a_decoy)],
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_answer_over_tcp_to_another_question_does_not_hide_the_rebinding() {
    assert_each_raises_the_alarm("options use-vc", &[("asked.test", for_another_name)]);
}
