//! Medians, spreads and tables.

use std::fmt;
use std::time::Instant;

/// A median, and half the distance between the quartiles.
#[derive(Clone, Copy)]
pub struct Summary {
    pub median: f64,
    pub spread: f64,
}

impl Summary {
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(f64::total_cmp);
        let quarter = |count: usize| samples[(samples.len() - 1) * count / 4];
        Self { median: quarter(2), spread: (quarter(3) - quarter(1)) / 2.0 }
    }

    /// Summarises the ratios of each round's time to the same round's time in `base`.
    pub fn of_ratios(times: &[f64], base: &[f64]) -> Self {
        Self::of(times.iter().zip(base).map(|(time, base)| time / base))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(3);
        write!(f, "{:.digits$} ±{:.digits$}", self.median, self.spread)
    }
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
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
