//! The right to use one instance, which keeps the instance from being stopped.

use std::sync::Arc;

use super::{state::InstanceState, topic_task};
use crate::{
    protocol::{Era, Reply},
    telemetry::Peer,
    upstream::{
        error::{ErrorCause, UpstreamError},
        rpc::{OutboundRequest, Subscription, Topic},
    },
};

/// [`Lease::send_request`] and [`Lease::subscribe`] are the only ways to send a client's request.
pub struct Lease {
    state: Arc<InstanceState>,
    /// Set when callers share the instance only because the server was last seen to be modern, and
    /// therefore stateless. Requests fail if the server has become legacy.
    pub requires_modern_era: bool,
}

impl Lease {
    pub(super) fn new(state: &Arc<InstanceState>) -> Lease {
        state.add_holder();
        Lease { state: state.clone(), requires_modern_era: false }
    }

    pub fn is_same_instance(&self, other: &Lease) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }

    pub fn peer(&self) -> Peer<'_> {
        self.state.peer()
    }

    /// Sends a request, starting the server if necessary, and returns the reply and its era.
    /// Dropping the future cancels the request.
    ///
    /// If the session ended before the request ran, the request is sent once more on a new session.
    pub async fn send_request(
        &self,
        outbound: &mut OutboundRequest<'_>,
    ) -> Result<(Reply, Era), UpstreamError> {
        let mut may_resend = true;
        loop {
            let session = match self.state.current_session() {
                Some(session) => session,
                None => Box::pin(self.state.wait_for_session()).await?,
            };
            if self.requires_modern_era && session.era() == Era::Legacy {
                return Err(UpstreamError::Unavailable(ErrorCause::EraChanged.into()));
            }
            match session.send_request(outbound).await {
                Err(UpstreamError::ConnectionClosed(_)) if may_resend => may_resend = false,
                result => return Ok((result?, session.era())),
            }
        }
    }

    /// The subscription is renewed after each restart of the server, until it is dropped.
    pub fn subscribe(&self, topic: Topic) -> Result<Subscription, UpstreamError> {
        self.state.subscriptions.subscribe(topic, |topic, channel| {
            tokio::spawn(topic_task::run_topic_task(self.state.clone(), topic, channel));
        })
    }

    /// Whether the server is running and has listed its tools since its last `list_changed`.
    pub fn is_tool_list_current(&self) -> bool {
        self.state.current_session().is_some_and(|session| {
            session.tool_list_status.borrow().revision
                == Some(session.connection.router.tool_list_revision())
        })
    }

    /// Starts the server if necessary, and waits until its tool list is current. `start_timeout`
    /// bounds the start and each fetch of the list.
    pub async fn wait_for_tool_list(&self) -> Result<(), UpstreamError> {
        let session = self.state.wait_for_session().await?;
        let mut status = session.tool_list_status.subscribe();
        let required_revision = Some(session.connection.router.tool_list_revision());
        let fetch_error = async {
            let status = status
                .wait_for(|status| status.revision >= required_revision || status.error.is_some())
                .await
                .ok()?;
            status.error.clone().filter(|_| status.revision < required_revision)
        };
        let cause = tokio::select! {
            cause = fetch_error => cause,
            cause = session.connection.wait_until_closed() => Some(cause),
        };
        match cause {
            Some(cause) => {
                Err(UpstreamError::Unavailable(ErrorCause::ToolListUnavailable(cause).into()))
            }
            None => Ok(()),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.state.mark_used();
        self.state.remove_holder();
    }
}
