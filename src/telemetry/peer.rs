//! The other end of a request or a session, as spans and metrics describe it.

use opentelemetry::KeyValue;

#[derive(Clone, Copy)]
pub enum Peer<'a> {
    Stdio,
    Http { address: &'a str, port: u16 },
}

impl Peer<'_> {
    pub(super) fn to_transport_attribute(self) -> KeyValue {
        let transport = match self {
            Peer::Stdio => "pipe",
            Peer::Http { .. } => "tcp",
        };
        KeyValue::new("network.transport", transport)
    }
}
