//! One call, from routing to its final reply, over all of its round trips. `pipeline.rs` runs the
//! stages in order; each of the other files is one stage or a part of one.
//!
//! A legacy client is asked for input while its request stays open. A modern client gets an
//! `input_required` result, and its retry resumes the call. Either way the call is charged to its
//! limits once, and authorized before every send.

mod account;
mod approval;
mod audit;
mod authorize;
mod error;
mod failure;
mod fingerprint;
mod hidden_item;
mod input;
mod instance;
mod limit;
mod metadata;
mod pipeline;
mod receive;
mod state;
mod suspend;

pub use self::pipeline::run_call;
