//! The check that a transport makes immediately before each write of a client's request.

/// Returns false if the request's authorization has expired, so that it must not be written.
pub type SendCheck<'a> = &'a (dyn Fn() -> bool + Sync);

/// For messages that need no authorization: the gateway's own requests, notifications and responses.
pub const ALWAYS_SEND: SendCheck<'static> = &|| true;
