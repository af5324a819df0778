//! Rate and concurrency limits. A call is charged to every limit that matches it, or to none.
//!
//! A call is charged in this process first, and then in the store that holds the shared limits:
//! Redis in a cluster, or else the state directory for periods of an hour or more.

mod charge;
mod error;
mod limiter;
mod permit;

pub use self::{
    charge::{Charge, Limits},
    error::LimitError,
    limiter::Limiter,
    permit::Permit,
};
