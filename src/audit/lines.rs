//! Reads complete lines, from any offset, of a file that another process may be appending to.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use bytes::{Buf, Bytes};

/// Reads start at this size, which suits callers that need one line, and then double.
const MIN_READ_BYTES: usize = 2 << 10;
const MAX_READ_BYTES: usize = 128 << 10;
/// Longer than any record. This many bytes without a newline are returned as one damaged line.
const MAX_LINE_BYTES: usize = 16 << 20;

pub struct LineReader {
    /// `None` if the file is missing, as when retention has just deleted it. It then reads as empty.
    file: Option<File>,
    offset: u64,
    /// The bytes from `offset` on that have been read.
    buffer: Bytes,
    next_read_bytes: usize,
}

impl LineReader {
    pub fn open(path: &Path, offset: u64) -> io::Result<LineReader> {
        let file = match File::open(path) {
            Ok(file) => Some(file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                return Err(io::Error::new(error.kind(), format!("{}: {error}", path.display())));
            }
        };
        Ok(LineReader { file, offset, buffer: Bytes::new(), next_read_bytes: MIN_READ_BYTES })
    }

    /// The offset of the next line.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// After [`Self::read_line`] has returned `None`, the bytes after the last newline.
    pub fn incomplete_line(&self) -> &[u8] {
        &self.buffer
    }

    pub fn seek(&mut self, offset: u64) {
        self.offset = offset;
        self.buffer = Bytes::new();
        self.next_read_bytes = MIN_READ_BYTES;
    }

    /// Returns the next line without its newline, or `None` if no complete line follows yet.
    pub fn read_line(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            let forced_end = (self.buffer.len() > MAX_LINE_BYTES).then(|| self.buffer.len() - 1);
            if let Some(end) = memchr::memchr(b'\n', &self.buffer).or(forced_end) {
                let line = self.buffer.split_to(end);
                self.buffer.advance(1);
                self.offset += end as u64 + 1;
                return Ok(Some(line));
            }
            let Some(mut file) = self.file.as_ref() else { return Ok(None) };
            let read_bytes = self.next_read_bytes.max(self.buffer.len() * 2);
            self.next_read_bytes = (self.next_read_bytes * 2).min(MAX_READ_BYTES);
            let mut buffer = Vec::with_capacity(read_bytes);
            file.seek(SeekFrom::Start(self.offset))?;
            if file.take(read_bytes as u64).read_to_end(&mut buffer)? <= self.buffer.len() {
                return Ok(None);
            }
            self.buffer = buffer.into();
        }
    }

    /// Seeks to the first line that starts at or after `offset`.
    pub fn seek_to_line_start(&mut self, offset: u64) -> io::Result<()> {
        self.seek(offset.saturating_sub(1));
        if offset > 0 && self.read_line()?.is_none() {
            self.seek(self.offset + self.buffer.len() as u64);
        }
        Ok(())
    }

    /// Seeks, by binary search, to a line at or shortly before the first line for which
    /// `is_before_target` is false.
    pub fn seek_by_bisection(
        &mut self,
        is_before_target: impl Fn(&[u8]) -> bool,
    ) -> io::Result<()> {
        let mut low = 0;
        let mut high = self.read_file_size()?;
        while high > low + MIN_READ_BYTES as u64 {
            let middle = low.midpoint(high);
            self.seek_to_line_start(middle)?;
            match self.read_line()? {
                Some(line) if is_before_target(&line) => low = self.offset,
                _ => high = middle,
            }
        }
        self.seek(low);
        Ok(())
    }

    /// Returns the last complete line, and leaves the offset after it.
    pub fn read_last_line(&mut self) -> io::Result<Option<Bytes>> {
        let file_size = self.read_file_size()?;
        let mut lookback_bytes = MIN_READ_BYTES as u64;
        loop {
            self.seek_to_line_start(file_size.saturating_sub(lookback_bytes))?;
            let mut last_line = None;
            while let Some(line) = self.read_line()? {
                last_line = Some(line);
            }
            if last_line.is_some() || lookback_bytes >= file_size {
                return Ok(last_line);
            }
            lookback_bytes *= 4;
        }
    }

    fn read_file_size(&self) -> io::Result<u64> {
        self.file.as_ref().map_or(Ok(0), |file| Ok(file.metadata()?.len()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            cases: 64,
            ..Config::default()
        })]

        #[test]
        fn finds_every_complete_line_from_any_offset(
            sizes in prop::collection::vec(prop_oneof![0..50usize, 0..9000usize], 0..40),
            incomplete_bytes in 0..5000usize,
            target_index in 0..40usize,
        ) {
            let lines: Vec<_> = sizes
                .iter()
                .enumerate()
                .map(|(index, size)| format!("{index:02}{}", "x".repeat(*size)))
                .collect();
            let contents: String = lines.iter().map(|line| format!("{line}\n")).collect();
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, contents + &"y".repeat(incomplete_bytes)).unwrap();

            let mut reader = LineReader::open(file.path(), 0).unwrap();
            let expected_last_line = lines.last().cloned().map(Bytes::from);
            prop_assert_eq!(reader.read_last_line().unwrap(), expected_last_line);

            let is_before_target = |line: &[u8]| line < format!("{target_index:02}").as_bytes();
            reader.seek_by_bisection(is_before_target).unwrap();
            let actual: Vec<_> = std::iter::from_fn(|| reader.read_line().unwrap())
                .skip_while(|line| is_before_target(line))
                .collect();
            prop_assert_eq!(actual, lines.get(target_index..).unwrap_or_default());
            prop_assert_eq!(reader.incomplete_line().len(), incomplete_bytes);
        }
    }
}
