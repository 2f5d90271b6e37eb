//! Unmodified clients work over HTTPS under `run --allow-host`.

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::{Origin, Outcome, succeed};

use crate::support::*;

/// Publishes the word `content` as a file, a repository, a wheel and an npm package.
const PUBLISH: &str = r#"
printf content >file
git init -q; git add file; git -c user.name=lab -c user.email=lab@example.com commit -qm it; git update-server-info
mkdir package sample-1.dist-info; cp file package
printf 'Metadata-Version: 2.1\nName: sample\nVersion: 1\n' >sample-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >sample-1.dist-info/WHEEL; : >sample-1.dist-info/RECORD
python3 -m zipfile -c sample-1-py3-none-any.whl file sample-1.dist-info
echo '{"name":"sample","version":"1.0.0"}' >package/package.json; tar -czf sample.tgz package
mkdir -m 777 ../home"#;

/// `client` is a script that prints the word.
pub fn works(client: &str) {
    let web = Web::new();
    let site = web.lab.write("site/file", "").with_file_name("");
    succeed(web.lab.command("sh").args(["-ec", PUBLISH]).current_dir(&site));
    let origin = Origin::https(&web.lab, (PUBLIC_V4, 443).into(), &site);
    let run = web.lab.run().arg("--allow-host=site.test").arg("--fail-on-deny");
    let mut command = run.command("sh");
    command.args(["-ec", &format!("cd home; export HOME=$PWD\n{client}")]);
    for trust in
        ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "npm_config_cafile"]
    {
        command.env(trust, origin.certificate().unwrap());
    }
    assert_eq!(Outcome::of(&mut command).succeeded(), "content");
    assert!(!origin.visits().requests.is_empty());
    assert!(requests(&run.records()).contains(&"allow allow_rule site.test".into()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn curl_works() {
    works("curl -fsS https://site.test/file");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn git_works() {
    // With no address of its user, git would look the host's name up to make one.
    works("EMAIL=lab@example.com git clone -q https://site.test/.git copy; cat copy/file");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn pip_works() {
    works(
        "pip3 install -q --disable-pip-version-check --no-index -f https://site.test/ -t copy sample; cat copy/file",
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn npm_works() {
    works(
        "npm install --fetch-retries 0 --no-audit --no-update-notifier https://site.test/sample.tgz >&2; cat node_modules/sample/file",
    );
}
