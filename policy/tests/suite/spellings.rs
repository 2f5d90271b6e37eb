//! Other ways to write the same policy.

use policy::Profile;

use crate::{valid, with_profile};

#[test]
fn common_spellings_are_read_as_meant() {
    let plain = with_profile(
        "brokers = ['10.0.0.5:3128']\nallow = [{ to = '10.0.0.0/8', ports = [443], protocols = ['tcp'] }]",
    );
    for text in [
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace("'tcp'", "'TCP'"),
        plain.replace("[443]", "[' 443 ']"),
        plain.replace("[443]", "443"),
        plain.replace("10.0.0.5:3128", "http://10.0.0.5:3128/"),
        plain.replace("10.0.0.0/8", "::ffff:10.0.0.0/104"),
    ] {
        assert_eq!(valid(&text).profiles, valid(&plain).profiles, "{text}");
    }
}

#[test]
fn profiles_keep_the_order_of_the_file_and_take_the_defaults() {
    let policy = valid("version = 1\n[profiles.z]\n[profiles.a]\n");
    assert_eq!(policy.profiles, [Profile::new("z"), Profile::new("a")]);
    assert_eq!(policy.profile("b").unwrap_err().help, "choose `z` or `a`");
}

#[test]
fn domains_take_the_form_that_dns_carries() {
    let policy =
        valid("version = 1\n[dns]\ninternal_domains = ['Corp.Example.', 'bücher.example']");
    assert_eq!(policy.dns.internal_domains, ["corp.example", "xn--bcher-kva.example"]);
}

#[test]
fn the_hash_is_the_sha_256_of_the_bytes() {
    assert_eq!(
        valid("version = 1\n").hash,
        "dbab12665d98aef021ba64953c61b0ed8a908cfb56a1c01e2fcb4b052b71a2a1"
    );
}
