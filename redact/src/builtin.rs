//! The rules that are on unless turned off.
//!
//! An alternative without the group `secret` consumes text that only looks like one.

use std::net::IpAddr;
use std::sync::LazyLock;

use anyhow::Result;
use enforcer_common::Class;
use policy::{Classifier, Policy};
use url::{Host, Url};

use crate::rule::Rule;

/// Marks in the patterns. Word boundaries are ASCII's, since Chinese has no spaces, and a word
/// may also start after an escape such as `\n` or `%20`.
const EDGES: [(&str, &str); 3] = [
    ("<<", r"(?:\\[nrt]|\\u[0-9a-fA-F]{4}|%[23][0-9A-Fa-f]|(?-u:\b)_*)"),
    (">>", r"_*(?-u:\b)"),
    // From a name to its value: `a=b`, `"a": "b"`, `**a**: b` or `a是b`.
    ("~~", r#"\\?["'`*]{0,2}[\ \t]{0,8}(?:=>|:=|[:=：]|[是为][:：]?)\*{0,2}[\ \t]{0,8}"#),
];

type Builtin = (&'static str, &'static str, fn(&str) -> bool);

const RULES: &[Builtin] = &[
    (
        "private_key",
        r"-----BEGIN[A-Z0-9\ ]{0,24}PRIVATE\ KEY(?:\ BLOCK)?----- (?s:.)*?
          -----END[A-Z0-9\ ]{0,24}PRIVATE\ KEY(?:\ BLOCK)?-----",
        always,
    ),
    // One that was cut short.
    (
        "private_key",
        r"-----BEGIN[A-Z0-9\ ]{0,24}PRIVATE\ KEY(?:\ BLOCK)?-----
          (?:(?:\s|\\[nr]){1,16} (?:[A-Za-z0-9+/=]{16,} | (?:Proc-Type|DEK-Info):\ [A-Z0-9,-]+))+",
        always,
    ),
    (
        "cloud_credential",
        r"<<(?P<secret> ASIA[A-Z0-9]{16}>> | (?:ya29|STS)\.[A-Za-z0-9_.-]{19,}[A-Za-z0-9_-]
          | (?:IQoJb3JpZ2lu|F[wQ]oGZXIvYXdz)[A-Za-z0-9+/=%]{32,})",
        always,
    ),
    (
        "cloud_credential",
        r#"(?: (?i-u: secret[_\ -]?access[_\ -]?key | (?:session|security)[_\ -]?token
                    | access_?key_?secret | accountkey | sharedaccesskey | x-(?:amz|goog)-signature )
             | [?&]sig )
           ~~ \\?["'`]? (?P<secret>[A-Za-z0-9+/=%_-]{20,})"#,
        is_varied,
    ),
    (
        "bearer",
        r#"(?: (?i-u:bearer) | (?i-u:authorization) ~~ \\?["'`]? (?i-u:basic|token|bot) )
           [\ \t]{1,8} (?P<secret>[A-Za-z0-9_.~+/-]{7,}[A-Za-z0-9_~+/-]=*)"#,
        is_varied,
    ),
    (
        "api_key",
        r"<<(?P<secret>
            (?:sk|xai|glpat|xapp|xox[abeprs]|pypi)-[A-Za-z0-9_-]{20,}
          | (?:gh[pousr]|hf|npm|gsk|whsec|dop_v1|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{20,}
          | (?:github_pat_|AIza|hvs\.)[A-Za-z0-9_-]{24,}
          | AKIA[A-Z0-9]{16}>> | LTAI[A-Za-z0-9]{12,24}>> | AKID[A-Za-z0-9]{32}>>
          | SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}
          | eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*
          | hooks\.slack\.com/services/[A-Za-z0-9/]{24,})",
        |key| key.starts_with("AKIA") || is_varied(key),
    ),
    (
        "api_key",
        r#"(?: (?i-u: (?:api|access|secret|private)[_\ -]?key | secret | token ) | 密钥 | 令牌 )
           ~~ \\?["'`]? (?P<secret>[A-Za-z0-9_.~+/-]{15,}[A-Za-z0-9_~+/-]=*)"#,
        |key| key.contains(|it: char| it.is_ascii_digit()) || crate::residue::looks_random(key),
    ),
    // A password may hold an `@`, so the last one ends it.
    ("password", r#"://[!-~&&[^/:@"]]*:(?P<secret>[!-~&&[^/"]]+)@"#, is_no_placeholder),
    ("password", r#"[A-Za-z0-9_]:(?P<secret>[!-~&&[^/":]]+)@(?:tcp|unix)\("#, is_no_placeholder),
    (
        "password",
        r#"(?: (?i-u:passw(?:or)?d|passphrase) | (?-u:\b)(?:Pwd|pwd) | ;PWD | 密码 | 口令 )
           ~~ \\?["'`] (?P<secret>[^"'`\\\r\n]{4,})"#,
        is_no_placeholder,
    ),
    (
        "password",
        r#"(?: (?i-u:passw(?:or)?d|passphrase) | (?-u:\b)(?:Pwd|pwd) | ;PWD )
           = (?P<secret>[!-~&&[^"'`;\&\\]]{4,})"#,
        is_no_placeholder,
    ),
    // In prose and in code, a plain word after the name is seldom the password.
    (
        "password",
        r#"(?: (?i-u:passw(?:or)?d|passphrase) | 密码 | 口令 ) ~~ (?P<secret>[!-~&&[^"'`;,\\]]{6,})"#,
        |text| is_no_placeholder(text) && text.contains(|it: char| it.is_ascii_digit()),
    ),
    (
        "metadata_url",
        r#"(?i-u: (?:https?://)? metadata\.(?:google\.internal|goog|tencentyun\.com) )>>
           (?::[0-9]+)? (?:/[!-~&&[^"'`<>)\\]]*)?"#,
        always,
    ),
    (
        "metadata_url",
        r#"(?i-u:https?)://(?:[0-9][0-9A-Fa-fxX.]*|\[[0-9A-Fa-f:.]+\])
           (?::[0-9]+)? (?:/[!-~&&[^"'`<>)\\]]*)?"#,
        is_metadata_url,
    ),
    (
        "private_address",
        r#"(?: (?i-u:version) | 版本号? | [a-z]==) ["':=：\ ]{0,4} [0-9]+(?:\.[0-9]+)+
           | <<(?P<secret> [0-9]+(?:\.[0-9]+){3,} | (?i-u:f[cde][0-9a-f]{2}(?::{1,2}[0-9a-f]{1,4})+) )"#,
        is_private_address,
    ),
    ("resident_id", r"<<(?P<secret>[1-9][0-9]{5}(?:19|20)[0-9]{9}[0-9Xx])>>", has_checksum),
    (
        "email",
        r"://[!-~&&[^/]]*@ | git@ | (?:\\[nrt])? (?P<secret>[A-Za-z0-9][A-Za-z0-9._%+-]*
          @(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,})",
        |address| ![".png", ".jpg", ".svg", ".service"].iter().any(|it| address.ends_with(it)),
    ),
    (
        "phone",
        r"(?P<secret>\+[1-9][0-9]{0,2}(?:[\ .-]?\(?[0-9]{1,4}\)?){1,5}[0-9] | \([2-9][0-9]{2}\)\ ?[0-9]{3}-[0-9]{4})>>",
        |number| (10..=15).contains(&number.bytes().filter(u8::is_ascii_digit).count()),
    ),
    (
        "phone",
        r"<<(?P<secret> (?:86[\ -]?)?1[3-9][0-9][\ -]?[0-9]{4}[\ -]?[0-9]{4} | 0[1-9][0-9]{1,2}-[0-9]{7,8}
          | [2-9][0-9]{2}-[0-9]{3}-[0-9]{4} )>> | [0-9]\.[0-9]+",
        always,
    ),
];

static CLASSES: LazyLock<Classifier> = LazyLock::new(|| Classifier::new(&Policy::default()));

pub fn rules() -> Result<Vec<Rule>> {
    let build = |&(name, pattern, confirm): &Builtin| {
        let whole =
            |pattern: String, (mark, meaning): &(&str, &str)| pattern.replace(mark, meaning);
        Rule::new(name, &EDGES.iter().fold(format!("(?x){pattern}"), whole), confirm)
    };
    RULES.iter().map(build).collect()
}

fn always(_: &str) -> bool {
    true
}

/// Not plain words, such as `authentication` or `YOUR_TOKEN_HERE`.
fn is_varied(text: &str) -> bool {
    let has = |class: fn(&u8) -> bool| text.as_bytes().iter().skip(1).any(class);
    has(u8::is_ascii_digit) || has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase)
}

/// Not `$NAME`, `${name}`, `{name}`, `<password>`, `****`, code, or an earlier replacement.
fn is_no_placeholder(text: &str) -> bool {
    let is_variable = |name: &str| name.bytes().all(|it| it.is_ascii_uppercase() || it == b'_');
    let wrapped = [("${", '}'), ("$(", ')'), ("{", '}'), ("<", '>'), ("[REDACTED", ']')];
    !(wrapped.iter().any(|(start, end)| text.starts_with(start) && text.ends_with(*end))
        || text.strip_prefix('$').is_some_and(is_variable)
        || text.bytes().all(|byte| byte == b'*')
        || text.starts_with("os.environ"))
}

fn is_metadata_url(text: &str) -> bool {
    let address: IpAddr = match Url::parse(text).as_ref().ok().and_then(Url::host) {
        Some(Host::Ipv4(address)) => address.into(),
        Some(Host::Ipv6(address)) => address.into(),
        _ => return false,
    };
    CLASSES.classify(address, &[]) == Class::METADATA
}

/// Loopback is the same everywhere, so it tells nothing.
fn is_private_address(text: &str) -> bool {
    let private =
        [Class::PRIVATE, Class::UNIQUE_LOCAL, Class::LINK_LOCAL, Class::CGNAT, Class::METADATA];
    text.parse().is_ok_and(|address| private.contains(&CLASSES.classify(address, &[])))
}

/// ISO 7064 MOD 11-2, as GB 11643 uses it.
fn has_checksum(number: &str) -> bool {
    number.chars().fold(0, |sum, digit| (sum * 2 + digit.to_digit(10).unwrap_or(10)) % 11) == 1
}
