//! Response bodies that consist of one JSON message.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use http_body::{Frame, SizeHint};

use crate::{
    gateway::QuotaGuard,
    protocol::{EncodedMessage, header},
};

pub fn build_json_response(status: StatusCode, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(header::JSON));
    response
}

/// A large `message` stays charged to `quota` until the client has read it. For a small one the
/// quota is released now.
pub fn build_charged_body(message: EncodedMessage, mut quota: QuotaGuard) -> Body {
    let is_large = quota.set_charged_bytes(message.remaining());
    if is_large { Body::new(ChargedBody { message, _quota: quota }) } else { Body::new(message) }
}

struct ChargedBody {
    message: EncodedMessage,
    _quota: QuotaGuard,
}

impl http_body::Body for ChargedBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.message.next_chunk().map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.message.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.message.size_hint()
    }
}
