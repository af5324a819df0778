//! A SplitMix64 generator, so that a seed gives the same payloads on every machine.

use std::ops::Range;

pub struct Random(u64);

impl Random {
    /// Derives an independent sequence from `seed` and `labels`, so that each payload can be
    /// generated separately.
    pub fn new(seed: u64, labels: &[&str]) -> Random {
        let mut random = Random(seed);
        for byte in labels.iter().flat_map(|label| label.bytes()) {
            random.0 = random.next_u64() ^ u64::from(byte);
        }
        random
    }

    pub fn next_u64(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn next_in_range(&mut self, range: Range<usize>) -> usize {
        range.start + (self.next_u64() % range.len() as u64) as usize
    }

    pub fn sample_one_in(&mut self, denominator: usize) -> bool {
        self.next_in_range(0..denominator) == 0
    }

    pub fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.next_in_range(0..choices.len())]
    }
}
