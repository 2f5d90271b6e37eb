//! A stand-in for journald, in the lab's own `/run`. It reads only when it is asked to.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use serde_json::Value;

use crate::{Lab, Record, Records, eventually, files};

const SOCKET: &str = "/run/systemd/journal/socket";

pub struct Journal {
    socket: UnixDatagram,
    /// The fields of each entry that has been read.
    pub entries: Vec<BTreeMap<String, String>>,
    records: Records,
}

impl Journal {
    /// Binds journald's socket, replacing any earlier one. The lab's `/run` keeps it private.
    pub fn start(_lab: &Lab) -> Self {
        files::make_directory(Path::new(SOCKET).parent().expect("a directory"));
        let _ = fs::remove_file(SOCKET);
        let socket = UnixDatagram::bind(SOCKET).expect("bind the journal's socket");
        socket.set_nonblocking(true).expect("set a socket's mode");
        Self { socket, entries: Vec::new(), records: Records(Vec::new()) }
    }

    /// Reads until `done` accepts the records rebuilt from the `ENFORCER_` fields.
    #[track_caller]
    pub fn await_records(&mut self, what: &str, done: impl Fn(&Records) -> bool) -> Records {
        let mut datagram = vec![0; 256 << 10];
        eventually(what, || {
            while let Ok(length) = self.socket.recv(&mut datagram) {
                let entry = parse(&datagram[..length]);
                self.records.0.push(record(&entry));
                self.entries.push(entry);
            }
            done(&self.records).then(|| self.records.clone())
        })
    }
}

/// Stricter than journald: a field that is repeated, badly named or not UTF-8 fails the test.
fn parse(mut rest: &[u8]) -> BTreeMap<String, String> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).expect("a field in UTF-8");
    let mut fields = BTreeMap::new();
    while let Some(end) = rest.iter().position(|byte| b"=\n".contains(byte)) {
        let (name, after) = (text(&rest[..end]), &rest[end + 1..]);
        let (value, after) = if rest[end] == b'=' {
            after.split_at(after.iter().position(|&byte| byte == b'\n').expect("a whole line"))
        } else {
            let (length, after) = after.split_first_chunk().expect("a length");
            after.split_at(u64::from_le_bytes(*length) as usize)
        };
        rest = after.strip_prefix(b"\n").expect("a newline after a value");
        let is_legal = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        assert!(name.chars().all(is_legal) && !name.starts_with('_'), "the field {name:?}");
        assert_eq!(fields.insert(name, text(value)), None, "a field came twice");
    }
    assert!(rest.is_empty(), "bytes after the last field");
    fields
}

/// The journal has no types, so whatever reads as a number becomes one.
fn record(entry: &BTreeMap<String, String>) -> Record {
    let field = |(name, text): (&String, &String)| {
        let value = text.parse::<u64>().map_or_else(|_| text.as_str().into(), Value::from);
        Some((name.strip_prefix("ENFORCER_")?.to_lowercase(), value))
    };
    Record(entry.iter().filter_map(field).collect())
}
