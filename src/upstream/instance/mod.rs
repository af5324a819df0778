//! The instances of each server: who shares one, and when it starts, restarts and stops.
//!
//! An [`InstancePool`] holds a server's instances. Each `Instance` has a supervisor task that
//! keeps a session open, and requests use an instance through a [`Lease`].

mod context;
mod directories;
mod handle;
mod lease;
mod list_sync;
mod pool;
mod state;
mod status;
mod supervisor;
mod tenant;
mod topic_task;

pub use self::{
    context::UpstreamContext,
    lease::Lease,
    pool::InstancePool,
    status::{Health, InstanceStatus},
    supervisor::CachedServerInfo,
    tenant::{Tenant, TenantId},
};
