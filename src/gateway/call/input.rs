//! Asks a client for input: directly if it is legacy, and with an `input_required` result if it is modern.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::{sync::oneshot, time::timeout};

use super::{error::InputError, state::Call};
use crate::protocol::{Event, EventQueue, InputRequest, Json, Object, Reply};

/// The round trips that one call may make.
pub const MAX_ROUNDS: usize = 32;

/// The key of the gateway's approval request in `inputRequests`.
pub const APPROVAL_KEY: &str = "approval";

/// An input request, and the channel on which its response arrives.
pub type PendingInput = (InputRequest, oneshot::Receiver<Reply>);

pub fn count_round(call: &mut Call<'_>) -> Result<(), InputError> {
    call.state.round_count += 1;
    if record_limit_hit!(MAX_ROUNDS, call.state.round_count > MAX_ROUNDS) {
        return Err(InputError::TooManyRounds);
    }
    Ok(())
}

/// Sends the requests to a legacy client, and returns their results in the same order. If one fails or
/// `input_timeout` passes, the remaining ones are cancelled.
pub async fn ask_legacy_client(
    events: &EventQueue,
    inputs: Vec<PendingInput>,
    input_timeout: Duration,
) -> Result<Vec<Object>, InputError> {
    let mut request_ids = Vec::new();
    let mut responses = Vec::new();
    for (request, response) in inputs {
        request_ids.push(request.id);
        events.send(Event::InputRequest(request));
        responses.push(async {
            let reply = response.await.map_err(|_| InputError::Failed(None))?;
            reply.try_into_result().map_err(|error| InputError::Failed(Some(error)))
        });
    }
    let results = (timeout(input_timeout, try_join_all(responses)).await)
        .unwrap_or(Err(InputError::TimedOut { is_in_flight: false }));
    if results.is_err() {
        for id in request_ids {
            events.send(Event::InputCancelled(id));
        }
    }
    results
}

/// Builds an `input_required` result from keys and requests.
pub fn build_input_required<'a>(
    requests: impl IntoIterator<Item = (impl AsRef<str>, &'a InputRequest)>,
) -> Object {
    let mut input_requests = Object::new();
    for (key, request) in requests {
        input_requests.insert(key.as_ref(), request.to_json());
    }
    Object::new()
        .with("resultType", Json::string("input_required"))
        .with("inputRequests", input_requests.to_json())
}

/// Whether an elicitation result has the action `accept`.
pub fn is_accepted(response: &Object) -> bool {
    response.get("action").is_some_and(|action| action.equals_str("accept"))
}
