//! A Unix socket that wakes its thread only when there is something to do.
//!
//! tokio's own always listens for room to write, and a Unix socket announces room each time that the peer reads.
//! That woke an idle thread three times in each call, for nothing. This one listens only while a write waits.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};

/// A large answer then goes out in one write, not in turns with its reader.
const SEND_BUFFER_BYTES: usize = 1 << 20;

/// tokio's ends of a pipe take any descriptor, and each listens in one direction only.
pub struct QuietSocket {
    reader: Receiver,
    blocked_writer: Option<Sender>,
}

impl QuietSocket {
    /// `stream` must not block.
    pub fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        // A system that allows less keeps its own size.
        let _ = SockRef::from(&stream).set_send_buffer_size(SEND_BUFFER_BYTES);
        Ok(Self { reader: Receiver::from_owned_fd_unchecked(stream.into())?, blocked_writer: None })
    }
}

impl AsyncRead for QuietSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

impl AsyncWrite for QuietSocket {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut writer = match self.blocked_writer.take() {
            Some(writer) => writer,
            None => match SockRef::from(&self.reader).send_vectored(pieces) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    Sender::from_owned_fd_unchecked(self.reader.as_fd().try_clone_to_owned()?)?
                }
                written => return Poll::Ready(written),
            },
        };
        let written = Pin::new(&mut writer).poll_write_vectored(context, pieces);
        self.blocked_writer = written.is_pending().then_some(writer);
        written
    }

    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&self.reader).shutdown(Shutdown::Write))
    }
}
