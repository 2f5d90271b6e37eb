//! `enforcer report`: reads audit logs. It needs no privilege, and only its result goes to stdout.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use crate::control::policy_file::{self, Trust};
use report::{Filter, Replay, Summary, Traffic};
use tracing::{info, warn};

const ROWS_FOR_A_PERSON: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// Log files, in any order. `-` is standard input
    #[arg(value_name = "LOG", default_value = "-")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The rows in each table [default: 10, or all with --json]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Print a line for each new record as it arrives. With --since, start from then
    #[arg(long, short, conflicts_with_all = ["suggest", "against", "top"])]
    follow: bool,
    /// Print the smallest policy that allows the recorded traffic
    #[arg(long, conflicts_with_all = ["against", "json", "top"])]
    suggest: bool,
    /// List the verdicts that this policy would have changed
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.logs.iter().any(|log| log == "-") && io::stdin().is_terminal() {
        info!("reading records from the terminal; to read a file: enforcer report LOG");
    }
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match report(&args) {
        // As with `| head`, the reader has all that it wants.
        Err(error) if !error.downcast_ref().is_some_and(is_closed_pipe) => Err(error),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn report(args: &Args) -> Result<()> {
    let Args { logs, filter, json, .. } = args;
    let top = args.top.map_or(if *json { usize::MAX } else { ROWS_FOR_A_PERSON }, usize::from);
    if args.follow {
        report::follow::run(logs, filter, *json)
    } else if args.suggest {
        let mut traffic = Traffic::new();
        let log = report::read(logs, filter, |line| traffic.add(line))?;
        let suggestion = traffic.finish(&log)?;
        suggestion.warnings.iter().for_each(|warning| warn!("{warning}"));
        Ok(io::stdout().write_all(suggestion.text.as_bytes())?)
    } else if let Some(path) = &args.against {
        let policy = policy_file::load(path, Trust::Any)?.policy;
        let mut replay = Replay::new(&policy)?;
        let log = report::read(logs, filter, |line| replay.add(line))?;
        Ok(print(&replay.finish(log, top), *json)?)
    } else {
        let mut summary = Summary::new();
        let log = report::read(logs, filter, |line| summary.add(line))?;
        Ok(print(&summary.finish(log, top), *json)?)
    }
}

fn print(result: &(impl Display + Serialize), json: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        serde_json::to_writer(&mut out, result)?;
        writeln!(out)?;
    } else {
        write!(out, "{result}")?;
    }
    out.flush()
}
