//! Verifies a whole journal directory: every segment, every chain, and the saved head.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use super::{
    chain::check_chain,
    options::VerifyOptions,
    report::{Finding, IntegrityError, VerifyReport},
    segment::{SegmentReport, check_segment},
};
use crate::audit::{
    directory::{DirectoryListing, JournalDirectory},
    segment::ChainFiles,
    timestamp::Timestamp,
};

const MAX_THREADS: usize = 8;
/// Verification restarts if retention deletes a segment while it runs.
const MAX_ATTEMPTS: usize = 5;

/// The times up to which `retention` records say that records were deleted.
#[derive(Clone, Copy)]
struct RemovedThrough {
    /// According to keyed records only, which cannot be forged without the key.
    keyed: Option<Timestamp>,
    any: Option<Timestamp>,
}

pub fn verify_journal(
    directory: &JournalDirectory,
    options: &VerifyOptions,
) -> io::Result<VerifyReport> {
    let mut attempt_count = 0;
    loop {
        let listing = directory.scan_files()?;
        let report = verify_listing(directory, &listing, options)?;
        attempt_count += 1;
        let is_listing_current = listing.chains.iter().all(|chain| chain.segments[0].path.exists());
        if is_listing_current || attempt_count == MAX_ATTEMPTS {
            return Ok(report);
        }
    }
}

fn verify_listing(
    directory: &JournalDirectory,
    listing: &DirectoryListing,
    options: &VerifyOptions,
) -> io::Result<VerifyReport> {
    let segment_reports = check_segments_in_parallel(directory, &listing.chains, options)?;
    let keyed_reports = segment_reports.iter().filter(|segment| segment.key_id.is_some());
    let removed_through = RemovedThrough {
        keyed: keyed_reports.filter_map(|segment| segment.removed_through).max(),
        any: segment_reports.iter().filter_map(|segment| segment.removed_through).max(),
    };
    let mut report = VerifyReport {
        chains: listing.chains.len(),
        files: segment_reports.len(),
        records: segment_reports.iter().map(|segment| segment.valid_record_count).sum(),
        bytes: segment_reports.iter().map(|segment| segment.checked_bytes).sum(),
        removed_through: removed_through.any.map(|time| time.to_string()),
        ..VerifyReport::default()
    };

    let mut remaining_reports = &segment_reports[..];
    for chain in &listing.chains {
        let (reports, rest) = remaining_reports.split_at(chain.segments.len());
        remaining_reports = rest;
        // Only a keyed record can justify the loss of part of a keyed chain.
        let is_keyed = reports[0].key_id.is_some();
        let removed_through = if is_keyed { removed_through.keyed } else { removed_through.any };
        let head = options.head.chains.get(&chain.id);
        if let Err(fault) = check_chain(chain, reports, head, removed_through, &mut report.notes) {
            report.faults.push(fault);
        }
    }
    report.faults.extend(find_missing_head_records(&listing.chains, options, removed_through));
    report.faults.extend(listing.unrecognized_names.iter().map(|name| Finding {
        file: Some(name.clone()),
        line: None,
        id: None,
        message: IntegrityError::UnrecognizedFileName.to_string(),
    }));
    Ok(report)
}

/// Reports the records of the saved head whose segments are gone without a trusted `retention`
/// record.
fn find_missing_head_records(
    chains: &[Arc<ChainFiles>],
    options: &VerifyOptions,
    removed_through: RemovedThrough,
) -> Vec<Finding> {
    let plausible_removal = removed_through.any.min(Some(options.removable_until));
    let trusted_removal = removed_through.keyed.max(plausible_removal);
    let mut faults = Vec::new();
    for (chain_id, head) in &options.head.chains {
        let is_present = chains
            .iter()
            .any(|chain| chain.id == *chain_id && chain.segments[0].first_number <= head.number);
        if is_present || Some(head.time) <= trusted_removal {
            continue;
        }
        let error = if Some(head.time) <= removed_through.any {
            IntegrityError::UnprovenRemoval(head.time)
        } else {
            IntegrityError::MissingFromHead(head.time)
        };
        let id = Some(format!("{chain_id}-{}", head.number));
        faults.push(Finding { file: None, line: None, id, message: error.to_string() });
    }
    faults
}

/// Returns one report per segment, in the order of `chains` and of their segments.
fn check_segments_in_parallel(
    directory: &JournalDirectory,
    chains: &[Arc<ChainFiles>],
    options: &VerifyOptions,
) -> io::Result<Vec<SegmentReport>> {
    let segments: Vec<_> = chains
        .iter()
        .flat_map(|chain| chain.segments.iter().map(move |segment| (chain, segment)))
        .collect();
    directory.progress.add_total(segments.iter().map(|(_, segment)| segment.size()).sum());

    let next_index = AtomicUsize::new(0);
    let run_worker = || {
        let mut results = Vec::new();
        loop {
            let index = next_index.fetch_add(1, Ordering::Relaxed);
            let Some((chain, segment)) = segments.get(index) else { return results };
            results.push((index, check_segment(chain, segment, options)));
        }
    };
    let thread_count = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..thread_count).map(|_| scope.spawn(run_worker)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("`check_segment` does not panic"))
            .collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
