//! Wraps a connection's plaintext stream, to apply the keep-alive policy under HTTP/1.1 and to
//! report the server's capacity under HTTP/2.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Instant,
};

use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{
    capacity::PoolCapacity,
    dialer::Transport,
    frames::{FrameEvent, FrameScanner},
    keep_alive::KeepAlivePolicy,
};
use crate::net::coalesce::CoalescingStream;

/// The write error of an HTTP/1.1 connection that [`KeepAlivePolicy`] rejected. The request was
/// not written, so it can go to another connection.
#[derive(Debug, thiserror::Error)]
#[error("the connection was too close to the server's idle timeout")]
pub struct StaleConnection;

enum Http1State {
    /// Nothing has been written since this time, when the connection was opened or last read.
    Idle(Instant),
    Writing,
    /// Final, so that no later flush can send a request that was reported as not written.
    Stale,
}

enum Monitor {
    Http1 { state: Http1State, policy: Arc<KeepAlivePolicy> },
    Http2 { scanner: FrameScanner, capacity: Arc<PoolCapacity> },
}

pub struct MonitoredStream {
    inner: CoalescingStream<TokioIo<Transport>>,
    monitor: Monitor,
    is_forwarded_by_proxy: bool,
}

impl MonitoredStream {
    pub fn new_http1(
        transport: Transport,
        policy: Arc<KeepAlivePolicy>,
        is_forwarded_by_proxy: bool,
    ) -> MonitoredStream {
        MonitoredStream {
            inner: CoalescingStream(TokioIo::new(transport)),
            monitor: Monitor::Http1 { state: Http1State::Idle(Instant::now()), policy },
            is_forwarded_by_proxy,
        }
    }

    pub fn new_http2(transport: Transport, capacity: Arc<PoolCapacity>) -> MonitoredStream {
        MonitoredStream {
            inner: CoalescingStream(TokioIo::new(transport)),
            monitor: Monitor::Http2 { scanner: FrameScanner::default(), capacity },
            is_forwarded_by_proxy: false,
        }
    }
}

impl Monitor {
    /// `bytes` is empty if the server has closed or reset the connection.
    fn record_read(&mut self, bytes: &[u8]) {
        match self {
            Monitor::Http1 { state, policy } => match state {
                Http1State::Stale => {}
                _ if !bytes.is_empty() => *state = Http1State::Idle(Instant::now()),
                Http1State::Idle(since) => policy.record_close(since.elapsed()),
                Http1State::Writing => {}
            },
            Monitor::Http2 { capacity, .. } if bytes.is_empty() => capacity.retire(),
            Monitor::Http2 { scanner, capacity } => {
                capacity.record_read();
                scanner.scan(bytes, |event| match event {
                    FrameEvent::Settings { max_streams } => capacity.set_stream_limit(max_streams),
                    FrameEvent::GoAway => capacity.retire(),
                });
            }
        }
    }

    fn check_write(&mut self) -> io::Result<()> {
        let Monitor::Http1 { state, policy } = self else { return Ok(()) };
        if let Http1State::Idle(since) = state {
            let is_reusable = policy.is_reusable(since.elapsed());
            *state = if is_reusable { Http1State::Writing } else { Http1State::Stale };
        }
        match state {
            Http1State::Stale => Err(io::Error::other(StaleConnection)),
            _ => Ok(()),
        }
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if let Monitor::Http2 { capacity, .. } = self {
            capacity.retire();
        }
    }
}

impl Connection for MonitoredStream {
    fn connected(&self) -> Connected {
        match self.monitor {
            Monitor::Http1 { .. } => Connected::new().proxy(self.is_forwarded_by_proxy),
            Monitor::Http2 { .. } => Connected::new().negotiated_h2(),
        }
    }
}

impl AsyncRead for MonitoredStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        let result = ready!(Pin::new(&mut self.inner).poll_read(context, buffer));
        self.monitor.record_read(&buffer.filled()[start..]);
        Poll::Ready(result)
    }
}

impl AsyncWrite for MonitoredStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.monitor.check_write()?;
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.monitor.check_write()?;
        Pin::new(&mut self.inner).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
