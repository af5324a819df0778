//! Why a call ends without a reply from its server.

use std::sync::Arc;

use crate::{
    audit::JournalError,
    config::Rule,
    gateway::suspended::RequestStateError,
    policy::{Denial, LimitError},
    protocol::{ErrorCode, ReplyError, RpcError},
    upstream::UpstreamError,
};

/// `failure.rs` converts it to the client's reply and the audit outcome.
pub enum CallError {
    /// The client's request is invalid.
    Protocol(RpcError),
    Denied(Denial),
    /// A reload changed the tool's fixed arguments while the call was in progress.
    ArgumentsChanged,
    NotApproved(ApprovalError),
    Limited(LimitError),
    JournalUnavailable(JournalError),
    Upstream(UpstreamError),
    Input(InputError),
}

pub enum ApprovalError {
    Declined,
    Unanswered,
    ElicitationUnsupported(Arc<Rule>),
    TooManyArguments,
    /// A reload added the rule after the server had received the call.
    RequiredAfterStart,
}

/// The server asked for input and did not get it.
pub enum InputError {
    /// Holds the method or the capabilities that the client does not support.
    Unsupported(String),
    /// `is_in_flight` means that a legacy server was running the call.
    TimedOut {
        is_in_flight: bool,
    },
    /// The client returned this error, or `None` if it disconnected.
    Failed(Option<ReplyError>),
    UrlDeclined,
    TooManyRounds,
}

impl From<RpcError> for CallError {
    fn from(error: RpcError) -> CallError {
        CallError::Protocol(error)
    }
}

impl From<RequestStateError> for CallError {
    fn from(error: RequestStateError) -> CallError {
        CallError::Protocol(ErrorCode::INVALID_PARAMS.with_message(error.to_string()))
    }
}

impl From<ApprovalError> for CallError {
    fn from(error: ApprovalError) -> CallError {
        CallError::NotApproved(error)
    }
}

impl From<LimitError> for CallError {
    fn from(error: LimitError) -> CallError {
        CallError::Limited(error)
    }
}

impl From<UpstreamError> for CallError {
    fn from(error: UpstreamError) -> CallError {
        CallError::Upstream(error)
    }
}

impl From<InputError> for CallError {
    fn from(error: InputError) -> CallError {
        CallError::Input(error)
    }
}
