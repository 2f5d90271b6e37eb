//! A large file is read in pieces, and means what a small one would.

use crate::{errors, valid, with_profile};

fn padded(text: &str) -> String {
    format!("{text}\n#{}\n", "-".repeat(256 << 10))
}

#[test]
fn size_does_not_change_a_policy() {
    let inline: String = (1..500).map(|n| format!("{{to='public',ports={n}}}, # }}\r\n")).collect();
    let table = |n| format!("[[profiles.p{}.allow]]\nto='public'\nports=[{n}]\n", n / 150 % 2);
    for body in [
        &format!("allow=[{inline}]\n[profiles.q]\n\"allow\"=[{inline}]\ndeny='::2'"),
        &(1..500).map(table).collect::<String>(),
        "allow={to='::2'}\n[profiles]\nq={allow=[{to='::3'}]}\nr.allow=[{to='::4',label='é]'}]",
        "[[ profiles.p.'allow' ]] # a\nto='::2'\n[dns]\n[[profiles.p.allow]]\nto='::3'",
    ] {
        let text = with_profile(body);
        assert_eq!(valid(&padded(&text)).profiles, valid(&text).profiles);
    }
}

#[test]
fn size_does_not_change_a_mistake() {
    for body in [
        "allow=[{to='::2'},{},1,[{to='x'}],{to='x',prots=1},{to='0.0.0.0'}]",
        "allow=[{to='::2'},{to='::2',to='::3'}]",
        "allow=[{to='::2'} {to='::3'}]",
        "allow=[{to='::2'},,{to='::3'}]",
        "allow=[{to='::2'}, # \u{1}\n{to='::3'}]",
        "[[profiles.p.allow]]\n[[profiles.p.allow]]\nto='x'",
        "[[profiles.p.allow]]\nto='::2'\n[profiles.p.allow.ports]\n[profiles.p.allow.x]",
        "[[profiles.p.allow]]\nto='::2'\nto='::3'",
        "allow=[]\n[[profiles.p.allow]]\nto='::2'",
    ] {
        let text = with_profile(body);
        assert_eq!(errors(padded(&text)), errors(&text), "{body}");
    }
}
