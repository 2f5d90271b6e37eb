//! Tells systemd how the daemon is doing, and never waits for it.
//!
//! `sd_notify::notify` blocks while the socket's queue is full. Here a message that does not fit is
//! kept for the next try, and a newer one of its kind replaces it.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, io};

use sd_notify::NotifyState;

/// systemd ignores a message of more than 4 KiB.
const MAX_STATUS_BYTES: usize = 1024;

type Unsent = VecDeque<(Discriminant<NotifyState<'static>>, String)>;

#[derive(Default)]
pub struct Notifier(Mutex<Unsent>);

impl Notifier {
    pub fn status(&self, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_STATUS_BYTES)];
        self.queue(&NotifyState::Status(""), NotifyState::Status(text).to_string());
    }

    pub fn tell(&self, state: &NotifyState<'static>) {
        self.queue(state, state.to_string());
    }

    pub fn retry(&self) {
        let mut unsent = self.lock();
        while unsent.front().is_some_and(|(_, message)| send(message).is_ok()) {
            unsent.pop_front();
        }
    }

    fn queue(&self, kind: &NotifyState<'static>, message: String) {
        let mut unsent = self.lock();
        unsent.retain(|(older, _)| *older != discriminant(kind));
        unsent.push_back((discriminant(kind), message + "\n"));
        drop(unsent);
        self.retry();
    }

    fn lock(&self) -> MutexGuard<'_, Unsent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn send(message: &str) -> io::Result<()> {
    let Some(name) = env::var_os("NOTIFY_SOCKET") else {
        return Ok(());
    };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(message.as_bytes(), &address).map(drop)
}
