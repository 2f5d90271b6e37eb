//! Estimates with their confidence intervals, clocks, and tables.

use std::time::{Duration, Instant};
use std::{fmt, fs};

use enforcer_tests::Cgroup;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// A process's memory layout shifts all of its times by a per cent or two, so its rounds are not independent.
/// Each contender is therefore set up this many times, and an interval comes from how those differ.
pub const SET_UPS: usize = 12;
/// Student's t at 97.5%, from one degree of freedom up.
const STUDENT: [f64; 4] = [12.706, 4.303, 3.182, 2.776];

/// Past the table, a series in the degrees of freedom is right to two places.
fn student(freedom: usize) -> f64 {
    let n = freedom as f64;
    let series = 1.96 + 2.372 / n + 2.823 / n.powi(2) + 2.556 / n.powi(3);
    STUDENT.get(freedom - 1).copied().unwrap_or(series)
}

/// The mean of the set-ups' medians, and half the width of its 95% confidence interval.
#[derive(Clone, Copy)]
pub struct Summary {
    pub value: f64,
    pub margin: f64,
}

impl Summary {
    /// The samples are in the order of time, with as many from each set-up.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        Self::of_set_ups(SET_UPS, samples)
    }

    pub fn of_set_ups(set_ups: usize, samples: impl IntoIterator<Item = f64>) -> Self {
        let mut samples = Vec::from_iter(samples);
        let each = samples.len().div_ceil(set_ups);
        let medians = Vec::from_iter(samples.chunks_mut(each).map(|own| quantile(own, 0.5)));
        let count = medians.len() as f64;
        let value = medians.iter().sum::<f64>() / count;
        let squares: f64 = medians.iter().map(|median| (median - value).powi(2)).sum();
        let margin = student(medians.len() - 1) * (squares / (count - 1.0) / count).sqrt();
        Self { value, margin }
    }

    /// Summarises the ratios of each round's time to the same round's time in `base`.
    pub fn of_ratios(times: &[f64], base: &[f64]) -> Self {
        Self::of(times.iter().zip(base).map(|(time, base)| time / base))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(3);
        write!(f, "{:.digits$} ±{:.digits$}", self.value, self.margin)
    }
}

/// The value below which this share of the samples lies.
pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    let place = share * (samples.len() - 1) as f64;
    let [below, above] = [place.floor(), place.ceil()].map(|index| samples[index as usize]);
    below + (above - below) * place.fract()
}

/// The order in which `count` contenders take their turns in a round. If the count is prime, each
/// stride visits them all, so each follows every other equally often.
pub fn turns(count: usize, round: usize) -> impl Iterator<Item = usize> {
    let stride = 1 + round % (count - 1);
    (0..count).map(move |turn| (round + turn * stride) % count)
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// The processor time so far of all that has run in a cgroup or below it.
pub fn time_in(cgroup: &Cgroup) -> Duration {
    let figures = fs::read_to_string(cgroup.path().join("cpu.stat")).expect("read cpu.stat");
    let usage = figures.lines().find_map(|line| line.strip_prefix("usage_usec ")?.parse().ok());
    Duration::from_micros(usage.expect("a cgroup's usage"))
}

/// The same for this process, or for its children that have ended.
pub fn time_of(who: UsageWho) -> Duration {
    let usage = getrusage(who).expect("read the usage");
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

pub fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows = rows.into_iter().map(|cells| format!("| {} |\n", cells.join(" | ")));
    format!(
        "| {} |\n|{}\n{}",
        head.join(" | "),
        " --- |".repeat(head.len()),
        rows.collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_comes_from_how_the_set_ups_differ_and_ignores_a_stray_round() {
        assert_eq!(Summary::of([1.0, 2.0, 3.0]).to_string(), "2.000 ±2.484");
        let rounds = |set_up: usize| [100.0, (set_up % 2) as f64, (set_up % 2) as f64];
        assert_eq!(Summary::of((0..SET_UPS).flat_map(rounds)).to_string(), "0.500 ±0.332");
        assert_eq!([5, 39].map(|freedom| format!("{:.2}", student(freedom))), ["2.57", "2.02"]);
    }
}
