//! JSON Lines, to a file or to standard output.
//!
//! A file only ever gains whole lines: what a full disk or a kill cuts short is taken back. Where
//! other processes may append too, nothing can be cut off, so the line is completed or ended. Only
//! writing ever waits for a reader, and never opening.

use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use linux::descriptor::await_writable;
use linux::text::is_printable;
use records::{Body, Loss, Record, StoredRecord};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::{LogAccess, Sink, SinkKind};
use crate::protocol::Progress;

/// One write is at most this much, or one line, so that is how far back recovery needs to look.
const MAX_WRITE_BYTES: usize = 256 << 10;
/// How long a pipe may be full before its sink counts as failing.
const STUCK_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a FIFO that has had no reader is tried again.
const READER_INTERVAL: Duration = Duration::from_millis(50);

pub struct LogFile<Access> {
    target: Access,
    /// Whether the last line written is incomplete.
    torn: bool,
    /// That line so far, if this process began it.
    begun: Vec<u8>,
    /// Whether the last write failed for want of a reader.
    unread: bool,
    lines: Vec<u8>,
}

impl<Access: LogAccess> LogFile<Access> {
    pub fn new(target: Access) -> Self {
        Self { target, torn: false, begun: Vec::new(), unread: false, lines: Vec::new() }
    }

    /// Fails once, so that the sink shows as failing, and at the next try waits for good.
    fn await_reader(&mut self) -> Result<()> {
        let may_wait = std::mem::replace(&mut self.unread, true);
        while !self.target.connect().context("cannot open the FIFO")? {
            ensure!(may_wait, "cannot open the FIFO: nothing is reading it");
            thread::sleep(READER_INTERVAL);
        }
        if !await_writable(self.target.file().as_fd(), (!may_wait).then_some(STUCK_TIMEOUT)) {
            bail!("nothing is reading it");
        }
        self.unread = false;
        Ok(())
    }

    fn encode(&mut self, records: &[Record<'_>]) -> Result<()> {
        let limit = match self.target.shape().max_bytes {
            // A pipe takes this much whole, so no other writer's bytes land within a line.
            _ if self.target.shape().is_stream => libc::PIPE_BUF,
            Some(max_bytes) => MAX_WRITE_BYTES.min(max_bytes as usize / 8),
            None => MAX_WRITE_BYTES,
        };
        self.lines.clear();
        for record in records {
            let before = self.lines.len();
            record.serialize(&mut Serializer::with_formatter(&mut self.lines, Inert))?;
            self.lines.push(b'\n');
            if self.lines.len() > limit && before > 0 {
                self.lines.truncate(before);
                break;
            }
        }
        Ok(())
    }

    fn take_back(&mut self, bytes: usize) {
        let file = self.target.file();
        let shorten = || file.set_len(file.metadata()?.len().saturating_sub(bytes as u64));
        self.torn = bytes > 0 && (!self.target.shape().follows_its_name() || shorten().is_err());
    }

    /// Whether the file still ends with the line that this process began and could not take back.
    fn can_complete_line(&self) -> bool {
        let mut file = self.target.file();
        self.torn
            && !self.begun.is_empty()
            && self.target.shape().is_own_file
            && file
                .stream_position()
                .is_ok_and(|end| file.metadata().is_ok_and(|now| now.len() == end))
    }

    /// The bytes before `end`, or before the end of the file, as far back as recovery looks.
    fn tail(&self, end: Option<u64>) -> Result<Vec<u8>> {
        let reader = self.target.reader()?;
        let end = end.map_or_else(|| reader.metadata().map(|file| file.len()), Ok)?;
        let mut tail = vec![0; end.min(2 * MAX_WRITE_BYTES as u64) as usize];
        let start = end - tail.len() as u64;
        Ok(reader.read_exact_at(&mut tail, start).map(|()| tail)?)
    }
}

impl<Access: LogAccess> Sink for LogFile<Access> {
    fn kind(&self) -> SinkKind {
        SinkKind::of_log(self.target.shape())
    }

