//! The table of case by kernel in `docs/kernels.md`.
//!
//! The page names the cases, and the guests' output fills in the cells. A test belongs to a case
//! by its name: `s1_…` to S1.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

const PAGE: &str = "docs/kernels.md";
const HEADER: &str = "| case | what |";

/// Rewrites the table from the tests that passed on each kernel. With `check`, a change is an error.
pub fn publish(sh: &Shell, kernels: &[(&str, Vec<String>)], check: bool) -> Result<()> {
    let page = sh.read_file(PAGE)?;
    let filled = fill(&page, kernels)?;
    if filled != page {
        ensure!(!check, "the table in {PAGE} is out of date\nhelp: run `cargo xtask vm`");
        sh.write_file(PAGE, filled)?;
        eprintln!("Wrote {PAGE}");
    }
    Ok(())
}

fn fill(page: &str, kernels: &[(&str, Vec<String>)]) -> Result<String> {
    let (before, rest) = page.split_once(HEADER).with_context(|| format!("{PAGE} has no table"))?;
    let (rows, after) = rest.split_once("\n\n").unwrap_or((rest, ""));
    let mut table = HEADER.to_owned();
    kernels.iter().try_for_each(|(name, _)| write!(table, " {name} |"))?;
    write!(table, "\n|{}", " --- |".repeat(2 + kernels.len()))?;
    for row in rows.lines().skip(2) {
        let mut cells = row.split('|').map(str::trim).skip(1);
        let (case, what) = cells.next().zip(cells.next()).context("a row names no case")?;
        write!(table, "\n| {case} | {what} |")?;
        let prefix = format!("{}_", case.to_lowercase());
        for (_, passed) in kernels {
            let mut names = passed.iter().filter_map(|test| test.rsplit("::").next());
            let ran = names.any(|name| name.starts_with(&prefix));
            table += if ran { " pass |" } else { " not run |" };
        }
    }
    Ok(format!("{before}{table}\n\n{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vm::plan::{Progress, Step};

    #[test]
    fn a_case_passes_only_where_one_of_its_own_tests_did() {
        let page = "a\n\n| case | what |\n| --- | --- |\n| S1 | TCP |\n| S10 | replies |\n\nb\n";
        let passed = |line: &str| {
            let mut progress = Progress::new(vec![Step::parse("kernel m::s10_a m::s1_a")]);
            progress.read(line);
            progress.passed
        };
        let kernels =
            [("x", passed("test m::s10_a ... ok")), ("y", passed("test m::s1_a ... ignored"))];
        let filled = "a\n\n| case | what | x | y |\n| --- | --- | --- | --- |\n\
                      | S1 | TCP | not run | not run |\n| S10 | replies | pass | not run |\n\nb\n";
        assert_eq!(fill(page, &kernels).unwrap(), filled);
        assert_eq!(fill(filled, &kernels).unwrap(), filled);
    }
}
