//! JSON Lines, to a file or to standard output.
//!
//! A file only ever gains whole lines: what a full disk or a kill cuts short is taken back.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::ser::{Formatter, Serializer};

use super::{Kind, Sink, path};
use crate::audit::record::Record;
use crate::kernel::Account;
use crate::text::is_printable;

/// One write is at most this much and a line, so that is how far back recovery needs to look.
const MAX_WRITE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    pub max_bytes: u64,
    /// How many older files to keep, as `FILE.1` and on.
    pub keep: u32,
}

pub struct LogFile {
    file: File,
    /// `None` for a pipe, a terminal or standard output.
    path: Option<PathBuf>,
    rotation: Option<Rotation>,
    /// Whether other processes may append to it too.
    shared: bool,
    /// Whether the last line written is incomplete.
    torn: bool,
    lines: Vec<u8>,
}

impl LogFile {
    /// The daemon's log. `-` is standard output.
    pub fn exclusive(path: &Path, rotation: Option<Rotation>) -> Result<Self> {
        Ok(Self { rotation, shared: false, ..Self::shared(path)? })
    }

    /// A log that several runs may have open.
    pub fn shared(path: &Path) -> Result<Self> {
        let file = path::open(path)?;
        let is_own_file =
            path != Path::new("-") && !path.is_symlink() && file.metadata()?.is_file();
        let path = is_own_file.then(|| std::path::absolute(path)).transpose()?;
        Ok(Self { file, path, rotation: None, shared: true, torn: false, lines: Vec::new() })
    }

    /// Follows the path if logrotate has moved the file, and rotates it if `more` would overfill it.
    fn make_room(&mut self, more: u64) -> Result<()> {
        let Some(path) = &self.path else {
            return Ok(());
        };
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        if fs::metadata(path).map(identity).ok() != Some(identity(self.file.metadata()?)) {
            self.file = path::open(path)?;
        }
        let size = self.file.metadata()?.len();
        if let Some(Rotation { max_bytes, keep }) = self.rotation
            && size > 0
            && size + more > max_bytes
        {
            rotate(path, keep).with_context(|| format!("cannot rotate {}", path.display()))?;
            self.file = path::open(path)?;
        }
        Ok(())
    }

    fn take_back(&mut self, bytes: usize) {
        let shorten =
            || self.file.set_len(self.file.metadata()?.len().saturating_sub(bytes as u64));
        self.torn = bytes > 0 && (self.path.is_none() || self.shared || shorten().is_err());
    }

    fn tail(&self) -> io::Result<Vec<u8>> {
        let size = self.file.metadata()?.len();
        let mut tail = vec![0; size.min(2 * MAX_WRITE_BYTES as u64) as usize];
        let reader = File::open(self.path.as_ref().ok_or(io::ErrorKind::Unsupported)?)?;
        let start = size - tail.len() as u64;
        reader.read_exact_at(&mut tail, start).map(|()| tail)
    }
}

impl Sink for LogFile {
    fn kind(&self) -> Kind {
        if self.path.is_some() { Kind::File } else { Kind::Stdout }
    }

    fn write(&mut self, records: &[Record<'_>]) -> Result<usize> {
        let limit = self.rotation.map_or(usize::MAX, |it| it.max_bytes as usize / 8);
        self.lines.clear();
        for record in records {
            record.serialize(&mut Serializer::with_formatter(&mut self.lines, Inert))?;
            self.lines.push(b'\n');
            if self.lines.len() > limit.min(MAX_WRITE_BYTES) {
                break;
            }
        }
        self.make_room(self.lines.len() as u64)?;
        if self.torn {
            self.file.write_all(b"\n")?;
        }
        let mut rest = &self.lines[..];
        let mut failure = io::Error::from(io::ErrorKind::WriteZero);
        while !rest.is_empty() {
            match self.file.write(rest) {
                Ok(written @ 1..) => rest = &rest[written..],
                result => {
                    failure = result.err().unwrap_or(failure);
                    break;
                }
            }
        }
        let written = &self.lines[..self.lines.len() - rest.len()];
        let whole = written.iter().filter(|&&byte| byte == b'\n').count();
        self.take_back(last_line(written).len());
        if whole == 0 { Err(failure.into()) } else { Ok(whole) }
    }

    fn written_after(&mut self, after: u64) -> Option<Account> {
        #[derive(Deserialize)]
        struct Line {
            seq: u64,
            r#type: String,
            #[serde(default)]
            count: u64,
        }
        let tail = self.tail().ok()?;
        let unfinished = last_line(&tail);
        // Only what we began may be cut off. Anything else just gets its newline.
        const START: &[u8] = br#"{"time":""#;
        if unfinished.starts_with(START) || START.starts_with(unfinished) {
            self.take_back(unfinished.len());
        } else {
            self.torn = true;
        }
        if self.shared {
            return None;
        }
        let lines = tail[..tail.len() - unfinished.len()].rsplit(|&byte| byte == b'\n');
        let mut lines =
            lines.filter_map(|line| serde_json::from_slice::<Line>(line).ok()).peekable();
        let seq = lines.peek()?.seq;
        let counted = |line: &Line| matches!(&*line.r#type, "connection" | "lost");
        let decisions =
            lines.take_while(|it| it.seq > after).filter(counted).map(|it| it.count).sum();
        Some(Account { seq, decisions })
    }
}

/// JSON lets DEL, the C1 controls and marks that reorder text through as they are, and a terminal
/// would act on them.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        let mut start = 0;
        for (at, hidden) in text.char_indices().filter(|(_, c)| !is_printable(*c)) {
            out.write_all(&text.as_bytes()[start..at])?;
            for unit in hidden.encode_utf16(&mut [0; 2]) {
                write!(out, "\\u{unit:04x}")?;
            }
            start = at + hidden.len_utf8();
        }
        out.write_all(&text.as_bytes()[start..])
    }
}

fn last_line(text: &[u8]) -> &[u8] {
    text.rsplit(|&byte| byte == b'\n').next().unwrap_or_default()
}

fn rotate(path: &Path, keep: u32) -> io::Result<()> {
    let numbered = |number: u32| match number {
        0 => path.to_owned(),
        _ => path.with_added_extension(number.to_string()),
    };
    for number in (0..keep).rev().filter(|&number| numbered(number).exists()) {
        fs::rename(numbered(number), numbered(number + 1))?;
    }
    if keep == 0 { fs::remove_file(path) } else { Ok(()) }
}
