//! The Streamable HTTP and HTTP+SSE transports.

mod event_stream;
mod sender;
mod transport;

pub use self::{
    event_stream::{EventStream, StreamEvent},
    transport::{HttpResponse, HttpTransport},
};
