//! One direction of a tunnel. It holds no memory, unless its receiver is behind.
//!
//! Bytes pass through the thread's buffer, or in bulk through a pipe. Only a plain read ever waits for the
//! sender or finds the end, because `splice` stops at urgent data and can then report a false end.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::ReadBuf;
use tokio::time::{Sleep, sleep};

use super::pipe::Pipe;
use super::{note_spliced, socket};
use crate::dial::Stream;

const BUFFER_BYTES: usize = 64 << 10;
/// Below this, a copy costs less than the system calls that would avoid it.
const BULK_BYTES: usize = 16 << 10;

thread_local! {
    static BUFFER: RefCell<Box<[u8]>> = vec![0; BUFFER_BYTES].into_boxed_slice().into();
}

pub enum Step {
    Read(usize),
    Written(usize),
}

pub struct Direction {
    state: State,
    is_bulk: bool,
    needs_flush: bool,
    passes_on_the_end: bool,
    /// Runs while a read with a limit is waiting.
    silence: Option<Pin<Box<Sleep>>>,
}

enum State {
    Reading,
    /// With how many of them have been written.
    Writing(Vec<u8>, usize),
    Draining(Pipe),
    ShuttingDown,
    Ended,
}

impl Direction {
    pub fn new(first: Vec<u8>) -> Self {
        let state = if first.is_empty() { State::Reading } else { State::Writing(first, 0) };
        Self { state, is_bulk: false, needs_flush: false, passes_on_the_end: true, silence: None }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    /// Whether it has something for its receiver. If so, an error came from the receiver's side.
    pub fn is_sending(&self) -> bool {
        !matches!(self.state, State::Reading | State::Ended)
    }

    /// For a sender that has been reset. Its socket reports that only once, and then looks closed.
    pub fn never_shut_down(&mut self) {
        self.passes_on_the_end = false;
    }

    /// It fails once the sender has been silent for `limit`.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        (from, to): (&mut dyn Stream, &mut dyn Stream),
        limit: Option<Duration>,
        mut count: impl FnMut(Step),
    ) -> Poll<io::Result<()>> {
        loop {
            match &mut self.state {
                State::Reading => {
                    let state = match self.fill_pipe(cx, from, to, &mut count) {
                        Some(pipe) => Poll::Ready(State::Draining(pipe)),
                        None => self.copy(cx, from, to, &mut count)?,
                    };
                    let Poll::Ready(state) = state else { return self.wait(cx, to, limit) };
                    (self.state, self.silence) = (state, None);
                }
                State::Writing(bytes, written) => {
                    let length = ready!(write(cx, to, &bytes[*written..]))?;
                    count(Step::Written(length));
                    (*written, self.needs_flush) = (*written + length, true);
                    if *written == bytes.len() {
                        self.state = State::Reading;
                    }
                }
                State::Draining(pipe) => {
                    let receiver = socket(to).ok_or(io::ErrorKind::Unsupported)?;
                    let length = ready!(pipe.poll_drain(cx, receiver))?;
                    note_spliced(to, length);
                    count(Step::Written(length));
                    if pipe.is_empty() {
                        self.state = State::Reading;
                    }
                }
                State::ShuttingDown => {
                    ready!(match self.passes_on_the_end {
                        true => Pin::new(&mut *to).poll_shutdown(cx),
                        false => Pin::new(&mut *to).poll_flush(cx),
                    })?;
                    self.state = State::Ended;
                }
                State::Ended => return Poll::Ready(Ok(())),
            }
        }
    }

    fn fill_pipe(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut dyn Stream,
        to: &mut dyn Stream,
        count: &mut impl FnMut(Step),
    ) -> Option<Pipe> {
        (self.is_bulk && socket(to).is_some()).then_some(())?;
        let (pipe, length) = Pipe::filled_from(cx, socket(from)?)?;
        count(Step::Read(length));
        self.is_bulk = length >= BULK_BYTES;
        Some(pipe)
    }

    /// Reads once, and passes on at once whatever the receiver takes.
    fn copy(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut dyn Stream,
        to: &mut dyn Stream,
        count: &mut impl FnMut(Step),
    ) -> Poll<io::Result<State>> {
        BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::new(buffer);
            ready!(Pin::new(from).poll_read(cx, &mut buffer))?;
            let bytes @ [_, ..] = buffer.filled() else {
                return Poll::Ready(Ok(State::ShuttingDown));
            };
            count(Step::Read(bytes.len()));
            (self.is_bulk, self.needs_flush) = (bytes.len() >= BULK_BYTES, true);
            let written = match write(cx, to, bytes) {
                Poll::Ready(Err(error)) => {
                    self.state = State::Writing(bytes.into(), 0);
                    return Poll::Ready(Err(error));
                }
                Poll::Ready(Ok(length)) => length,
                Poll::Pending => 0,
            };
            count(Step::Written(written));
            Poll::Ready(Ok(match &bytes[written..] {
                [] => State::Reading,
                rest => State::Writing(rest.into(), 0),
            }))
        })
    }

    fn wait(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut dyn Stream,
        limit: Option<Duration>,
    ) -> Poll<io::Result<()>> {
        if self.needs_flush {
            ready!(Pin::new(to).poll_flush(cx))?;
            self.needs_flush = false;
        }
        let Some(limit) = limit else { return Poll::Pending };
        let silence = self.silence.get_or_insert_with(|| Box::pin(sleep(limit)));
        silence.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

fn write(cx: &mut Context<'_>, to: &mut dyn Stream, bytes: &[u8]) -> Poll<io::Result<usize>> {
    match ready!(Pin::new(to).poll_write(cx, bytes))? {
        0 => Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
        length => Poll::Ready(Ok(length)),
    }
}
