//! Exports every record at least once to each configured sink: stdout, OTLP or PostgreSQL.
//!
//! Of the processes that share a journal directory, the one that holds a sink's cursor lock
//! exports all chains to that sink.

mod cursor;
mod error;
mod exporter;
mod otlp;
mod postgres;
mod schedule;
mod sink;

pub use self::{
    cursor::ExportCursor,
    exporter::{Exporter, reconcile_exporters},
};
