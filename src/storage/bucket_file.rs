//! Token buckets that outlive a process, in a file that is locked for each charge.
//!
//! The file is a sparse, fixed-size hash table with linear probing. A slot holds a 16-byte key and
//! the bucket's `full_at` as a little-endian `u64`.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    time::Duration,
};

use tokio::{sync::Mutex, time::timeout};

use super::{
    bucket::{LimitCharge, unix_time_nanos},
    error::StorageError,
    filesystem::lock_file,
    state_directory::StateDirectory,
};

const FILE_NAME: &str = "limits-v1.bin";
/// The number of slots. If all the slots that a key probes are in use, the bucket that is closest
/// to full is evicted.
const MAX_BUCKETS: u64 = 1 << 19;
const PROBE_LENGTH: usize = 32;
const SLOT_BYTES: usize = 24;
/// Another process holds the lock for microseconds, unless it has been suspended.
const BUCKET_LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub struct BucketFile {
    state: StateDirectory,
    /// Opened by the first charge.
    file: Mutex<Option<File>>,
}

/// A charge that has been computed but not written.
struct PendingCharge {
    offset: u64,
    key: [u8; 16],
    /// The new `full_at`, or the wait if the bucket is empty.
    result: Result<u64, Duration>,
}

impl BucketFile {
    pub fn new(state: &StateDirectory) -> BucketFile {
        BucketFile { state: state.clone(), file: Mutex::default() }
    }

    /// Applies all of `charges` or none. If any is rejected, returns the index and the wait of the
    /// one with the longest wait.
    pub async fn charge_limits(
        &self,
        charges: &[LimitCharge],
    ) -> Result<Option<(usize, Duration)>, StorageError> {
        let write_error =
            |error: io::Error| StorageError::from_write_error(&self.state.path(FILE_NAME), error);
        let timeout_error = || StorageError::LockTimeout {
            location: self.state.path(FILE_NAME).display().to_string(),
            timeout: BUCKET_LOCK_TIMEOUT,
        };
        let mut guard =
            timeout(BUCKET_LOCK_TIMEOUT, self.file.lock()).await.map_err(|_| timeout_error())?;
        let file = match &mut *guard {
            Some(file) => file,
            unopened => unopened.insert(self.state.open_file(FILE_NAME).map_err(write_error)?),
        };
        let is_locked =
            lock_file(file, BUCKET_LOCK_TIMEOUT, LOCK_POLL_INTERVAL).await.map_err(write_error)?;
        if record_limit_hit!(BUCKET_LOCK_TIMEOUT, !is_locked) {
            return Err(timeout_error());
        }
        let rejection = apply_charges(file, charges);
        file.unlock().and(rejection).map_err(write_error)
    }
}

fn apply_charges(
    file: &mut File,
    charges: &[LimitCharge],
) -> io::Result<Option<(usize, Duration)>> {
    let now = unix_time_nanos();
    let mut pending: Vec<PendingCharge> = Vec::new();
    for charge in charges {
        // Pending charges are not in the file yet, so two new keys could pick the same free slot.
        let is_reserved =
            |offset| pending.iter().any(|other| other.offset == offset && other.key != charge.key);
        let (offset, stored_full_at) = find_slot(file, charge.key, now, is_reserved)?;
        let mut full_at = stored_full_at;
        let result = charge.bucket.try_take(&mut full_at, now, 1);
        // A value that `try_take` clamped is stored even if the call is rejected.
        if full_at != stored_full_at {
            write_slot(file, offset, charge.key, full_at)?;
        }
        pending.push(PendingCharge { offset, key: charge.key, result });
    }
    let rejection = pending
        .iter()
        .enumerate()
        .filter_map(|(index, charge)| Some((index, charge.result.err()?)))
        .max_by_key(|(_, wait)| *wait);
    if rejection.is_none() {
        for PendingCharge { offset, key, result } in pending {
            write_slot(file, offset, key, result.unwrap_or_default())?;
        }
    }
    Ok(rejection)
}

/// Returns the offset and `full_at` of the slot of `key`. For a new key, returns the unreserved
/// slot with the earliest `full_at`, and a full bucket.
fn find_slot(
    file: &mut File,
    key: [u8; 16],
    now: u64,
    is_reserved: impl Fn(u64) -> bool,
) -> io::Result<(u64, u64)> {
    let first_offset = (u128::from_le_bytes(key) as u64 % MAX_BUCKETS) * SLOT_BYTES as u64;
    let mut buffer = [0; PROBE_LENGTH * SLOT_BYTES];
    file.seek(SeekFrom::Start(first_offset))?;
    // A short read leaves zeros, which are unused slots.
    let _bytes_read = file.read(&mut buffer)?;
    let (slots, _) = buffer.as_chunks::<SLOT_BYTES>();
    // The tuples sort the key's own slot first, and then the fullest bucket.
    let candidates = slots.iter().enumerate().map(|(index, slot)| {
        let full_at = u64::from_le_bytes(*slot.last_chunk().expect("a slot ends with a u64"));
        (!slot.starts_with(&key), full_at, first_offset + (index * SLOT_BYTES) as u64)
    });
    let (has_other_key, full_at, offset) = candidates
        .filter(|(.., offset)| !is_reserved(*offset))
        .min()
        .unwrap_or((true, 0, first_offset));
    record_limit_hit!(MAX_BUCKETS, has_other_key && full_at > now);
    Ok((offset, if has_other_key { 0 } else { full_at }))
}

fn write_slot(file: &mut File, offset: u64, key: [u8; 16], full_at: u64) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(&[&key[..], &full_at.to_le_bytes()].concat())
}
