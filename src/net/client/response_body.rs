//! The streaming body of a response.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::capacity::RequestPermit;
use crate::net::{body::read_chunk, error::BodyError};

/// How long [`ResponseBody::drain_in_background`] waits for the end of a body.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping an unfinished body closes its HTTP/1.1 connection or resets its HTTP/2 stream.
pub struct ResponseBody {
    incoming: Incoming,
    permit: Option<RequestPermit>,
    is_finished: bool,
}

impl ResponseBody {
    pub(super) fn new(incoming: Incoming, permit: Option<RequestPermit>) -> ResponseBody {
        ResponseBody { incoming, permit, is_finished: false }
    }

    /// Returns `None` at the end of the body.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, BodyError> {
        read_chunk(self).await
    }

    /// Discards the rest of the body, so that its connection can be reused if the body ends soon.
    pub fn drain_in_background(mut self) {
        let mut drain = Box::pin(async move { while let Ok(Some(_)) = self.next_chunk().await {} });
        if (&mut drain).now_or_never().is_none() {
            tokio::spawn(tokio::time::timeout(DRAIN_TIMEOUT, drain));
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.incoming).poll_frame(context));
        if frame.is_none() || self.incoming.is_end_stream() {
            self.is_finished = true;
            self.permit = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.is_finished
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
