//! Unmodified clients find the broker by themselves, and get nowhere when they ignore it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::{Lab, Origin, Records, Squid, Visits, succeed};
use serde_json::json;

/// What every client must bring home.
const CONTENT: &str = "fetched from the origin";

/// The system's own tools, not those in root's home, which is closed to nobody.
const PATH: &str = "/usr/bin:/bin:/usr/local/bin";

const FORGET_THE_PROXY: &str = "unset $(env | cut -d= -f1 | grep -i proxy)";

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn curl_works_only_through_the_broker() {
    works_only_through_the_broker(|_, _| {}, r#"curl -fsS "$URL/content""#);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn python_works_only_through_the_broker() {
    works_only_through_the_broker(
        |_, _| {},
        r#"python3 -c '
import sys, urllib.request
sys.stdout.buffer.write(urllib.request.urlopen(sys.argv[1]).read())' "$URL/content""#,
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn git_works_only_through_the_broker() {
    let publish = |lab: &Lab, _: &Origin| {
        in_site(
            lab,
            "git init -q && git add content
             git -c user.name=lab -c user.email=lab@example.com commit -qm content
             git update-server-info",
        );
    };
    works_only_through_the_broker(publish, r#"git clone -q "$URL/.git" copy && cat copy/content"#);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn npm_works_only_through_the_broker() {
    let publish = |lab: &Lab, registry: &Origin| {
        let mut manifest = json!({ "name": "sample", "version": "1.0.0" });
        lab.write("site/package/package.json", manifest.to_string());
        in_site(lab, "cp content package/ && tar -czf sample.tgz package");
        manifest["dist"] = json!({ "tarball": format!("{}/sample.tgz", registry.url()) });
        let listing = json!({
            "name": "sample",
            "dist-tags": { "latest": "1.0.0" },
            "versions": { "1.0.0": manifest },
        });
        lab.write("site/sample", listing.to_string());
    };
    works_only_through_the_broker(
        publish,
        r#"npm install --registry "$URL" --fetch-retries 0 --no-audit --no-update-notifier sample >&2
           cat node_modules/sample/content"#,
    );
}

/// Runs `client`, a script that prints what it fetched from `$URL`, over HTTP and then HTTPS.
fn works_only_through_the_broker(publish: impl Fn(&Lab, &Origin), client: &str) {
    for (serve, port) in [(Origin::http as fn(&_, _, &_) -> _, 80), (Origin::https, 443)] {
        let lab = Lab::new();
        lab.write("site/content", CONTENT);
        let origin = serve(&lab, (PUBLIC_V4, port).into(), &lab.directory().join("site"));
        publish(&lab, &origin);
        let _squid = Squid::start(&lab);

        let direct = confine(&lab, &origin, "direct", &format!("{FORGET_THE_PROXY}\n{client}"));
        assert!(direct.fetched.is_err(), "{direct:#?}");
        assert_eq!(origin.visits(), Visits::default());
        let denials = direct.records.about(Tcp, origin.address());
        assert!(!denials.is_empty(), "{direct:#?}");
        assert!(denials.iter().all(|denial| denial == "deny not_allowed public"), "{direct:#?}");

        let proxied = confine(&lab, &origin, "proxied", client);
        assert_eq!(proxied.fetched.as_deref(), Ok(CONTENT), "{proxied:#?}");
        assert!(!origin.visits().requests.is_empty());
        let mut decisions = proxied.records.decisions();
        decisions.dedup();
        assert_eq!(decisions, ["allow broker loopback"], "{proxied:#?}");
    }
}

#[derive(Debug)]
struct Outcome {
    /// The client's output, or its complaint if it failed.
    fetched: Result<String, String>,
    records: Records,
}

/// Runs a script under `enforcer run --broker`, in a new home and trusting the origin.
fn confine(lab: &Lab, origin: &Origin, home: &str, script: &str) -> Outcome {
    let home = open_directory(lab, home);
    let run = lab.run().broker(Squid::ADDRESS);
    let mut command = run.command("sh");
    command.args(["-ec", &format!("export HOME=$PWD\n{script}")]).current_dir(home);
    command.env("PATH", PATH).env("URL", origin.url());
    for trust in ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "SSL_CERT_FILE", "npm_config_cafile"] {
        command.envs(origin.certificate().map(|certificate| (trust, certificate)));
    }
    let output = command.output().expect("start enforcer");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let fetched =
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) };
    Outcome { fetched, records: run.records() }
}

fn open_directory(lab: &Lab, name: &str) -> PathBuf {
    let path = lab.directory().join(name);
    fs::create_dir(&path).expect("create a directory");
    fs::set_permissions(&path, Permissions::from_mode(0o777)).expect("open a directory to all");
    path
}

fn in_site(lab: &Lab, script: &str) {
    succeed(lab.command("sh").args(["-ec", script]).current_dir(lab.directory().join("site")));
}
