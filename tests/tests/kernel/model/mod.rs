//! Whatever happens, in whatever order, each outcome and record is the reference evaluator's.
//!
//! An episode draws a tree of cgroups and a policy, starts the real daemon, and takes random steps
//! through real sockets. `ENFORCER_TEST_SEED` and `ENFORCER_TEST_STEPS` choose the run, and a failure
//! prints the seed of its episode. The episodes in [`names`] do the same for host rules.

mod controller;
mod draw;
mod expected;
mod names;
mod sinks;
mod steps;

use std::collections::BTreeMap;

use enforcer_tests::scaled;

use self::steps::Episode;

const EPISODE_STEPS: u64 = 500;
/// There is one episode with host rules for this many without.
const EPISODES_FOR_ONE_OF_NAMES: u64 = 6;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Runs one in `share` of the episodes, and checks that some step had each of these outcomes.
fn run(share: u64, episode: impl Fn(u64) -> Vec<&'static str>, outcomes: &[&str]) {
    let first = setting("ENFORCER_TEST_SEED", 1);
    let steps = setting("ENFORCER_TEST_STEPS", scaled(6000).max(1000) as u64);
    let episodes = steps.div_ceil(EPISODE_STEPS * share);
    let mut taken = BTreeMap::<&str, u64>::new();
    for outcome in (first..first + episodes).flat_map(episode) {
        *taken.entry(outcome).or_default() += 1;
    }
    println!("{} steps from seed {first}: {taken:#?}", episodes * EPISODE_STEPS);
    for outcome in outcomes {
        assert!(taken.contains_key(outcome), "no step was {outcome}: {taken:?}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_outcome_and_record_is_the_reference_evaluators() {
    let episode = |seed| {
        let mut episode = Episode::begin(seed);
        let outcomes = (0..EPISODE_STEPS).map(|_| episode.step()).collect();
        episode.finish();
        outcomes
    };
    run(1, episode, &["delivered", "refused", "stopped by the backstop", "reloaded"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_look_up_grant_and_redirect_is_the_models() {
    let episode = |seed| {
        let mut episode = names::Episode::begin(seed);
        let outcomes = (0..EPISODE_STEPS).map(|_| episode.step()).collect();
        episode.finish();
        outcomes
    };
    let outcomes = ["answered", "name refused", "redirected", "refused", "reloaded"];
    run(EPISODES_FOR_ONE_OF_NAMES, episode, &outcomes);
}
