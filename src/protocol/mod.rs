//! JSON, JSON-RPC and MCP messages, and their framing. This module does no I/O and reads no clock.
//!
//! A message is validated once and stored as the bytes that arrived. Only its outer fields are
//! indexed, so nested values are forwarded byte for byte.

mod buffer;
mod client_info;
mod encoded;
mod era;
mod error;
mod events;
pub mod header;
mod input_request;
mod json;
mod lines;
mod list_kind;
mod log_level;
mod message;
pub mod names;
mod recovery;
mod reply;
mod request;
mod sse;
mod version;
mod writer;

pub use buffer::{MAX_MESSAGE_BYTES, extend_with_limit};
pub use client_info::{ClientInfo, IMPLEMENTATION};
pub use encoded::EncodedMessage;
pub use era::Era;
pub use error::{ErrorCode, RpcError};
pub use events::{Event, EventQueue};
pub use input_request::InputRequest;
pub use json::{Json, Object, Token, Value, pretty};
pub use lines::{Line, LineDecoder};
pub use list_kind::{ByKind, ListKind};
pub use log_level::LogLevel;
pub use message::{Message, ParseError};
pub use recovery::PartialMessage;
pub use reply::{Reply, ReplyError};
pub use request::{Request, RequestOrigin};
pub use sse::SseDecoder;
pub use version::ProtocolVersion;
pub use writer::{Framing, JsonWriter};

#[cfg(test)]
mod tests;
