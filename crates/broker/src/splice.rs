//! Copies bytes both ways between a client and a site, until both have closed.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::dial::Stream;
use crate::half_closed::HalfClosedTimeout;

/// Most bytes come down.
const BUFFERS: (usize, usize) = (16 << 10, 64 << 10);

/// `first` is what the client has sent already. `received` counts what comes from the site.
pub async fn splice(
    client: &mut impl Stream,
    site: Box<dyn Stream>,
    first: &[u8],
    half_closed: Duration,
    received: &mut u64,
) -> io::Result<()> {
    let mut client = HalfClosedTimeout::new(client, half_closed);
    let mut site = HalfClosedTimeout::new(Counted(site, received), half_closed);
    site.write_all(first).await?;
    let (up, down) = BUFFERS;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut site, up, down).await.map(drop)
}

/// Counts what is read, so that the record has it however the tunnel ends.
struct Counted<'a>(Box<dyn Stream>, &'a mut u64);

impl AsyncRead for Counted<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let outcome = Pin::new(&mut self.0).poll_read(cx, buffer);
        *self.1 += (buffer.filled().len() - before) as u64;
        outcome
    }
}

impl AsyncWrite for Counted<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
