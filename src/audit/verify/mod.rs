//! Verifies the journal's hash chains, and reports the first invalid record of each chain.
//!
//! A segment's header repeats the last hash of the previous segment. Segments are therefore
//! checked in parallel, and the links between them afterwards.

mod chain;
mod head;
mod journal;
mod options;
mod report;
mod segment;

pub use self::{
    head::JournalHead,
    journal::verify_journal,
    options::VerifyOptions,
    report::{Finding, VerifyReport},
};
