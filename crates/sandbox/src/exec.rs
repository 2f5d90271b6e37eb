//! Finds the command on the caller's PATH and executes it, as the account and already confined.
//!
//! `execvp` would search our own PATH, and would report a missing command as "permission denied"
//! whenever one directory on it is closed to the account.

use std::convert::Infallible;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::anyhow;
use nix::errno::Errno;
use nix::unistd::execve;

use super::environment::{Environment, lookup};
use super::{Account, SpawnError};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const SHELL: &str = "/bin/sh";

/// Returns only on failure.
pub(super) fn execute(
    command: &[OsString],
    environment: &Environment,
    account: &Account,
) -> SpawnError {
    let Some(name) = command.first() else {
        return anyhow!("no command to run\nhelp: put it after `--`").into();
    };
    let refusal = |file: &Path, errno: Errno| {
        let message = format!("cannot run {}: {}", file.display(), errno.desc().to_lowercase());
        match errno {
            Errno::ENOENT | Errno::ENOTDIR if file.is_file() => SpawnError::cannot_execute(
                format!("{message}\nhelp: the file is there, but its interpreter is not"),
            ),
            Errno::ENOENT | Errno::ENOTDIR => SpawnError::not_found(message),
            Errno::EACCES => SpawnError::cannot_execute(format!(
                "{message}\nhelp: it must be executable by the user `{}`, or choose another --user",
                account.name
            )),
            _ => SpawnError::cannot_execute(message),
        }
    };

    if name.as_bytes().contains(&b'/') {
        let Err(errno) = execute_file(name.as_ref(), command, environment);
        return refusal(name.as_ref(), errno);
    }
    let path = lookup(environment, "PATH").unwrap_or(DEFAULT_PATH.as_ref());
    let mut first_refusal = None;
    for file in env::split_paths(path).map(|d| d.join(name)).filter(|file| file.is_file()) {
        let Err(errno) = execute_file(&file, command, environment);
        first_refusal.get_or_insert_with(|| refusal(&file, errno));
    }
    first_refusal.unwrap_or_else(|| {
        SpawnError::not_found(format!(
            "cannot run {}: command not found\n\
             help: it must be in a directory on PATH that the user `{}` can search",
            name.display(),
            account.name
        ))
    })
}

fn execute_file(
    file: &Path,
    command: &[OsString],
    environment: &Environment,
) -> nix::Result<Infallible> {
    let c_string = |text: &OsStr| CString::new(text.as_bytes()).map_err(|_| Errno::EINVAL);
    let mut argv = command.iter().map(|word| c_string(word)).collect::<Result<Vec<_>, _>>()?;
    let envp = environment
        .iter()
        .map(|(key, value)| c_string(&[key.as_os_str(), value].join(OsStr::new("="))))
        .collect::<Result<Vec<_>, _>>()?;
    let file = c_string(file.as_os_str())?;

    match execve(&file, &argv, &envp) {
        // POSIX: an executable file in no known format is a shell script.
        Err(Errno::ENOEXEC) => {
            argv.splice(..1, [c_string(SHELL.as_ref())?, file]);
            execve(&argv[0], &argv, &envp).map_err(|_| Errno::ENOEXEC)
        }
        failure => failure,
    }
}
