//! One query interface over the journal's files and over the cluster's PostgreSQL copy.

use std::{io, time::Instant};

use bytes::Bytes;

use super::{
    call::RecordedCall,
    filter::CallFilter,
    index,
    postgres::PostgresStore,
    query::{self, MergedCallReader},
    recent::{self, CallMatch, RecentCalls},
    summary::CallSummary,
    tail::TailReader,
};
use crate::audit::directory::JournalDirectory;

/// Where calls are read from. Every method blocks the thread.
#[derive(Clone, Copy)]
pub enum AuditSource<'a> {
    /// The calls of the processes that share this state directory.
    Files(&'a JournalDirectory),
    /// The calls of every replica.
    Postgres(&'a PostgresStore),
}

/// Each invocation passes its callback the calls that have ended since the previous invocation, or
/// since the poller was created.
pub type CallPoller<'a> =
    Box<dyn FnMut(&mut dyn FnMut(RecordedCall) -> io::Result<()>) -> io::Result<()> + 'a>;

impl<'a> AuditSource<'a> {
    /// Passes `on_call` every matching call, in order of start time.
    pub fn for_each_call(
        self,
        filter: &CallFilter,
        mut on_call: impl FnMut(RecordedCall) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            AuditSource::Files(directory) => {
                let mut reader = MergedCallReader::new(directory, filter)?;
                while let Some(call) = reader.read_call()? {
                    on_call(call)?;
                }
                Ok(())
            }
            AuditSource::Postgres(store) => store.for_each_call(filter, on_call),
        }
    }

    /// Finds the latest `max_count` matching calls. A scan of files stops early at `deadline`.
    pub fn find_recent_calls(
        self,
        filter: &CallFilter,
        max_count: usize,
        deadline: Option<Instant>,
    ) -> io::Result<RecentCalls> {
        match self {
            AuditSource::Files(directory) => {
                recent::find_recent_calls(directory, filter, max_count, deadline)
            }
            AuditSource::Postgres(store) => {
                let calls = store.find_recent_calls(filter, max_count)?;
                Ok(RecentCalls::new(calls.into_iter().map(CallMatch::from).collect(), max_count))
            }
        }
    }

    /// Finds a call by the id of its start record.
    pub fn find_call(self, id: &str) -> io::Result<Option<RecordedCall>> {
        match self {
            AuditSource::Files(directory) => query::find_call(directory, id),
            AuditSource::Postgres(store) => store.find_call(id),
        }
    }

    /// Returns the lines of the records that are neither calls nor headers, sorted by time.
    pub fn list_events(self, filter: &CallFilter) -> io::Result<Vec<Bytes>> {
        match self {
            AuditSource::Files(directory) => query::list_events(directory, filter),
            AuditSource::Postgres(store) => store.list_events(filter),
        }
    }

    /// Returns the summary and whether it is complete, which it may not be after `deadline`.
    pub fn summarize_calls(
        self,
        filter: &CallFilter,
        deadline: Option<Instant>,
    ) -> io::Result<(CallSummary, bool)> {
        match self {
            AuditSource::Files(directory) => index::summarize_calls(directory, filter, deadline),
            AuditSource::Postgres(store) => Ok((store.summarize_calls(filter)?, true)),
        }
    }

    pub fn follow_calls(self, filter: &'a CallFilter) -> io::Result<CallPoller<'a>> {
        match self {
            AuditSource::Files(directory) => {
                let mut reader = TailReader::new(directory, filter)?;
                Ok(Box::new(move |on_call| reader.poll_calls(on_call)))
            }
            AuditSource::Postgres(store) => {
                let mut offsets = store.read_chain_offsets()?;
                Ok(Box::new(move |on_call| {
                    store.poll_ended_calls(filter, &mut offsets)?.into_iter().try_for_each(on_call)
                }))
            }
        }
    }
}
