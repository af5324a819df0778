//! The test harness: a gateway process, clients and mock servers, with a blocking API that waits on
//! events.

mod assertions;
mod client;
mod combinations;
mod environment;
mod gateway;
pub mod http;
mod message;
mod mock_server;
pub mod oauth_server;
mod oidc_provider;
mod protocol;
mod stdio_bridge;

pub use assertions::{TEST_TIMEOUT, assert_contains_all, expect_message, wait_until};
pub use client::TestClient;
pub use combinations::{TRANSPORT_ERA_PAIRS, for_each_combination, for_each_combination_with};
pub use environment::{TestEnvironment, api_key_toml};
pub use gateway::Gateway;
pub use message::Message;
pub use mock_server::{IncomingMessage, MockServer};
pub use oidc_provider::MockOidcProvider;
pub use protocol::{Era, Transport};
pub use serde_json::{Value, json};
