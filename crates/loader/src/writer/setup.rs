//! Creates whichever maps and programs of the current layout are missing. Needs the write lock.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};

use crate::carry_over::Predecessor;
use crate::metadata::{METADATA_PIN, Metadata};
use crate::object::{HOOKS, Object, Program, ProgramSet, Size};
use crate::state_dir::StateDir;
use crate::store::{ADDED, PINNED, Store};
use crate::{pins, programs, sys};

pub fn open_or_create(
    dir: &StateDir,
    size: Size,
    set: ProgramSet,
) -> Result<(Store, Vec<Program>)> {
    // Their links go on enforcing, and the next plan moves those to the new programs before its switch.
    if set == ProgramSet::Whole && programs::basic_mark(dir).exists() {
        programs::unpin(dir).context("cannot unpin the basic programs")?;
    }
    let mut found = Store::open(dir)?;
    // Programs are bound to their maps for life. With one map gone, the layout can only go on
    // enforcing as it is, like that of another release, until a new one has taken over.
    let lacks_one = || ADDED.iter().any(|name| !dir.maps().join(name).exists());
    if found.is_none()
        || !dir.quarantine_pin().exists()
        || lacks_one() && programs::open(dir)?.is_some()
    {
        set_aside(dir).context("cannot clear the way for new pins")?;
        found = None;
    }
    // With nothing pinned, the load must be the first use of `bpf`, since it explains a refusal.
    if let Some(store) = found
        && let Some(programs) = programs::open(dir)?
    {
        return Ok((store, programs));
    }
    load(dir, size, set)?;
    Store::open(dir)?.zip(programs::open(dir)?).context("the pins vanished as they were made")
}

fn set_aside(dir: &StateDir) -> io::Result<()> {
    let layout = dir.layout();
    if pins::list(&layout.join("links"))?.is_empty() {
        return pins::remove(&layout);
    }
    let now = jiff::Timestamp::now().as_nanosecond();
    std::fs::rename(layout, dir.path().join(format!("layout-damaged-{now}")))
}

fn load(dir: &StateDir, size: Size, set: ProgramSet) -> Result<()> {
    let (maps, programs) = (dir.maps(), programs::path(dir));
    let cannot = |path: &Path| format!("cannot pin {}", path.display());
    let mark = (set == ProgramSet::Basic).then(|| programs::basic_mark(dir));
    for path in [&maps, &programs].into_iter().chain(&mark) {
        pins::make(path).with_context(|| cannot(path))?;
    }
    let mut map_pins =
        Vec::from_iter(PINNED.iter().chain(&ADDED).map(|&name| (name, maps.join(name))));
    map_pins.push(("QUARANTINE", dir.quarantine_pin()));
    let carry_over =
        || Predecessor::find(dir)?.map_or(Ok(None), |earlier| earlier.share_with(&maps));
    let earlier_metadata = carry_over().context("cannot take over the earlier layout's maps")?;
    let mut object = Object::new(size, set, &map_pins)?;
    let metadata = maps.join(METADATA_PIN);
    if !metadata.exists() {
        Metadata::create(&metadata, size, earlier_metadata.as_ref())
            .with_context(|| cannot(&metadata))?;
    }
    let names: Vec<_> =
        HOOKS.iter().map(|hook| hook.name).filter(|name| !programs.join(name).exists()).collect();
    for (name, program) in object.load(&names)? {
        let path = programs.join(name);
        sys::pin(program.as_fd(), &path).with_context(|| cannot(&path))?;
    }
    Ok(())
}
