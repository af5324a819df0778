//! The errors of the HTTP client.

use std::{error::Error, io, net::IpAddr, time::Duration};

use http::StatusCode;

/// Why a request got no response head.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum SendError {
    /// No connection was established, so nothing was sent. `target` names the origin and any proxy.
    #[error("cannot connect to {target}: {cause}")]
    Connect { target: String, cause: ConnectError },
    /// Every attempt was rejected before the server processed it.
    #[error("the server did not accept the request: {0}")]
    NotProcessed(String),
    /// The server may have processed the request.
    #[error("the connection was lost: {0}")]
    ConnectionLost(String),
}

impl SendError {
    /// Whether the server may have processed the request, which must then not be sent again.
    pub fn may_have_run(&self) -> bool {
        matches!(self, SendError::ConnectionLost(_))
    }
}

/// Why a connection could not be established.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ConnectError {
    /// The server's TLS certificate failed verification.
    #[error("{0}")]
    Certificate(String),
    #[error("the connection attempt timed out")]
    Timeout,
    #[error("the proxy's address is not a valid http:// URL; only http:// proxies are supported")]
    InvalidProxy,
    /// The host resolves to an address outside the client's [`NetworkScope`](super::NetworkScope).
    #[error(
        "the address is refused, since {0} is on loopback or a private network and the MCP server is not"
    )]
    AddressDenied(IpAddr),
    /// Name resolution, TCP, the proxy tunnel or the TLS handshake failed.
    #[error("{0}")]
    Io(String),
}

impl ConnectError {
    /// Classifies an error from the resolver, the socket, the proxy tunnel or rustls.
    pub(super) fn from_transport(error: &(dyn Error + 'static)) -> ConnectError {
        let cause = describe_root_cause(error);
        match find_cause::<rustls::Error>(error) {
            Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
                ConnectError::Certificate(format!(
                    "{cause}; for a private certificate authority, set `ca_file` under [network]"
                ))
            }
            Some(rustls::Error::InvalidCertificate(_)) => ConnectError::Certificate(cause),
            _ => ConnectError::Io(cause),
        }
    }
}

/// Why a request or response body could not be read.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum BodyError {
    #[error("the connection was lost: {0}")]
    ConnectionLost(String),
    /// Holds the limit in bytes.
    #[error("the reply is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
}

/// Why a buffered exchange failed. Transport errors name only the origin, because the rest of a
/// server's URL may be a secret.
#[derive(Debug, Clone, thiserror::Error)]
pub enum FetchError {
    #[error("{}", describe_send_error(origin, cause))]
    Send { origin: String, cause: SendError },
    #[error("{origin}: {cause}")]
    Body { origin: String, cause: BodyError },
    #[error("{origin} did not respond within {timeout:?}")]
    Timeout { origin: String, timeout: Duration },
    #[error("{url:.200} answered HTTP {status}")]
    Status { url: String, status: StatusCode },
    #[error("the response from {url:.200} is not the expected JSON")]
    InvalidJson { url: String },
}

fn describe_send_error(origin: &str, error: &SendError) -> String {
    match error {
        SendError::Connect { .. } => error.to_string(),
        _ => format!("{origin}: {error}"),
    }
}

/// Returns the message of the innermost source of `error`, which is the most specific one.
pub fn describe_root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Finds an error of type `T` in the source chain of `error`.
pub(super) fn find_cause<'a, T: Error + 'static>(
    mut error: &'a (dyn Error + 'static),
) -> Option<&'a T> {
    loop {
        if let Some(cause) = error.downcast_ref() {
            return Some(cause);
        }
        // `io::Error::source` skips the error that it wraps.
        error = match error.downcast_ref::<io::Error>() {
            Some(io_error) => io_error.get_ref()?,
            None => error.source()?,
        };
    }
}
