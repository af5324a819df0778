//! Verifies every byte of every reply, usually with one byte comparison.
//!
//! A proxy may serialize a reply in any way, so the first reply is parsed and compared as JSON. A
//! later reply is valid if it differs from a verified reply only in its call id. Any other reply is
//! parsed again.

use std::cell::RefCell;

use serde_json::Value;

use super::expected::ExpectedResult;
use super::template::Template;
use crate::{Error, Result};

const MAX_QUOTED_BYTES: usize = 400;

pub struct ReplyChecker {
    expected: ExpectedResult,
    verified_reply: RefCell<Template>,
}

impl ReplyChecker {
    pub fn new(expected: ExpectedResult) -> ReplyChecker {
        ReplyChecker { expected, verified_reply: RefCell::default() }
    }

    /// Verifies `message` and returns its call id, or `None` for a notification.
    pub fn check_reply(&self, message: &[u8]) -> Result<Option<u64>> {
        if let Some(call_id) = self.verified_reply.borrow_mut().match_call_id(message) {
            return Ok(Some(call_id));
        }
        let Some((call_id, result)) = parse_response(message)? else { return Ok(None) };
        let digits = call_id.to_string();
        self.expected
            .check_result(&result, &digits)
            .map_err(|reason| build_reply_error(reason, message))?;
        self.verified_reply.replace(Template::new(message.to_vec(), &digits));
        Ok(Some(call_id))
    }

    pub fn reply_bytes(&self) -> usize {
        self.verified_reply.borrow().size()
    }
}

/// Returns the id and result of a successful response, or `None` for a notification.
pub fn parse_response(message: &[u8]) -> Result<Option<(u64, Value)>> {
    let mut reply: Value =
        serde_json::from_slice(message).map_err(|error| build_reply_error(error, message))?;
    if reply["jsonrpc"] != "2.0" {
        return Err(build_reply_error("`jsonrpc` is not 2.0", message));
    }
    match (reply["id"].as_u64(), reply.get_mut("result").map(Value::take)) {
        (Some(id), Some(result)) if reply.get("error").is_none() => Ok(Some((id, result))),
        (None, None) if reply["method"].is_string() => Ok(None),
        _ => Err(build_reply_error("not a successful response", message)),
    }
}

pub fn build_reply_error(reason: impl std::fmt::Display, message: &[u8]) -> Error {
    let prefix = String::from_utf8_lossy(&message[..message.len().min(MAX_QUOTED_BYTES)]);
    format!("invalid reply ({reason}): {prefix}").into()
}
