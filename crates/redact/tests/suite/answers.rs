//! Whole answers: JSON, the refusal, and a user's own rules.

use fastrand::Rng;
use proptest::prelude::*;
use redact::{REFUSAL, Redactor};
use serde_json::{Value, json};

use crate::kinds::{SECRETS, make};
use crate::usual;

fn made(shape: &str) -> String {
    make(shape, &mut Rng::with_seed(2)).0
}

fn with_rule(pattern: &str) -> anyhow::Result<Redactor> {
    Redactor::new(&[], [("own".to_owned(), pattern.to_owned())])
}

#[test]
fn json_keeps_its_layout_and_no_escape_or_nesting_hides_a_secret() {
    let answer = r#"{ "z": 1.50, "tel":13812345678, "to": "a\u0040example.com",
        "password" : ["it's \"me"], "in": "{\"ip\":\"x\\n10.0.0.5\"}", "10.0.0.6": "\ud800" }"#;
    let clean = r#"{ "z": 1.50, "tel":"[REDACTED:phone]", "to": "[REDACTED:email]",
        "password" : ["[REDACTED:password]"], "in": "{\"ip\":\"x\\n[REDACTED:private_address]\"}", "[REDACTED:private_address]#1": "\ud800" }"#;
    for (start, end) in [("", ""), ("\u{feff}", "\r\n[true]\r\n")] {
        let redacted = usual().redact(&format!("{start}{answer}{end}"));
        assert_eq!(redacted.text, format!("{start}{clean}{end}"));
        assert_eq!(redacted.counts["private_address"], 2);
    }
}

#[test]
fn chinese_needs_no_spaces_and_an_id_needs_its_checksum() {
    let clean = usual().redact(
        "身份证11010519491231002X电话13812345678订单110105194912310021邮箱a@example.cn谢谢",
    );
    assert_eq!(
        clean.text,
        "身份证[REDACTED:resident_id]电话[REDACTED:phone]订单110105194912310021邮箱[REDACTED:email]谢谢"
    );
}

#[test]
fn an_answer_that_still_looks_full_of_secrets_is_withheld() {
    let (redactor, dump) = (usual(), made("A=%b40 B=%b40 C=%b40 D=%b40 E=%b40"));
    assert_eq!(redactor.redact(&dump).text, format!("{REFUSAL}\n"));
    let as_json: Value = redactor.redact(&json!([dump]).to_string()).text.parse().unwrap();
    assert_eq!(as_json["message"], REFUSAL);
    assert!(redactor.redact(&(made("%b2000") + &" padding".repeat(9999))).withheld);

    let harmless = [
        "\"integrity\": \"sha512-%b86==\"",
        "%x40",
        "ssh-rsa AAAA%b300",
        "id: call_%b24",
        "-----BEGIN CERTIFICATE-----\n%b64\n%b64\n-----END CERTIFICATE-----",
        "src/AbstractSingletonProxyFactoryBean2",
    ];
    for shape in harmless {
        assert!(!redactor.redact(&made(&[shape; 40].join("\n"))).withheld, "{shape}");
    }
    assert_eq!(Redactor::new(&["refusal".into()], []).unwrap().redact(&dump).text, dump);
}

#[test]
fn rules_can_be_added_and_turned_off() {
    let added = [("ticket".to_owned(), "case (?<secret>[0-9]+)".to_owned())];
    let redactor = Redactor::new(&[" Email".into()], added).unwrap();
    assert_eq!(
        redactor.redact("case 12: a@example.com").text,
        "case [REDACTED:ticket]: a@example.com"
    );

    let error = |result: anyhow::Result<Redactor>| format!("{:#}", result.err().unwrap());
    assert!(error(Redactor::new(&["mail".into()], [])).contains("email, phone, refusal"));
    assert!(error(with_rule("(")).contains("unclosed group"));
    assert!(error(with_rule("a*")).contains("matches empty text"));
}

#[test]
fn a_secret_longer_than_a_rule_looks_ahead_is_replaced_whole() {
    let text = format!("a{} b", "é".repeat(50_000));
    assert_eq!(with_rule("aé+").unwrap().redact(&text).text, "[REDACTED:own] b");
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn json_stays_valid(seed: u64, noise in prop::collection::vec("[\"\\\\\n:=@ é密a1]{0,6}", 4)) {
        thread_local!(static REDACTOR: Redactor = usual());
        let mut rng = Rng::with_seed(seed);
        let mut text = |noise: &str| {
            let shapes = SECRETS[rng.usize(..SECRETS.len())].1;
            format!("{noise}{}{noise}", make(shapes[rng.usize(..shapes.len())], &mut rng).0)
        };
        let inner = json!({ "password": text(&noise[0]) }).to_string();
        let answer = json!({ text(&noise[1]): [text(&noise[2]), inner], "password": noise[3] });
        let clean = REDACTOR.with(|redactor| redactor.redact(&answer.to_string()).text);
        prop_assert!(clean.parse::<Value>().is_ok(), "{clean}");
    }
}
