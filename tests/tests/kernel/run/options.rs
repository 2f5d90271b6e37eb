//! Nothing that the user asks of `run` is ignored in silence.

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::{Lab, Outcome, Run};

use crate::support::run::{outcome, python, shell};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_pattern_or_a_variable_in_a_path_is_refused() {
    let lab = Lab::new();
    lab.write("app/web/.env", "secret");
    lab.write("app/web/[id]/.env", "secret");
    let cat = |option: &str, path: &str, file: &str| {
        let run = lab.run().arg("--read=app/web").arg(option).arg(path);
        Outcome::of(run.command("cat").arg(file))
    };
    for option in ["--hide", "--read", "--write", "--allow-socket"] {
        for path in ["app/**/.env", "app/we?/.env", "app/{web,api}/.env", "$PWD/app", "~root/app"] {
            let outcome = cat(option, path, "app/web/.env");
            let refused = outcome.code == Some(125) && outcome.stderr.contains("pattern");
            assert!(refused && outcome.stdout.is_empty(), "{option} {path}: {outcome:#?}");
        }
    }
    // A file may truly have such a name.
    cat("--hide", "app/web/[id]/.env", "app/web/[id]/.env").refused("Permission denied");
    assert_eq!(cat("--hide", "app/web/[id]/.env", "app/web/.env").succeeded(), "secret");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_has_no_effect_gets_one_warning() {
    let lab = Lab::new();
    lab.write("app/conf/key", "");
    let with = |options: &str| options.split(' ').fold(lab.run(), Run::arg);
    let cases = [
        (with("--read app --hide absent"), "nothing is hidden at absent"),
        (with("--read app/conf --hide app"), "cannot read app/conf, since"),
        (with("--write app --hide app"), "cannot write app, since"),
        (with("--allow 10.0.0.1/8"), "has bits set past its prefix"),
        (lab.run().profile("deny = ['10.0.0.1/8']"), "has bits set past its prefix"),
        (
            lab.run().policy("version = 1\ninternal_networks = ['100.0.0.1/8']\n[profiles.p]"),
            "has bits set",
        ),
        (
            with("--broker 127.0.0.1:9").profile("allow_hosts = ['a.example']"),
            "name the bundled broker",
        ),
    ];
    for (run, words) in cases {
        let (code, said) = outcome(&mut shell(&run, ":"));
        assert_eq!((code, said.matches(words).count()), (Some(0), 1), "{words}: {said}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn denials_past_the_hundredth_are_counted_and_not_printed() {
    let lab = Lab::new();
    let script =
        format!("for port in range(1, 102): socket.socket().connect_ex(('{PUBLIC_V4}', port))");
    let run = lab.run();
    let (_, said) = outcome(&mut python(&run, &script));
    assert_eq!(said.matches("denied tcp").count(), 100, "{said}");
    assert!(said.contains(" 1 more denial,") && run.records().accounted() == 101, "{said}");
}
