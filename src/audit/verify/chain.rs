//! Checks that each segment of a chain continues where the previous one ends.

use super::{
    head::ChainHead,
    report::{Finding, IntegrityError},
    segment::SegmentReport,
};
use crate::audit::{
    segment::{ChainFiles, Segment},
    timestamp::Timestamp,
};

/// Returns the chain's first fault as the error, and adds harmless findings to `notes`.
///
/// `reports` has one entry per segment. Records up to `removed_through` may be missing from the
/// start of the chain.
pub fn check_chain(
    chain: &ChainFiles,
    reports: &[SegmentReport],
    saved_head: Option<&ChainHead>,
    removed_through: Option<Timestamp>,
    notes: &mut Vec<Finding>,
) -> Result<(), Finding> {
    let mut previous = None;
    for (index, (segment, report)) in chain.segments.iter().zip(reports).enumerate() {
        let create_finding = |record_index: u64, message: String| Finding {
            file: Some(segment.name.clone()),
            line: Some(record_index + 1),
            id: Some(format!("{}-{}", chain.id, segment.first_number + record_index)),
            message,
        };
        check_link(previous, segment, report, removed_through)
            .map_err(|error| create_finding(0, error.to_string()))?;

        let record_count = report.valid_record_count;
        let create_fault = |error: &IntegrityError| create_finding(record_count, error.to_string());
        if let Some(error) = &report.error {
            return Err(create_fault(error));
        }
        let is_last = chain.is_last_segment(index);
        if report.has_incomplete_line || record_count == 0 {
            if !is_last {
                return Err(create_fault(&IntegrityError::TruncatedSegment));
            }
            // In a live chain, the line may simply be in the middle of a write.
            if !chain.is_live {
                let message = "the last line is half-written, which is normal after a crash";
                notes.push(create_finding(record_count, message.into()));
            }
        }
        if is_last
            && let Some(head) = saved_head
            && head.number >= segment.first_number + record_count
        {
            return Err(create_fault(&IntegrityError::TruncatedChain { head_number: head.number }));
        }
        previous = Some((segment, report));
    }
    Ok(())
}

/// Checks the start of `segment` against the previous segment, or against retention if there is none.
fn check_link(
    previous: Option<(&Segment, &SegmentReport)>,
    segment: &Segment,
    report: &SegmentReport,
    removed_through: Option<Timestamp>,
) -> Result<(), IntegrityError> {
    let Some((previous_segment, previous_report)) = previous else {
        let previous_time = report.claimed_previous.map(|(_, time)| time);
        if segment.first_number > 0 && previous_time > removed_through {
            return Err(IntegrityError::MissingStart);
        }
        return Ok(());
    };
    let expected_number = previous_segment.first_number + previous_report.valid_record_count;
    if segment.first_number != expected_number {
        return Err(IntegrityError::NumberingGap { last_number: expected_number - 1 });
    }
    let is_linked = previous_report.last_record == report.claimed_previous
        && previous_report.key_id == report.key_id;
    // A segment without a valid header has no claims to compare.
    if report.valid_record_count > 0 && !is_linked {
        return Err(IntegrityError::BrokenLink);
    }
    Ok(())
}
