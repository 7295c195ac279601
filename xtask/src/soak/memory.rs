//! Checks that a replica which lives through a long soak does not grow.

use super::findings::Finding;

/// Fewer say nothing about a trend.
const MIN_SAMPLES: usize = 6;
/// What the allocator's pages and the retained volumes may add.
const SLACK: u64 = 1 << 20;

/// `heaps` has the bytes after each round. One sample can be off by most of the slack, so the
/// last third is held against the first.
pub fn check(heaps: &[u64]) -> Option<Finding> {
    if heaps.len() < MIN_SAMPLES {
        return None;
    }
    let mut thirds =
        heaps.rchunks(heaps.len() / 3).map(|part| part.iter().sum::<u64>() / part.len() as u64);
    let (late, early) = (thirds.next()?, thirds.nth(1)?);
    let text = format!("the heap grew from {} to {} KiB", early >> 10, late >> 10);
    (late > early + SLACK).then(|| Finding::general(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trend_counts_and_a_swing_does_not() {
        let grows =
            |mebibytes: &[u64]| check(&Vec::from_iter(mebibytes.iter().map(|m| m << 20))).is_some();
        assert!(grows(&[4, 4, 4, 5, 5, 6]));
        assert!(grows(&[1, 2, 4, 4, 4, 4]));
        assert!(!grows(&[4, 5, 3, 4, 5, 5]));
        assert!(!grows(&[1, 2, 3]));
    }
}
