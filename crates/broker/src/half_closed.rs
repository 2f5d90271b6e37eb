//! Ends a tunnel that one side has closed, and in which the other has fallen silent.
//!
//! A peer that has only stopped sending looks the same as one that has gone. Without a limit, a site
//! that never closes its own half would hold the tenant's place for ever.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

/// A stream whose reads time out once it has been shut down for writing.
pub struct HalfClosedTimeout<S> {
    stream: S,
    timeout: Duration,
    is_shut_down: bool,
    /// Runs while a read is waiting.
    timer: Option<Pin<Box<Sleep>>>,
}

impl<S> HalfClosedTimeout<S> {
    pub fn new(stream: S, timeout: Duration) -> Self {
        Self { stream, timeout, is_shut_down: false, timer: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HalfClosedTimeout<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, timeout, is_shut_down, timer } = self.get_mut();
        let outcome = Pin::new(stream).poll_read(cx, buffer);
        if outcome.is_ready() || !*is_shut_down {
            *timer = None;
            return outcome;
        }
        let timer = timer.get_or_insert_with(|| Box::pin(sleep(*timeout)));
        timer.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for HalfClosedTimeout<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_shut_down, true) {
            // A read that is waiting already must be polled again, to start the timer.
            cx.waker().wake_by_ref();
        }
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
