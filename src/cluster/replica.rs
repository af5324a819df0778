//! Another replica of the cluster, as this process sees it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use url::Url;

use crate::{config::NetworkConfig, net::HttpClient};

const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Replica {
    pub node_id: String,
    pub client: HttpClient,
    last_seen_at: Mutex<Instant>,
}

impl Replica {
    pub(super) fn new(node_id: &str, address: &Url, network: &NetworkConfig) -> Replica {
        Replica {
            node_id: node_id.into(),
            client: HttpClient::new(address, network),
            last_seen_at: Mutex::new(Instant::now()),
        }
    }

    /// The time since the replica was last known to be alive.
    pub(super) fn time_since_seen(&self) -> Duration {
        self.last_seen_at.lock().elapsed()
    }

    pub(super) fn mark_seen(&self) {
        *self.last_seen_at.lock() = Instant::now();
    }

    /// Requests `/healthz`, which replaces heartbeats while Redis is down. Any status counts.
    pub(super) async fn check_health(self: Arc<Self>) {
        let request = self.client.send(|| {
            let mut request = http::Request::default();
            *request.uri_mut() = http::Uri::from_static("/healthz");
            request
        });
        if let Ok(Ok(response)) = tokio::time::timeout(HEALTH_CHECK_TIMEOUT, request).await {
            self.mark_seen();
            response.into_body().drain_in_background();
        }
    }
}
