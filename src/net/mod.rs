//! Network and pipe I/O: the HTTP client, the accept loop of every listener, and pipe writing.

mod address_policy;
mod body;
mod client;
mod coalesce;
mod error;
mod pipe;
mod request;
pub mod server;
mod tls;

pub use self::{
    address_policy::{NetworkScope, UrlPolicyError},
    body::{read_body, read_body_with_quota},
    client::{HttpClient, ResponseBody},
    coalesce::CoalescingStream,
    error::{BodyError, ConnectError, FetchError, SendError, describe_root_cause},
    pipe::write_queued_messages,
    request::{DEFAULT_USER_AGENT, add_url_credentials, build_form_request, to_origin_form},
    tls::build_tls_config,
};
