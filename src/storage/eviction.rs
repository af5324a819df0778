//! Fair eviction for bounded tables that several callers share.

use std::{cmp::Reverse, collections::HashMap};

/// Returns the index of the oldest entry of the owner with the greatest total weight, so that no
/// owner can evict the entries of an owner who holds less.
///
/// `entries` yields each entry's owner and weight, oldest first. Returns 0 if it is empty.
pub fn select_eviction_index(entries: impl Iterator<Item = ([u8; 16], usize)>) -> usize {
    let mut usage_by_owner = HashMap::<_, _, foldhash::fast::RandomState>::default();
    for (index, (owner, weight)) in entries.enumerate() {
        let (total_weight, _oldest) = usage_by_owner.entry(owner).or_insert((0, Reverse(index)));
        *total_weight += weight;
    }
    usage_by_owner.into_values().max().map_or(0, |(_, Reverse(oldest_index))| oldest_index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_the_oldest_entry_of_the_heaviest_owner() {
        let entries = [([1; 16], 5), ([2; 16], 3), ([1; 16], 1), ([2; 16], 4)];
        assert_eq!(select_eviction_index(entries.into_iter()), 1);
    }

    #[test]
    fn selects_the_oldest_entry_if_owners_hold_equal_weights() {
        assert_eq!(select_eviction_index([([2; 16], 1), ([1; 16], 1)].into_iter()), 0);
    }
}
