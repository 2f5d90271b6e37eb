//! Runs the benchmark as root, and puts its tables and charts into the manual.

mod chart;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::packages::{self, Purpose};
use crate::root::Root;
use crate::upgrade;
use crate::workspace::Built;

const PAGE: &str = "docs/performance.md";
const PARTS: [&str; 11] = [
    "names", "memory", "traffic", "programs", "outside", "exec", "daemon", "start-up", "set-up",
    "broker", "reading",
];

#[derive(clap::Args)]
pub struct Args {
    /// Measure only these
    #[arg(value_parser = PARTS)]
    parts: Vec<String>,
    /// Also rewrite the tables and the charts in docs/performance.md
    #[arg(long)]
    write: bool,
    /// Instead, mix churn, reloads, kills and floods for this long
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1800")]
    #[arg(conflicts_with_all = ["parts", "write"])]
    soak: Option<u32>,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    packages::provide(sh, Purpose::Bench)?;
    let bench = Built::binaries(sh)?.binary("bench")?;
    let mut root = Root::in_order_to(sh, "build sealed test networks and load eBPF programs")?;
    if let Some(seconds) = args.soak {
        ensure!(root.passes(&bench, &["soak".into(), seconds.to_string()])?, "the soak failed");
        return Ok(());
    }
    let is_wanted = |part: &&str| args.parts.is_empty() || args.parts.iter().any(|one| one == part);
    if is_wanted(&"start-up") {
        let earlier = upgrade::last_release(sh, "release")?;
        root = root.with("ENFORCER_TEST_LAST_RELEASE", earlier.display());
    }
    for part in PARTS.into_iter().filter(is_wanted) {
        eprintln!("Measuring {part}.");
        let table = root.read(&bench, &[part.into()])?;
        println!("{table}");
        if args.write {
            sh.write_file(PAGE, replace_table(&sh.read_file(PAGE)?, &table)?)?;
        }
        let (file, drawn) = match part {
            "traffic" if args.write => ("docs/performance.svg", chart::of_filters(&table)),
            "names" if args.write => ("docs/performance-names.svg", chart::of_names(&table)),
            _ => continue,
        };
        sh.write_file(file, drawn.context("the table lacks a figure for the chart")?)?;
    }
    Ok(())
}

/// Each table is found in the page by its header line.
fn replace_table(page: &str, table: &str) -> Result<String> {
    let head = table.lines().next().unwrap_or_default();
    let (before, rest) = page.split_once(head).with_context(|| format!("{PAGE} lacks {head}"))?;
    Ok(format!("{before}{table}\n{}", rest.split_once("\n\n").unwrap_or_default().1))
}
