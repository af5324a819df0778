//! The operations that every transport supports.

use std::sync::Arc;

use super::{http::HttpTransport, send_check::SendCheck, stdio::StdioTransport};
use crate::{
    protocol::{EncodedMessage, Framing},
    upstream::error::UpstreamError,
};

#[derive(Clone)]
pub enum Transport {
    Stdio(StdioTransport),
    /// Streamable HTTP: each reply arrives in the HTTP response to its request.
    Http(Arc<HttpTransport>),
    /// HTTP+SSE (2024-11-05): messages are posted, and all server messages arrive on one stream.
    Sse(Arc<HttpTransport>),
}

impl Transport {
    pub fn framing(&self) -> Framing {
        match self {
            Transport::Stdio(_) => Framing::Line,
            Transport::Http(_) | Transport::Sse(_) => Framing::Body,
        }
    }

    /// Sends `message` without waiting for a JSON-RPC reply.
    pub async fn send_message(
        &self,
        message: EncodedMessage,
        may_send: SendCheck<'_>,
    ) -> Result<(), UpstreamError> {
        match self {
            Transport::Stdio(stdio) => stdio.send_message(message, may_send).await,
            Transport::Http(http) | Transport::Sse(http) => {
                Box::pin(http.send_message(message, may_send)).await
            }
        }
    }

    /// Sends `message` without waiting. It is dropped if the server has stopped reading.
    pub fn send_in_background(&self, message: EncodedMessage) {
        match self {
            Transport::Stdio(stdio) => stdio.send_in_background(message),
            Transport::Http(http) | Transport::Sse(http) => http.send_in_background(message),
        }
    }
}
