//! The limit stage.

use super::state::Call;
use crate::policy::{Charge, LimitError, Permit};

/// Charges the call to its limits, unless an earlier round trip holds a permit.
pub async fn charge_limits(call: &mut Call<'_>) -> Result<(), LimitError> {
    if call.permit.is_none() && !call.target.is_auxiliary() {
        let charge = if call.state.is_charged { Charge::Continuation } else { Charge::Call };
        let permit = acquire_permit(call, charge)?;
        store_permit(call, permit).await?;
        call.state.is_charged = true;
    }
    Ok(())
}

/// Charges the limits in this process. [`store_permit`] must follow.
pub fn acquire_permit(call: &Call<'_>, charge: Charge) -> Result<Permit, LimitError> {
    Permit::acquire(&call.target.policy.limits, call.context.current_caller(), charge)
}

/// Charges the limits that other processes share, and gives the permit to the call.
pub async fn store_permit(call: &mut Call<'_>, mut permit: Permit) -> Result<(), LimitError> {
    if permit.has_shared_limits() {
        Box::pin(permit.charge_shared_limits()).await?;
    }
    call.permit = Some(permit);
    Ok(())
}
