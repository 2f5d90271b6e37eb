//! Installs and runs the real clients of `tests/tests/clients`.
//!
//! The small ones are part of `cargo xtask test`. Those in the module `large` take a gigabyte to
//! install, so only `cargo xtask clients` runs them.

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::packages::{self, Purpose};
use crate::root::Root;
use crate::workspace::Built;
use crate::{conda, host, pypi};

const PYTHON_LIBRARIES: [&str; 3] = ["aiohttp~=3.14", "grpcio~=1.86", "websockets~=17.4"];
/// The tests find each of these in the cache by its name.
const CONDA_PREFIXES: [(&str, &[&str]); 2] =
    [("clients", &["go=1.26", "nodejs=26", "postgresql=18"]), ("node20", &["nodejs=20"])];

/// Runs the tests whose names contain one of `filters`, or all if there is none.
pub fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    packages::provide(sh, Purpose::Test)?;
    provide_small(sh)?;
    packages::provide(sh, Purpose::LargeClients)?;
    for (name, packages) in CONDA_PREFIXES {
        conda::provide(sh, name, packages)?;
    }
    let built = Built::everything(sh)?;
    let root = Root::in_order_to(sh, "run the clients in the lab")?;
    ensure!(pass(root, &built, filters)?, "the clients' tests failed");
    Ok(())
}

/// Installs what the small clients need beyond [`Purpose::Test`].
pub fn provide_small(sh: &Shell) -> Result<()> {
    packages::provide(sh, Purpose::Clients)?;
    pypi::provide(sh, "clients", &PYTHON_LIBRARIES)?;
    Ok(())
}

/// Runs the small clients, and says that the others were left out.
pub fn small_ones_pass(root: Root<'_>, built: &Built, filters: &[String]) -> Result<bool> {
    let passed = pass(root, built, &[&["--skip=large::".to_owned()], filters].concat())?;
    println!("NOT RUN: the clients in `large`, which `cargo xtask clients` installs and runs");
    Ok(passed)
}

fn pass(root: Root<'_>, built: &Built, arguments: &[String]) -> Result<bool> {
    root.with("ENFORCER_TEST_CACHE", host::cache()?.display())
        .passes(&built.test("clients")?, &[&["--ignored".to_owned()], arguments].concat())
}
