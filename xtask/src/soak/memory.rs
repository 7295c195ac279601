//! Checks that a replica which lives through a long soak does not grow.

use super::findings::Finding;

/// Fewer say nothing about a trend.
const MIN_SAMPLES: usize = 6;
/// What the allocator may gain by chance.
const SLACK: u64 = 512 << 10;

/// `heaps` has the bytes after each round. The first third is left out, while caches fill.
pub fn check(heaps: &[u64]) -> Option<Finding> {
    if heaps.len() < MIN_SAMPLES {
        return None;
    }
    let mut thirds =
        heaps.rchunks(heaps.len() / 3).map(|part| part.iter().sum::<u64>() / part.len() as u64);
    let (late, middle) = (thirds.next()?, thirds.next()?);
    let text = format!("the heap grew from {} to {} KiB", middle >> 10, late >> 10);
    (late > middle + SLACK).then(|| Finding::general(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_counts_once_the_caches_have_filled() {
        let grows =
            |mebibytes: &[u64]| check(&Vec::from_iter(mebibytes.iter().map(|m| m << 20))).is_some();
        assert!(grows(&[4, 4, 4, 5, 5, 6]));
        assert!(!grows(&[1, 2, 4, 4, 4, 4]));
        assert!(!grows(&[1, 2, 3]));
    }
}
