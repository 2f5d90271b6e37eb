//! The socket calls that need raw bytes or raw pointers. Each makes the system call that it names.

#![expect(unsafe_code, reason = "no safe wrapper takes any option, control message or ring entry")]

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use enforcer_tests::STEP_TIMEOUT;
use enforcer_tests::wire::{Call, Setting};
use io_uring::{IoUring, opcode, types};
use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, MultiHeaders, SockaddrStorage, sendmmsg};
use socket2::{MsgHdr, SockAddr, Socket};

pub fn send(socket: &Socket, call: &Call, to: Option<SocketAddr>, data: &[u8]) -> io::Result<()> {
    let name = to.map(SockAddr::from);
    let parts = [IoSlice::new(data)];
    match call {
        Call::SendTo | Call::FastOpen => {
            let flags = if matches!(call, Call::FastOpen) { libc::MSG_FASTOPEN } else { 0 };
            match &name {
                Some(name) => socket.send_to_with_flags(data, name, flags)?,
                None => socket.send_with_flags(data, flags)?,
            };
        }
        Call::SendMsg(control) => {
            let control = control.as_ref().map(control_message).unwrap_or_default();
            let mut message = MsgHdr::new().with_buffers(&parts).with_control(&control);
            if let Some(name) = &name {
                message = message.with_addr(name);
            }
            socket.sendmsg(&message, 0)?;
        }
        Call::SendMmsg => {
            let mut headers = MultiHeaders::preallocate(2, None);
            let names = [to.map(SockaddrStorage::from); 2];
            let control: [ControlMessage; 0] = [];
            let fd = socket.as_raw_fd();
            sendmmsg(fd, &mut headers, &[parts; 2], names, control, MsgFlags::empty())?;
        }
    }
    Ok(())
}

/// The kernel's `cmsghdr` and its data. A lone message needs no padding.
fn control_message(Setting { level, name, value }: &Setting) -> Vec<u8> {
    let length = size_of::<libc::cmsghdr>() + value.len();
    [&length.to_ne_bytes()[..], &level.to_ne_bytes(), &name.to_ne_bytes(), value].concat()
}

pub fn set_option(socket: &Socket, Setting { level, name, value }: &Setting) -> io::Result<()> {
    let (bytes, length) = (value.as_ptr().cast(), value.len() as libc::socklen_t);
    // SAFETY: the kernel reads `length` bytes from `bytes`, which is the whole of `value`.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), *level, *name, bytes, length) })?;
    Ok(())
}

pub fn disconnect(socket: &Socket) -> io::Result<()> {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    let length = size_of_val(&nowhere) as libc::socklen_t;
    // SAFETY: the length is that of the address.
    Errno::result(unsafe { libc::connect(socket.as_raw_fd(), &raw const nowhere, length) })?;
    Ok(())
}

pub fn connect_by_ring(socket: &Socket, to: &SockAddr) -> io::Result<()> {
    thread_local! {
        // The kernel frees a ring some time after it is closed, and interrupts the thread that used
        // it in order to do so. That would fail a later, unrelated call with `EINTR`.
        static KEPT: Cell<Option<IoUring>> = const { Cell::new(None) };
    }
    let mut ring = KEPT.take().map_or_else(|| IoUring::new(1), Ok)?;
    let entry = opcode::Connect::new(types::Fd(socket.as_raw_fd()), to.as_ptr().cast(), to.len());
    // SAFETY: the socket and the address are borrowed until the entry completes or the ring is dropped.
    unsafe { ring.submission().push(&entry.build()) }.map_err(io::Error::other)?;
    ring.submit_and_wait(1)?;
    let done = ring.completion().next().ok_or(Errno::EINTR)?;
    KEPT.set(Some(ring));
    match done.result() {
        0 => Ok(()),
        failure => Err(io::Error::from_raw_os_error(-failure)),
    }
}

pub fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EINVAL)
}

/// Keeps a read or a write on this socket from blocking for ever.
pub fn with_timeouts(socket: Socket) -> io::Result<Socket> {
    socket.set_read_timeout(Some(STEP_TIMEOUT))?;
    socket.set_write_timeout(Some(STEP_TIMEOUT))?;
    Ok(socket)
}
