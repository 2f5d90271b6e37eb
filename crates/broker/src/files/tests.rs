//! Each guard by itself, on real files.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::fs::{CWD, OFlags, RenameFlags, renameat_with};
use tempfile::TempDir;

use super::beneath::{self, Place};
use super::path_rules::PathRules;
use super::{Intent, replace};

/// `work` is allowed. `work2` is its sibling, and holds a secret under the name of a harmless file.
fn tree() -> (TempDir, PathBuf) {
    let top = tempfile::tempdir().unwrap();
    let work = top.path().join("work");
    for (folder, text) in [("work/docs", "plain"), ("work2", "secret")] {
        fs::create_dir_all(top.path().join(folder)).unwrap();
        fs::write(top.path().join(folder).join("file"), text).unwrap();
    }
    symlink("../work2", work.join("out")).unwrap();
    symlink(top.path().join("work2/file"), work.join("absolute")).unwrap();
    symlink("docs/file", work.join("near")).unwrap();
    (top, work)
}

type Guard = fn(&Path, &Path, Intent) -> Option<Place>;

/// The path rules, around a plain open that follows anything.
fn tool_alone(work: &Path, path: &Path, intent: Intent) -> Option<Place> {
    let rules = PathRules::new(&[work.into()], &[]).unwrap();
    let whole = work.join(rules.admit(path).ok()?.1);
    let (target, name) = match intent {
        Intent::Read => (&*whole, None),
        Intent::Write => (whole.parent()?, whole.file_name().map(Into::into)),
    };
    let flags = OFlags::PATH.bits().cast_signed();
    let handle = OpenOptions::new().read(true).custom_flags(flags).open(target).ok()?;
    Some(Place { handle, name }).filter(|place| rules.confirm(&place.location().unwrap()).is_ok())
}

fn call_alone(work: &Path, path: &Path, intent: Intent) -> Option<Place> {
    beneath::open(&work.canonicalize().unwrap(), path, intent).ok()
}

fn read(guard: Guard, work: &Path, path: impl AsRef<Path>) -> Option<String> {
    guard(work, path.as_ref(), Intent::Read).map(|place| fs::read_to_string(place.path()).unwrap())
}

fn write(guard: Guard, work: &Path, path: impl AsRef<Path>) -> Option<()> {
    guard(work, path.as_ref(), Intent::Write).map(|place| replace(&place, "plain").unwrap())
}

fn assert_untouched(top: &TempDir) {
    assert_eq!(fs::read_to_string(top.path().join("work2/file")).unwrap(), "secret");
    assert_eq!(fs::read_dir(top.path().join("work2")).unwrap().count(), 1);
}

fn assert_stops_traversal_and_links(guard: Guard) {
    let (top, work) = tree();
    for path in ["docs/file", "./docs/../docs/file", "near"] {
        assert_eq!(read(guard, &work, path).as_deref(), Some("plain"), "{path}");
    }
    assert_eq!(write(guard, &work, "docs/new"), Some(()));
    assert_eq!(read(guard, &work, "absolute"), None);
    write(guard, &work, "absolute");
    for folder in
        ["../work2".into(), "docs/../../work2".into(), "out".into(), top.path().join("work2")]
    {
        assert_eq!(read(guard, &work, folder.join("file")), None, "{folder:?}");
        for name in ["file", "new"] {
            assert_eq!(write(guard, &work, folder.join(name)), None, "{folder:?}");
        }
    }
    assert_untouched(&top);
}

fn assert_wins_the_race(guard: Guard) {
    let ((top, work), done) = (tree(), AtomicBool::new(false));
    let mut seen = [0; 3];
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                renameat_with(CWD, work.join("docs"), CWD, work.join("out"), RenameFlags::EXCHANGE)
                    .unwrap();
            }
        });
        for round in 0..200_000 {
            seen[read(guard, &work, "docs/file")
                .map_or(0, |text| if text == "plain" { 1 } else { 2 })] += 1;
            if round % 50 == 0 {
                write(guard, &work, "docs/new");
            }
            if seen[0].min(seen[1]) >= 2000 {
                break;
            }
        }
        done.store(true, Ordering::Relaxed);
    });
    let [refused, plain, leaked] = seen;
    assert!(refused > 0 && plain > 0 && leaked == 0, "{seen:?}");
    assert_untouched(&top);
}

#[test]
fn the_tools_paths_alone_stop_traversal_and_links() {
    assert_stops_traversal_and_links(tool_alone);
}

#[test]
fn the_open_function_alone_stops_traversal_and_links() {
    assert_stops_traversal_and_links(call_alone);
}

#[test]
fn the_tools_paths_alone_stop_a_link_that_is_swapped_in() {
    assert_wins_the_race(tool_alone);
}

#[test]
fn the_open_function_alone_stops_a_link_that_is_swapped_in() {
    assert_wins_the_race(call_alone);
}
