//! One authenticated caller at one endpoint: its credential, its view and its server instances.

mod caller_context;
mod credential;
mod tenancy;

pub use self::{
    caller_context::CallerContext,
    credential::{ClientOrigin, HttpOrigin},
};
