//! Whatever happens, in whatever order, each outcome and record is the reference evaluator's.
//!
//! An episode draws a tree of cgroups and a policy, starts the real daemon, and takes random steps
//! through real sockets. `ENFORCER_TEST_SEED` and `ENFORCER_TEST_STEPS` choose the run, and a failure
//! prints the seed of its episode.

mod controller;
mod draw;
mod expected;
mod sinks;
mod steps;

use enforcer_tests::scaled;

use self::steps::Episode;

const EPISODE_STEPS: u64 = 500;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_outcome_and_record_is_the_reference_evaluators() {
    let first = setting("ENFORCER_TEST_SEED", 1);
    let steps = setting("ENFORCER_TEST_STEPS", scaled(6000).max(1000) as u64);
    let episodes = steps.div_ceil(EPISODE_STEPS);
    let mut taken = std::collections::BTreeMap::<&str, u64>::new();
    for seed in first..first + episodes {
        let mut episode = Episode::begin(seed);
        for _ in 0..EPISODE_STEPS {
            *taken.entry(episode.step()).or_default() += 1;
        }
        episode.finish();
    }
    println!("{} steps from seed {first}: {taken:#?}", episodes * EPISODE_STEPS);
    for outcome in ["delivered", "refused", "stopped by the backstop", "reloaded"] {
        assert!(taken.contains_key(outcome), "no step was {outcome}: {taken:?}");
    }
}
