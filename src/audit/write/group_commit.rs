//! Batches the work of concurrent calls.
//!
//! A call yields once before it flushes its record, so that other ready calls can append theirs.
//! The calls then share one journal write and are sent back to back, which wakes their server or
//! client less often.

use std::{future::poll_fn, sync::Arc, task::Poll};

/// The journal holds one handle and each call holds another, so the reference count tells whether
/// other calls are in flight.
#[derive(Clone, Default)]
pub struct GroupCommit(Arc<()>);

impl GroupCommit {
    /// Yields to the scheduler once, unless this is the only call in flight.
    pub fn yield_to_batch(&self) -> impl Future<Output = ()> + use<> {
        let mut should_yield = Arc::strong_count(&self.0) > 2;
        poll_fn(move |context| {
            if !std::mem::take(&mut should_yield) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
    }
}
