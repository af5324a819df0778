//! The `connect` and `disconnect` tools of a server at which each caller uses its own account.
//!
//! They send nothing to the server's tools, so no rule or limit applies. They are recorded.

use super::{
    audit::record_outcome,
    input::{ask_legacy_client, build_input_required},
    state::Call,
};
use crate::{
    audit::Outcome,
    catalog::AccountAction,
    gateway::{
        access::authorize_target,
        connect_token::{CONNECT_TOKEN_TTL, ConnectToken},
        context::CallerContext,
        response::adapt_input_request,
    },
    policy::{Denial, Operation, Verdict},
    protocol::{Era, InputRequest, Json, Object, Reply, names::method},
};

/// The key of the gateway's URL elicitation in `inputRequests`.
const CONNECT_KEY: &str = "connect";

#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    /// Holds the block's message.
    #[error("{0}")]
    Blocked(String),
    #[error("An anonymous caller cannot connect an account. Use a key, or sign in at the gateway.")]
    AnonymousCaller,
    #[error("The gateway has no `public_url`, so it cannot create a link. Tell its administrator.")]
    MissingPublicUrl,
    #[error("The user declined to connect `{0}`.")]
    Declined(String),
    #[error("There is nothing to disconnect.")]
    NotConnected,
    #[error("{0}")]
    Logout(String),
}

pub async fn run_account_action(mut call: Call<'_>, action: AccountAction) -> Reply {
    call.exclude_from_overhead();
    let result = match action {
        AccountAction::Connect => connect_account(&mut call).await,
        AccountAction::Disconnect => disconnect_account(&mut call).await,
    };
    let reply = result.unwrap_or_else(|error| Reply::tool_error(&error.to_string()));
    record_outcome(&mut call, Outcome::from_reply(&reply), &reply).await;
    reply
}

/// Returns a link with which the caller connects its account at `server`.
pub fn create_connect_url(context: &CallerContext, server: &str) -> Result<String, AccountError> {
    if context.tenancy.caller_tenant.is_none() {
        return Err(AccountError::AnonymousCaller);
    }
    let base_url = context.gateway.base_url().ok_or(AccountError::MissingPublicUrl)?;
    let token = ConnectToken::new(server, context.initial_caller()).seal(context.gateway.sealer());
    Ok(format!("{base_url}/connect/{token}"))
}

async fn connect_account(call: &mut Call<'_>) -> Result<Reply, AccountError> {
    let Call { context, events, target, request, .. } = &*call;
    if let Verdict::Deny(Denial::Blocked(message)) =
        authorize_target(context, target, Operation::ConnectAccount, None, false)
    {
        return Err(AccountError::Blocked(message));
    }
    let server = target.server_name();
    let url = create_connect_url(context, server)?;
    let params = Object::new()
        .with("mode", Json::string("url"))
        .with("url", Json::string(&url))
        .with("message", Json::string(&format!("Connect your account at {server}.")));
    let (mut elicitation, receiver) =
        InputRequest::new(method::ELICIT, params).expect("elicitation is an input method");
    let response = if let Some(responses) = request.params.get_object("inputResponses") {
        responses.get_object(CONNECT_KEY)
    } else if adapt_input_request(&mut elicitation, &request.client).is_err() {
        None
    } else if request.client.era() == Era::Modern {
        return Ok(Reply::Result(build_input_required([(CONNECT_KEY, &elicitation)])));
    } else {
        let input_timeout = target.backend.server.input_timeout;
        let responses =
            ask_legacy_client(events, vec![(elicitation, receiver)], input_timeout).await;
        responses.ok().and_then(|mut responses| responses.pop())
    };

    context.start_connected_instances().await;
    let is_connected =
        context.view().find_backend(server).is_some_and(|backend| !backend.listing.is_placeholder);
    let mut text = match response
        .as_ref()
        .and_then(|response| response.get_str("action"))
        .as_deref()
    {
        Some("decline" | "cancel") => return Err(AccountError::Declined(server.into())),
        _ if is_connected => {
            format!(
                "`{server}` is connected, and its tools are listed. To sign in again, the user can open {url}"
            )
        }
        Some(_) => format!(
            "The user is connecting `{server}` in a browser, and its tools are listed once that is done. If no page has opened, the link is {url}"
        ),
        None => format!(
            "Show the user this link, which connects their account at `{server}`. It works only for them, and expires in {} minutes. The server's tools are listed once the account is connected.\n{url}",
            CONNECT_TOKEN_TTL.as_secs() / 60
        ),
    };
    if !is_connected && let Some(outage) = context.tenancy.find_outage(&target.backend) {
        text = format!("It is connected already, and may only be down. {outage}\n{text}");
    }
    Ok(Reply::tool_text(&[&text]))
}

async fn disconnect_account(call: &mut Call<'_>) -> Result<Reply, AccountError> {
    let Call { context, target, .. } = &*call;
    let server = target.server_name();
    let client = context
        .gateway
        .create_oauth_client(server, context.initial_caller())
        .ok_or(AccountError::NotConnected)?;
    let was_revoked =
        client.log_out().await.map_err(|error| AccountError::Logout(error.to_string()))?;
    if let Some(tenant) = &context.tenancy.caller_tenant {
        target.backend.instances.release_instance(tenant);
    }
    let revocation = match was_revoked {
        Some(true) => "has revoked them",
        _ => "has not revoked them, which the user can do in their account there",
    };
    Ok(Reply::tool_text(&[&format!(
        "`{server}` is disconnected. Its tokens are deleted, and the issuer {revocation}."
    )]))
}
