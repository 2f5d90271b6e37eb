//! A tool's `allowed_paths` and `blocked_paths`. They judge the path that was asked for, and then the
//! true path of what was opened, which a link swapped in between cannot disguise.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use regex::bytes::RegexSet;

use crate::refusal::{Reason, ReasonExt, Refusal};

pub struct PathRules {
    folders: Vec<Folder>,
    blocked: RegexSet,
}

struct Folder {
    given: PathBuf,
    real: PathBuf,
}

impl PathRules {
    /// The parser has checked that each of `blocked` is a plain path, with `*` as its only wildcard.
    pub fn new(allowed: &[PathBuf], blocked: &[PathBuf]) -> Result<Self> {
        let folder = |given: &PathBuf| {
            let real = given.canonicalize()?;
            ensure!(real.is_dir(), "it is not a folder");
            Ok(Folder { given: given.clone(), real })
        };
        let folders = allowed
            .iter()
            .map(|path| folder(path).with_context(|| format!("cannot allow {}", path.display())));
        let mut patterns = Vec::new();
        for path in blocked {
            patterns.push(pattern(path));
            // What is opened has its real path, which differs if there is a link on the way.
            let real = |start: &Path| {
                Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?))
            };
            patterns.extend(
                path.ancestors()
                    .filter(|start| start.is_absolute())
                    .find_map(real)
                    .map(|real| pattern(&real)),
            );
        }
        Ok(Self { folders: folders.collect::<Result<_>>()?, blocked: RegexSet::new(patterns)? })
    }

    /// The folder that holds a path, and the rest of it. A relative path starts at the first folder.
    pub fn admit<'a>(&self, path: &'a Path) -> Result<(&Path, &'a Path), Refusal> {
        let within = |folder: &Folder| match path.is_relative() {
            true => Some(path),
            false => path.strip_prefix(&folder.given).or(path.strip_prefix(&folder.real)).ok(),
        };
        let found = self.folders.iter().find_map(|folder| Some((folder, within(folder)?)));
        let (folder, rest) = found.ok_or_else(|| self.outside())?;
        let mut spelt = folder.real.clone();
        for part in rest.components() {
            match part {
                Component::ParentDir => drop(spelt.pop()),
                Component::Normal(name) => spelt.push(name),
                _ => {}
            }
        }
        self.confirm(&spelt).map(|()| (&*folder.real, rest))
    }

    pub fn confirm(&self, real: &Path) -> Result<(), Refusal> {
        if !self.folders.iter().any(|folder| real.starts_with(&folder.real)) {
            return Err(self.outside());
        }
        if self.blocked.is_match(real.as_os_str().as_bytes()) {
            return Err(Reason::PathBlocked.because("the path is blocked"));
        }
        Ok(())
    }

    fn outside(&self) -> Refusal {
        let names: Vec<_> =
            self.folders.iter().map(|folder| folder.given.display().to_string()).collect();
        Reason::PathNotAllowed.because(format!("the path must be within {}", names.join(" or ")))
    }
}

/// Matches the path and all below it, in any case, since some file systems ignore case. A relative
/// one matches at any depth. globset folds only ASCII case, and so would block less.
fn pattern(path: &Path) -> String {
    let step = |part: Component| match part.as_os_str().to_string_lossy().as_ref() {
        "/" => "^".to_owned(),
        "." => String::new(),
        "**" => "(?s-u:/.*)?".to_owned(),
        name => format!("/{}", regex::escape(name).replace(r"\*", "(?-u:[^/])*")),
    };
    format!("(?i){}(?:/|$)", String::from_iter(path.components().map(step)))
}
