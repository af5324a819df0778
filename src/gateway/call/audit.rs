//! The audit stage: writes a call's start record and its outcome record.

use super::{error::CallError, state::Call};
use crate::{audit::Outcome, protocol::Reply, telemetry::Span};

/// Writes the call's first record, once.
pub async fn record_start(call: &mut Call<'_>) -> Result<(), CallError> {
    match &mut call.state.recorder {
        Some(recorder) if recorder.has_started() => Ok(()),
        Some(recorder) => recorder.record_start().await.map_err(CallError::JournalUnavailable),
        None => {
            yield_to_batch(call).await;
            Ok(())
        }
    }
}

pub async fn record_outcome(call: &mut Call<'_>, outcome: Outcome, reply: &Reply) {
    if !call.target.is_auxiliary() {
        set_span_outcome(call.span, outcome);
    }
    match &mut call.state.recorder {
        Some(recorder) => recorder.record_outcome(outcome, reply).await,
        None => yield_to_batch(call).await,
    }
}

/// A recorded call yields before each write, so that concurrent calls are sent in one batch and wake
/// their peer less often. An unrecorded call gains the same by yielding at the same points.
async fn yield_to_batch(call: &mut Call<'_>) {
    if let Some(batch) = &call.batch {
        batch.yield_to_batch().await;
    }
}

pub fn set_span_outcome(span: &mut Option<Span>, outcome: Outcome) {
    if let Some(span) = span {
        span.set_attribute("trunkline.outcome", outcome.name());
    }
}
