//! Leases the instance that a call is sent to, and verifies its tool list against the lock file.

use super::{error::CallError, state::Call};
use crate::{policy::Authorization, upstream::Lease};

/// Returns a lease on the instance that the call is sent to.
///
/// A tool in the lock file is called only after that instance has listed its current definition. If
/// this is not yet established, the function waits until the snapshot has the listing and returns
/// `None`; the call must then be authorized again.
pub async fn lease_verified_instance(
    call: &mut Call<'_>,
    authorization: &Authorization,
) -> Result<Option<Lease>, CallError> {
    let lease = call.context.acquire_lease(&call.target.backend, authorization)?;
    let is_in_lock_file =
        call.target.tool().is_some() && call.target.backend.server.approved_tools.is_some();
    if !is_in_lock_file
        || call.verified_instance.take().is_some_and(|verified| verified.is_same_instance(&lease))
    {
        return Ok(Some(lease));
    }
    if !lease.is_tool_list_current() {
        call.exclude_from_overhead();
        Box::pin(lease.wait_for_tool_list()).await?;
    } else if call.context.gateway.is_snapshot_current()
        && call.context.view().contains_backend(&call.target.backend)
    {
        return Ok(Some(lease));
    }
    Box::pin(call.context.gateway.wait_for_current_snapshot()).await;
    call.verified_instance = Some(lease);
    Ok(None)
}
