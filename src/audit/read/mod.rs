//! Queries over recorded calls, from the journal's files or from their copy in PostgreSQL.

mod call;
mod call_reader;
mod filter;
mod index;
mod postgres;
mod query;
mod recent;
mod record_reader;
mod source;
mod summary;
mod tail;

pub use self::{
    call::RecordedCall,
    filter::{CallFilter, InvalidToolPattern},
    postgres::PostgresStore,
    source::AuditSource,
    summary::{CallStats, CallSummary},
};
