//! Why a limit refused a call.

use std::time::Duration;

use crate::{config::Rate, storage::StorageError};

#[derive(Debug)]
pub enum LimitError {
    RateExceeded { rate: Rate, retry_after: Duration },
    ConcurrencyExceeded { max_concurrent: u32 },
    StoreUnavailable(StorageError),
}

impl LimitError {
    /// Returns a message that tells a model whether and when to retry.
    pub fn to_client_message(&self, item_name: &str) -> String {
        match self {
            LimitError::RateExceeded { rate, retry_after } => format!(
                "Rate limit reached for {item_name}: {rate}. The call was not run. Retry in {} s.",
                retry_after.as_secs_f64().ceil()
            ),
            LimitError::ConcurrencyExceeded { max_concurrent } => format!(
                "Concurrency limit reached for {item_name}: {max_concurrent} at a time. The call was not run. Retry when an earlier call has finished."
            ),
            LimitError::StoreUnavailable(error) => {
                format!(
                    "The limits of {item_name} cannot be checked ({error}). The call was not run."
                )
            }
        }
    }
}