    fn write(&mut self, records: &[Record<'_>]) -> Result<usize> {
        self.encode(records)?;
        self.target.make_room(self.lines.len() as u64)?;
        if self.target.shape().is_stream {
            self.await_reader()?;
        }
        let mut file = self.target.file();
        let mut rest = &self.lines[..];
        match rest.strip_prefix(&*self.begun).filter(|_| self.can_complete_line()) {
            Some(remainder) => rest = remainder,
            None if self.torn => file.write_all(b"\n")?,
            None => {}
        }
        let mut failure = io::Error::from(io::ErrorKind::WriteZero);
        while !rest.is_empty() {
            match file.write(rest) {
                Ok(written @ 1..) => rest = &rest[written..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    await_writable(file.as_fd(), None);
                }
                result => {
                    failure = result.err().unwrap_or(failure);
                    break;
                }
            }
        }
        let written = &self.lines[..self.lines.len() - rest.len()];
        let whole = written.iter().filter(|&&byte| byte == b'\n').count();
        self.begun = last_line(written).to_vec();
        self.take_back(self.begun.len());
        if whole == 0 { Err(failure.into()) } else { Ok(whole) }
    }

    fn written_after(&mut self, after: u64) -> Option<Progress> {
        let mut tail = self.tail(None).ok()?;
        let unfinished = last_line(&tail);
        // Only what we began may be cut off. Anything else just gets its newline.
        const START: &[u8] = br#"{"time":""#;
        if unfinished.starts_with(START) || START.starts_with(unfinished) {
            self.take_back(unfinished.len());
        } else {
            self.torn = true;
        }
        if self.target.shape().is_shared {
            // Other runs append too. But the controller keeps the file open for each of its audits,
            // so the offset is where the last write of this run ended.
            tail = self.tail(Some(self.target.file().stream_position().ok()?)).ok()?;
        }
        progress_after(&tail, after)
    }

    fn close(&mut self) {
        // A reader that came to a FIFO late is waiting for a writer, to learn that nothing follows.
        let _ = self.target.connect();
    }
}

/// What the whole lines at the end of `tail` account for, back to the record after `after`.
fn progress_after(tail: &[u8], after: u64) -> Option<Progress> {
    let lines = tail[..tail.len() - last_line(tail).len()].rsplit(|&byte| byte == b'\n');
    let parse = |line| StoredRecord::parse(str::from_utf8(line).ok()?).ok();
    let numbered = |record: StoredRecord| Some((record.seq?, record.body));
    let mut records = lines.filter_map(parse).filter_map(numbered).peekable();
    let mut found = Progress { seq: records.peek()?.0, ..Progress::default() };
    let newer = records.take_while(|(seq, _)| *seq > after);
    for (seq, body) in newer.filter_map(|(seq, body)| Some((seq, body?))) {
        found.decisions += body.decisions();
        found.messages += match &body {
            Body::Policy(_) | Body::Request(_) => 1,
            Body::Lost(lost) if lost.reason == Loss::Restart => lost.other_records,
            _ => 0,
        };
        // In a shared log, the line before may be another run's.
        if seq == after + 1 {
            break;
        }
    }
    Some(found)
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

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::AsRawFd;
    use std::{fs, thread};

    use serde_json::Value;

    use super::*;
    use crate::sink::{OpenLog, Rotation};
    use records::{Change, PolicyEvent};

    /// Writes a record for each length of message, as a sink's thread would.
    fn write_messages(log: &mut LogFile<OpenLog>, lengths: &[usize]) {
        let body = |&length| {
            let (event, message) = (PolicyEvent::Refused.into(), Some("x".repeat(length)));
            let change = Change { event, hash: String::new(), subject: None, message, flows: None };
            Body::Policy(Box::new(change))
        };
        let bodies: Vec<_> = lengths.iter().map(body).collect();
        let record =
            |(body, seq)| Record { time: jiff::Timestamp::UNIX_EPOCH, seq, host: "h", body };
        let records: Vec<_> = bodies.iter().zip(1..).map(record).collect();
        let mut rest = &records[..];
        while !rest.is_empty() {
            rest = &rest[log.write(rest).unwrap()..];
        }
    }

    fn message_lengths(text: &str) -> Vec<usize> {
        let length =
            |line| serde_json::from_str::<Value>(line).unwrap()["message"].as_str().unwrap().len();
        text.lines().map(length).collect()
    }

    #[test]
    fn a_line_longer_than_a_write_or_a_whole_file_is_kept_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut log = LogFile::new(
            OpenLog::exclusive(&path, Some(Rotation { max_bytes: 1000, keep: 1 })).unwrap(),
        );
        write_messages(&mut log, &[MAX_WRITE_BYTES + 1, 1]);
        let lengths = |path| message_lengths(&fs::read_to_string(path).unwrap());
        assert_eq!([path.with_extension("1"), path].map(lengths), [[MAX_WRITE_BYTES + 1], [1]]);
    }

    #[test]
    fn recovery_in_a_shared_log_counts_only_the_lines_of_its_own_run() {
        let folder = tempfile::tempdir().unwrap();
        let open = || LogFile::new(OpenLog::shared(&folder.path().join("log"), None).unwrap());
        let (mut ours, mut theirs) = (open(), open());
        write_messages(&mut theirs, &[1; 5]);
        assert_eq!(ours.written_after(0), None);
        write_messages(&mut ours, &[1; 3]);
        write_messages(&mut theirs, &[1; 5]);
        let found = |messages| Some(Progress { seq: 3, decisions: 0, messages });
        assert_eq!([0, 2, 3].map(|after| ours.written_after(after)), [3, 1, 0].map(found));
    }

    #[test]
    fn lines_that_overfill_a_pipe_arrive_whole() {
        let (mut reader, writer) = io::pipe().unwrap();
        let path = format!("/proc/self/fd/{}", writer.as_raw_fd());
        let mut log = LogFile::new(OpenLog::exclusive(path.as_ref(), None).unwrap());
        drop(writer);
        let lengths = [1, libc::PIPE_BUF + 1, 1 << 20, 1];
        let writing = thread::spawn(move || write_messages(&mut log, &lengths));
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        writing.join().unwrap();
        assert_eq!(message_lengths(&text), lengths);
    }

    #[test]
    fn a_torn_line_longer_than_recovery_reads_is_ended_and_not_cut() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let torn = format!(r#"{{"time":"{}"#, "x".repeat(2 * MAX_WRITE_BYTES));
        fs::write(&path, &torn).unwrap();
        let mut log = LogFile::new(OpenLog::exclusive(&path, None).unwrap());
        assert!(log.written_after(0).is_none());
        write_messages(&mut log, &[1]);
        let text = fs::read_to_string(path).unwrap();
        assert_eq!(message_lengths(text.strip_prefix(&(torn + "\n")).unwrap()), [1]);
    }
}
