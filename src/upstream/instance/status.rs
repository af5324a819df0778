//! Snapshots of an instance's state, for the gateway, the console, the gauges and `doctor`.

use std::{sync::Arc, time::Duration};

use crate::{
    auth::Caller,
    protocol::ProtocolVersion,
    upstream::{error::InstanceError, listing::Listing, server_log::ServerLog},
};

/// What an instance has listed, or why it has not.
pub struct InstanceReport {
    pub listing: Option<Arc<Listing>>,
    /// The message of the error in [`Health::Failed`].
    pub error: Option<Arc<str>>,
    /// The duration of the latest start up to the end of the handshake. `None` if it failed.
    pub startup_duration: Option<Duration>,
}

pub struct InstanceStatus {
    /// `None` for a server's primary instance.
    pub caller: Option<Arc<Caller>>,
    pub health: Health,
    /// The number of calls and subscriptions that are using the instance.
    pub lease_count: usize,
    pub(super) log: Arc<ServerLog>,
}

#[derive(Clone)]
pub enum Health {
    Running(ProtocolVersion),
    /// The instance is starting, or will start when it is called.
    Waiting,
    /// The latest attempt to start the server or to list its tools failed.
    Failed(InstanceError),
}

impl InstanceStatus {
    /// The server's last lines of output, without secrets or control characters.
    pub fn recent_output(&self) -> Vec<String> {
        self.log.recent_lines()
    }
}
