//! The segment files of a chain, as a directory listing found them.

use std::{io, ops::Range, path::PathBuf, sync::Arc};

use super::{lines::LineReader, progress::ReadProgress, timestamp::Timestamp};

/// One journal file. Its name contains the time and the number of its first record.
pub struct Segment {
    pub path: PathBuf,
    pub name: String,
    pub first_number: u64,
    pub start_time: Timestamp,
}

pub struct ChainFiles {
    pub id: String,
    /// In record order. Never empty.
    pub segments: Vec<Segment>,
    /// Whether the chain's process was running when the files were listed.
    pub is_live: bool,
    pub progress: Arc<ReadProgress>,
}

impl Segment {
    /// The current size in bytes, or 0 if the file has been deleted.
    pub fn size(&self) -> u64 {
        self.path.metadata().map_or(0, |metadata| metadata.len())
    }

    /// The path of the segment's cached summary, relative to the journal directory.
    pub fn index_file_name(&self) -> String {
        format!("index/{}.bin", self.name.trim_end_matches(".jsonl"))
    }

    /// Reads the time of the last record. Returns [`Timestamp::MAX`] if that line is damaged, so
    /// that queries do not skip the segment and retention does not delete it.
    pub fn read_last_time(&self) -> io::Result<Timestamp> {
        Ok(match LineReader::open(&self.path, 0)?.read_last_line()? {
            Some(line) => Timestamp::from_line(&line).unwrap_or(Timestamp::MAX),
            None => self.start_time,
        })
    }
}

impl ChainFiles {
    /// Returns an upper bound on the times of the records in a segment.
    pub fn read_end_time(&self, segment_index: usize) -> io::Result<Timestamp> {
        match self.segments.get(segment_index + 1) {
            Some(next_segment) => Ok(next_segment.start_time),
            None => self.segments[segment_index].read_last_time(),
        }
    }

    /// Returns the indices of the segments that may contain records in `since..until`.
    pub fn find_segments_in_range(
        &self,
        since: Timestamp,
        until: Timestamp,
    ) -> io::Result<Range<usize>> {
        let segments = &self.segments;
        let end = segments.partition_point(|segment| segment.start_time < until);
        let start =
            segments.partition_point(|segment| segment.start_time <= since).saturating_sub(1);
        let ends_before_range =
            start < end && since > segments[start].start_time && self.read_end_time(start)? < since;
        Ok(if ends_before_range { end..end } else { start..end.max(start) })
    }

    pub fn is_last_segment(&self, segment_index: usize) -> bool {
        segment_index + 1 == self.segments.len()
    }
}
