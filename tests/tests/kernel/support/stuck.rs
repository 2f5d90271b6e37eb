//! Outputs that nobody reads, and limits that are set on a running process.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use enforcer_tests::{Lab, eventually, succeed, tool};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::Mode;

/// A pipe that is full of empty lines, so that the next write waits. Reading it never does.
pub fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    let size = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'\n'; size as usize]).unwrap();
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    (reader, writer)
}

pub fn fifo(lab: &Lab, name: &str) -> PathBuf {
    let path = lab.directory().join(name);
    nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
    path
}

/// Neither opening nor reading it waits.
pub fn open_fifo(path: &Path) -> File {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap()
}

/// Reads until these words have come, and gives all that has.
#[track_caller]
pub fn read_until(reader: &mut impl Read, words: &str) -> String {
    let mut bytes = Vec::new();
    eventually(&format!("`{words}` to be written"), || {
        // It fails once the pipe is empty, and keeps what it has read.
        let _ = reader.read_to_end(&mut bytes);
        Some(String::from_utf8_lossy(&bytes).into_owned()).filter(|text| text.contains(words))
    })
}

/// Sets a soft limit, such as `nofile`.
pub fn set_limit(lab: &Lab, pid: u32, resource: &str, value: &str) {
    let options = [format!("--pid={pid}"), format!("--{resource}={value}:")];
    succeed(lab.command(tool("prlimit", "util-linux")).args(options));
}
