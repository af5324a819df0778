//! Decides whether a request may proceed: [`authorize`] applies filters, the lock file, blocks and
//! rules, and [`Permit`] applies limits.

mod access;
mod authorize;
mod block_matcher;
pub mod explain;
mod limit;
pub mod lint;
mod profile_set;
mod route_policy;
mod rules;
#[cfg(test)]
mod tests;
mod variables;

pub use self::{
    access::{AccessRequest, Item, Operation},
    authorize::{Authorization, Denial, ServerPolicy, Verdict, authorize},
    block_matcher::BlockMatcher,
    limit::{Charge, LimitError, Limiter, Limits, Permit},
    profile_set::ProfileSet,
    route_policy::RoutePolicy,
    rules::Rules,
};
