//! The admin listener: metrics for Prometheus, and a read-only web console.

mod auth;
mod console;
mod listener;
mod metrics;
mod router;

pub use self::listener::start;
