//! Filters the messages that a server sends besides its replies.

use crate::{
    gateway::{access::authorize_item, context::CallerContext, route::resources::find_owner},
    policy::Operation,
    protocol::{ClientInfo, Event, InputRequest, Json, ListKind, names::method},
};

/// Keeps a call's progress increasing, although a server that is called again starts from zero.
#[derive(Default)]
pub struct ProgressFilter {
    latest: Option<f64>,
    /// The last progress of the earlier round trips.
    previous_round_progress: Option<f64>,
}

impl ProgressFilter {
    /// Returns `None` for progress that does not exceed `previous_round_progress`.
    pub fn filter_event(&mut self, event: Event) -> Option<Event> {
        if let Event::Progress(params) = &event {
            let progress = params.get("progress").and_then(|progress| progress.as_f64());
            if self.previous_round_progress.is_some() && progress <= self.previous_round_progress {
                return None;
            }
            self.latest = progress;
        }
        Some(event)
    }

    pub fn finish_round(&mut self) {
        self.previous_round_progress = self.latest.or(self.previous_round_progress);
    }
}

/// Adapts an input request to the client's era. Fails with the capabilities that the client lacks.
pub fn adapt_input_request(request: &mut InputRequest, client: &ClientInfo) -> Result<(), Json> {
    if let Some(missing_capabilities) = request.find_missing_capabilities(&client.capabilities) {
        return Err(missing_capabilities);
    }
    request.adapt_to_era(client.era());
    Ok(())
}

/// Filters an event that a legacy session receives outside any call.
pub fn filter_session_event(
    context: &CallerContext,
    client: &ClientInfo,
    event: Event,
) -> Option<Event> {
    match event {
        Event::InputRequest(mut request) => match adapt_input_request(&mut request, client) {
            Ok(()) => Some(Event::InputRequest(request)),
            Err(missing_capabilities) => {
                request.reject(&missing_capabilities);
                None
            }
        },
        // The update may have been queued under an earlier configuration or another token.
        Event::Notification(method::UPDATED, ref params) => {
            let route = find_owner(context, &context.view(), &params.get_str("uri")?)?;
            let item = route.backend.describe_item(ListKind::Resource, &route.uri);
            authorize_item(context, &route.backend, item, Operation::Use, false)
                .is_allowed()
                .then_some(event)
        }
        event => Some(event),
    }
}
