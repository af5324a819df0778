//! Appends records to the journal, and deletes the segments that have expired.

mod active;
mod chain;
mod group_commit;
mod journal;
mod record_builder;
mod recorder;
mod redact;
mod retention;

pub use self::{
    chain::JournalError,
    group_commit::GroupCommit,
    journal::Journal,
    recorder::{CallMetadata, CallRecorder},
};
#[cfg(any(test, fuzzing))]
pub use self::{record_builder::RecordBuilder, redact::Redactor};
