//! The channels between upstream servers and one legacy client, outside any request.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};

use crate::protocol::{EventQueue, LogLevel};

/// Connects a legacy client to the instances that serve only that client.
#[derive(Clone, Default)]
pub struct ClientChannels {
    /// Notifications and input requests for the client. Cancelled if the client is found to be
    /// modern.
    pub events: EventQueue,
    /// Held by the one downstream stream that reads `events`.
    pub listener_lock: Arc<Mutex<()>>,
    /// The level from the client's latest `logging/setLevel`.
    pub log_level: watch::Sender<Option<LogLevel>>,
    /// Signalled by the client's `notifications/roots/list_changed`.
    pub roots_changed: watch::Sender<()>,
}
