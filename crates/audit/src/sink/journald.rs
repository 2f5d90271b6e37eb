//! The systemd journal, by its native protocol: a datagram for each record.
//!
//! No value can end its field early, so none can forge another. The socket is never connected, so a
//! journald that starts late or restarts is found again.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::fields::Fields;
use super::{Refused, Sink, SinkKind};
use records::Record;

const SOCKET: &str = "/run/systemd/journal/socket";
const SEND_TIMEOUT: Duration = Duration::from_secs(1);
/// A datagram must fit the send buffer, which is usually 208 KiB.
const MAX_VALUE_BYTES: usize = 16 << 10;
/// journald drops a field whose name is longer.
const MAX_NAME_BYTES: usize = 64;

pub struct Journald {
    socket: UnixDatagram,
    path: PathBuf,
}

impl Journald {
    pub fn new() -> Result<Self> {
        let socket = UnixDatagram::unbound().context("cannot open a socket for journald")?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        Ok(Self { socket, path: SOCKET.into() })
    }

    fn send(&self, fields: &Fields) -> Result<()> {
        let Err(error) = self.socket.send_to(&encode(fields), &self.path) else {
            return Ok(());
        };
        if error.raw_os_error() == Some(libc::EMSGSIZE) {
            return Err(Refused::all(1, "the entry is too large for a datagram".into()).into());
        }
        let cause = match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other("journald is not reading"),
            _ => error,
        };
        Err(cause).with_context(|| format!("cannot send to {}", self.path.display()))
    }
}

impl Sink for Journald {
    fn kind(&self) -> SinkKind {
        SinkKind::Journald
    }

    /// Sends one record at a time, so that the pinned cursor is at most one behind the journal.
    fn write(&mut self, records: &[Record<'_>]) -> Result<usize> {
        self.send(&Fields::of(records.first().context("there is no record to send")?)?)?;
        Ok(1)
    }
}

fn encode(fields: &Fields) -> Vec<u8> {
    let mut entry = Vec::new();
    put(&mut entry, "MESSAGE", &fields.line);
    put(&mut entry, "PRIORITY", &(fields.severity as u8).to_string());
    put(&mut entry, "SYSLOG_IDENTIFIER", "enforcer");
    let legal = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
    for (name, value) in &fields.values {
        let name = "ENFORCER_".chars().chain(name.chars().map(legal));
        let name: String = name.take(MAX_NAME_BYTES).collect();
        match value {
            Value::String(text) => put(&mut entry, &name, text),
            other => put(&mut entry, &name, &other.to_string()),
        }
    }
    entry
}

fn put(entry: &mut Vec<u8>, name: &str, value: &str) {
    let kept = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
    let mark = if kept.len() < value.len() { "…" } else { "" };
    entry.extend(name.as_bytes());
    if kept.contains('\n') {
        entry.push(b'\n');
        entry.extend(((kept.len() + mark.len()) as u64).to_le_bytes());
    } else {
        entry.push(b'=');
    }
    entry.extend([kept, mark, "\n"].iter().flat_map(|part| part.bytes()));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::fields::tests::fields;
    use super::*;

    #[test]
    fn a_value_with_a_newline_carries_its_length() {
        let mut entry = Vec::new();
        put(&mut entry, "A", "x\nB=y");
        put(&mut entry, "C", "z");
        assert_eq!(entry, b"A\n\x05\0\0\0\0\0\0\0x\nB=y\nC=z\n");
    }

    #[test]
    fn a_long_value_is_cut_and_an_entry_that_cannot_fit_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let sink = Journald { path: directory.path().join("socket"), ..Journald::new().unwrap() };
        let journal = UnixDatagram::bind(&sink.path).unwrap();
        let long = fields(json!({ "type": "policy", "message": "é".repeat(1 << 20) }));
        sink.send(&long).unwrap();
        let mut entry = vec![0; 3 * MAX_VALUE_BYTES];
        let length = journal.recv(&mut entry).unwrap();
        assert!(str::from_utf8(&entry[..length]).unwrap().contains("é…\nENFORCER_TYPE=policy\n"));

        rustix::net::sockopt::set_socket_send_buffer_size(&sink.socket, 4096).unwrap();
        assert!(sink.send(&long).unwrap_err().is::<Refused>());
        sink.send(&fields(json!({ "type": "lost" }))).unwrap();
    }
}
