//! The audit journal: an append-only, hash-chained record of calls. `docs/audit.md` has the format.
//!
//! Each process appends to its own *chain* of records, which is split into files called
//! *segments*. A forwarded call has two records: a *start record* before it is sent, and an
//! *outcome record* before its reply is returned.
//!
//! Only `write` runs on the path of a call. `read`, `verify` and `export` work from the files, so
//! they cannot slow a call down. The modules beside them define the format that all four share.

mod directory;
mod export;
mod hash;
mod lines;
mod outcome;
mod postgres;
mod progress;
mod read;
mod record;
mod role;
mod segment;
mod timestamp;
pub mod verify;
mod write;

pub use self::{
    directory::JournalDirectory,
    hash::ChainHasher,
    outcome::Outcome,
    postgres::PostgresError,
    progress::ReadProgress,
    read::{
        AuditSource, CallFilter, CallStats, CallSummary, InvalidToolPattern, PostgresStore,
        RecordedCall,
    },
    role::ProcessRole,
    timestamp::{InvalidTimestamp, Timestamp},
    verify::JournalHead,
    write::{CallMetadata, CallRecorder, GroupCommit, Journal, JournalError},
};
#[cfg(any(test, fuzzing))]
pub use self::{
    record::parse_prefix,
    write::{RecordBuilder, Redactor},
};
