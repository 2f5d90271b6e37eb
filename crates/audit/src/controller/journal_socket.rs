//! Sends the audit's entries to journald, by its native protocol: a datagram for each record.
//!
//! No value can end its field early, and each name is given our prefix here. So not even an audit that
//! has been taken over can forge another field. The socket is never connected, so a journald that
//! starts late or restarts is found again.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::protocol::JournalEntry;

const SOCKET: &str = "/run/systemd/journal/socket";
const SEND_TIMEOUT: Duration = Duration::from_secs(1);
/// journald drops a field whose name is longer.
const MAX_NAME_BYTES: usize = 64;

pub struct JournalSocket {
    socket: UnixDatagram,
    path: PathBuf,
}

impl JournalSocket {
    pub(super) fn new() -> Result<Self> {
        let socket = UnixDatagram::unbound().context("cannot open a socket for journald")?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        Ok(Self { socket, path: SOCKET.into() })
    }

    /// False if the entry is too large for a datagram.
    pub(super) fn send(&self, entry: &JournalEntry) -> Result<bool> {
        let cause = match self.socket.send_to(&encode(entry), &self.path) {
            Ok(_) => return Ok(true),
            Err(error) if error.raw_os_error() == Some(libc::EMSGSIZE) => return Ok(false),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                io::Error::other("journald is not reading")
            }
            Err(error) => error,
        };
        Err(cause).with_context(|| format!("cannot send to {}", self.path.display()))
    }
}

fn encode(entry: &JournalEntry) -> Vec<u8> {
    let mut datagram = Vec::new();
    put(&mut datagram, "MESSAGE", &entry.message);
    put(&mut datagram, "PRIORITY", &entry.priority.to_string());
    put(&mut datagram, "SYSLOG_IDENTIFIER", "enforcer");
    let legal = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
    for (name, value) in &entry.fields {
        let name = "ENFORCER_".chars().chain(name.chars().map(legal));
        put(&mut datagram, &name.take(MAX_NAME_BYTES).collect::<String>(), value);
    }
    datagram
}

fn put(datagram: &mut Vec<u8>, name: &str, value: &str) {
    datagram.extend(name.as_bytes());
    if value.contains('\n') {
        datagram.push(b'\n');
        datagram.extend((value.len() as u64).to_le_bytes());
    } else {
        datagram.push(b'=');
    }
    datagram.extend(value.as_bytes());
    datagram.push(b'\n');
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(name: &str, value: &str) -> JournalEntry {
        JournalEntry { message: "m".into(), priority: 4, fields: vec![(name.into(), value.into())] }
    }

    #[test]
    fn a_value_with_a_newline_carries_its_length() {
        let mut datagram = Vec::new();
        put(&mut datagram, "A", "x\nB=y");
        put(&mut datagram, "C", "z");
        assert_eq!(datagram, b"A\n\x05\0\0\0\0\0\0\0x\nB=y\nC=z\n");
    }

    #[test]
    fn no_name_forges_a_field_and_an_entry_that_cannot_fit_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let ours = JournalSocket { path, ..JournalSocket::new().unwrap() };
        let journal = UnixDatagram::bind(&ours.path).unwrap();
        rustix::net::sockopt::set_socket_send_buffer_size(&ours.socket, 4096).unwrap();
        assert!(!ours.send(&entry("a", &"x".repeat(16 << 10))).unwrap());
        assert!(ours.send(&entry("a=\nUNIT", "x")).unwrap());

        let mut datagram = [0; 100];
        let length = journal.recv(&mut datagram).unwrap();
        let expected = "MESSAGE=m\nPRIORITY=4\nSYSLOG_IDENTIFIER=enforcer\nENFORCER_A__UNIT=x\n";
        assert_eq!(str::from_utf8(&datagram[..length]), Ok(expected));
    }
}
