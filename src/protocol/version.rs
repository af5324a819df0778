//! The protocol revisions that the gateway supports.

use super::{Era, ErrorCode, Json, Object, RpcError};

/// The date of a revision, as `YYYY-MM-DD`. String order is therefore chronological order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProtocolVersion(&'static str);

impl ProtocolVersion {
    pub const MODERN: ProtocolVersion = ProtocolVersion("2026-07-28");
    pub const LATEST_LEGACY: ProtocolVersion = ProtocolVersion("2025-11-25");
    /// The last revision that allows JSON-RPC batches.
    pub const WITH_BATCHES: ProtocolVersion = ProtocolVersion("2025-03-26");
    /// Every supported revision, newest first.
    pub const ALL: [ProtocolVersion; 5] = [
        ProtocolVersion::MODERN,
        ProtocolVersion::LATEST_LEGACY,
        ProtocolVersion("2025-06-18"),
        ProtocolVersion::WITH_BATCHES,
        ProtocolVersion("2024-11-05"),
    ];

    /// Returns `None` unless `text` is a supported revision.
    pub fn parse(text: impl AsRef<[u8]>) -> Option<ProtocolVersion> {
        ProtocolVersion::ALL.into_iter().find(|version| version.0.as_bytes() == text.as_ref())
    }

    pub fn as_str(self) -> &'static str {
        self.0
    }

    pub fn era(self) -> Era {
        if self >= ProtocolVersion::MODERN { Era::Modern } else { Era::Legacy }
    }

    pub fn all_as_json() -> Json {
        Json::from(&ProtocolVersion::ALL.map(ProtocolVersion::as_str).into_iter().collect())
    }

    /// The error for an unsupported `requested` version. Its `data` lists the supported ones.
    pub fn build_unsupported_version_error(requested: &str) -> RpcError {
        let data = Object::new()
            .with("supported", ProtocolVersion::all_as_json())
            .with("requested", Json::string(requested));
        let error = ErrorCode::UNSUPPORTED_VERSION.with_message("Unsupported protocol version");
        RpcError { data: Some(data.to_json()), ..error }
    }
}
