//! The Debian packages that xtask's commands need, and how they get onto the machine.
//!
//! Only what is missing is fetched. A server is unpacked and never installed, because installing
//! one starts and enables its service.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::host;
use crate::root::Root;

/// Where servers are unpacked, and where the lab looks for them. It is outside the caller's home
/// because servers run as nobody.
const UNPACKED: &str = "/var/cache/enforcer-tests";

/// A command of xtask that needs packages.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Lint,
    Test,
    Demo,
}
use Purpose::{Demo, Lint, Test};

struct Package {
    name: &'static str,
    /// What shows that it is there. Node, for one, often comes from outside Debian.
    command: &'static str,
    server: bool,
    purposes: &'static [Purpose],
}

const PACKAGES: &[Package] = &[
    tool("bind9-dnsutils", "dig", &[Test]),
    tool("curl", "curl", &[Test, Demo]),
    tool("git", "git", &[Lint, Test]),
    tool("iproute2", "ip", &[Test, Demo]),
    tool("nftables", "nft", &[Test]),
    tool("npm", "npm", &[Test]),
    tool("openssl", "openssl", &[Test]),
    tool("python3", "python3", &[Test, Demo]),
    tool("shellcheck", "shellcheck", &[Lint]),
    tool("strace", "strace", &[Test]),
    tool("sudo", "sudo", &[Test]),
    server("dnsmasq-base", "dnsmasq", &[Test]),
    server("prometheus", "prometheus", &[Test]),
    server("squid", "squid", &[Test, Demo]),
];

const fn tool(name: &'static str, command: &'static str, purposes: &'static [Purpose]) -> Package {
    Package { name, command, server: false, purposes }
}

const fn server(
    name: &'static str,
    command: &'static str,
    purposes: &'static [Purpose],
) -> Package {
    Package { name, command, server: true, purposes }
}

impl Package {
    fn is_present(&self) -> bool {
        let unpacked = |bin| Path::new(UNPACKED).join(bin).join(self.command).is_file();
        host::has_command(self.command) || ["usr/bin", "usr/sbin"].into_iter().any(unpacked)
    }
}

/// Makes sure that everything needed for `purpose` is there.
pub fn provide(sh: &Shell, purpose: Purpose) -> Result<()> {
    let missing = |server| -> Vec<_> {
        PACKAGES
            .iter()
            .filter(|package| package.server == server && package.purposes.contains(&purpose))
            .filter(|package| !package.is_present())
            .map(|package| package.name)
            .collect()
    };
    let (tools, servers) = (missing(false), missing(true));
    if tools.is_empty() && servers.is_empty() {
        return Ok(());
    }
    let all = [&tools[..], &servers[..]].concat().join(", ");
    ensure!(
        host::has_command("apt-get"),
        "cannot install {all}: this system has no apt-get\nhelp: install them yourself"
    );

    let root = Root::to(sh, &format!("get the Debian packages {all}"))?;
    // One broken third-party source fails the update, though Debian's own lists have arrived.
    if let Err(error) = apt(&root).arg("update").run() {
        eprintln!("warning: going on with the package lists at hand: {error}");
    }
    if !tools.is_empty() {
        eprintln!("Installing {}.", tools.join(", "));
        apt(&root).args(["install", "--no-install-recommends", "--no-remove"]).args(tools).run()?;
    }
    if !servers.is_empty() {
        eprintln!("Unpacking {} into {UNPACKED}. No service is set up.", servers.join(", "));
        unpack(sh, &root, &servers).context("cannot unpack the servers")?;
    }
    Ok(())
}

fn apt<'a>(root: &Root<'a>) -> Cmd<'a> {
    root.tool(&["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
}

/// Unpacks `servers` and those of their dependencies that the system lacks.
fn unpack(sh: &Shell, root: &Root<'_>, servers: &[&str]) -> Result<()> {
    let plan = cmd!(sh, "apt-get --simulate --no-install-recommends install {servers...}")
        .env("LC_ALL", "C")
        .read()?;
    let wanted: Vec<_> = to_install(&plan).collect();

    let downloads = sh.create_temp_dir()?;
    let _inside = sh.push_dir(downloads.path());
    // apt's own user cannot write to our directory, and would warn about it.
    cmd!(sh, "apt-get -qq -o APT::Sandbox::User=root download").args(&wanted).quiet().run()?;
    let archives = sh.read_dir(".")?;
    // The plan lists dependencies first, so an interrupted run leaves no server without them.
    for name in wanted {
        let prefix = format!("{name}_");
        let archive = archives
            .iter()
            .find(|path| path.file_name().is_some_and(|f| f.to_string_lossy().starts_with(&prefix)))
            .with_context(|| format!("apt-get did not download {name}"))?;
        root.tool(&["dpkg-deb", "--extract"]).arg(archive).arg(UNPACKED).run()?;
    }
    Ok(())
}

/// The packages that `apt-get --simulate` would install, in its order.
fn to_install(plan: &str) -> impl Iterator<Item = &str> {
    plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split([' ', ':']).next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_yields_new_and_upgraded_packages_once_each() {
        let plan = "Reading package lists...\n\
                    Inst libc6:amd64 [2.36-8] (2.36-9 Debian:12 [amd64])\n\
                    Inst squid (5.7-2 Debian:12 [amd64])\n\
                    Conf squid (5.7-2 Debian:12 [amd64])\n";
        assert_eq!(to_install(plan).collect::<Vec<_>>(), ["libc6", "squid"]);
    }
}
