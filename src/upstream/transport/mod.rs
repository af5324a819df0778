//! Moves encoded messages to and from one server, over stdio or HTTP.
//!
//! This layer does not know which request a message answers. It returns what it reads, and the
//! `rpc` layer routes it.

mod any;
mod close_signal;
mod http;
mod send_check;
mod stdio;

pub use self::{
    any::Transport,
    close_signal::CloseSignal,
    http::{EventStream, HttpResponse, HttpTransport, StreamEvent},
    send_check::{ALWAYS_SEND, SendCheck},
    stdio::{StdioTransport, StdoutReader},
};
