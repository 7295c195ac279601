//! Kubernetes quantities, as whole bytes.

use std::{cmp::Ordering, fmt, str::FromStr};

use serde::{Serialize, Serializer};

const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];
const FRACTIONS: [&str; 3] = ["m", "u", "n"];

/// A size, rounded up to a whole byte and compared by value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    bytes: i64,
    /// Kept so that a request for `10G` is written back as `10G`.
    decimal: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("not a quantity")]
    Malformed,
    #[error("negative")]
    Negative,
    #[error("more than CSI's limit of 8Ei")]
    TooLarge,
}

impl Quantity {
    pub fn from_bytes(bytes: i64) -> Self {
        Self { bytes, decimal: false }
    }

    pub fn bytes(self) -> i64 {
        self.bytes
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &unsigned[..unsigned.len() - suffix.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(QuantityError::Malformed);
        }
        let (factor, exponent) = scale(suffix).ok_or(QuantityError::Malformed)?;

        // Long multiplication from the last digit keeps any number of decimals exact.
        let lowest_place = exponent - fraction.len() as i64;
        let mut digits = whole.bytes().chain(fraction.bytes()).rev().map(|d| u128::from(d - b'0'));
        let (mut bytes, mut carry, mut round_up) = (0u128, 0u128, false);
        for place in lowest_place.. {
            let digit = digits.next();
            if digit.is_none() && carry == 0 {
                break;
            }
            carry += digit.unwrap_or(0) * factor;
            match u32::try_from(place) {
                Ok(place) => {
                    let worth = (carry % 10).saturating_mul(10u128.saturating_pow(place));
                    bytes = bytes.saturating_add(worth);
                }
                Err(_) => round_up |= carry % 10 != 0,
            }
            carry /= 10;
        }
        let bytes = bytes.saturating_add(round_up.into());
        if bytes > 0 && text.starts_with('-') {
            return Err(QuantityError::Negative);
        }
        let bytes = bytes.try_into().map_err(|_| QuantityError::TooLarge)?;
        Ok(Self { bytes, decimal: factor == 1 && !suffix.is_empty() })
    }
}

/// What a suffix multiplies by: a power of two, and an exponent of ten.
fn scale(suffix: &str) -> Option<(u128, i64)> {
    let rank = |suffixes: &[&str]| suffixes.iter().position(|s| *s == suffix).map(|i| i as i64);
    if let Some(rank) = rank(&BINARY) {
        Some((1 << (10 * rank), 0))
    } else if let Some(rank) = rank(&DECIMAL) {
        Some((1, 3 * rank))
    } else if let Some(rank) = rank(&FRACTIONS) {
        Some((1, -3 * (rank + 1)))
    } else {
        Some((1, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()))
    }
}

impl fmt::Display for Quantity {
    /// The canonical form: the largest suffix that leaves a whole number.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (base, suffixes) = if self.decimal { (1000, DECIMAL) } else { (1024, BINARY) };
        let (mut number, mut rank) = (self.bytes, 0);
        while number != 0 && number % base == 0 {
            number /= base;
            rank += 1;
        }
        write!(f, "{number}{}", suffixes[rank])
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes.cmp(&other.bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn bytes(text: &str) -> Result<i64, QuantityError> {
        text.parse().map(Quantity::bytes)
    }

    #[test]
    fn reads_every_suffix_exactly_and_rounds_up() {
        for (text, expected) in [
            ("0", 0),
            ("-0", 0),
            ("+1Ki", 1024),
            ("1.5Gi", 3 << 29),
            ("1.1Gi", 1_181_116_007),
            ("1181116006400m", 1_181_116_007),
            (".5k", 500),
            ("5.k", 5000),
            ("10G", 10_000_000_000),
            ("1E", 1_000_000_000_000_000_000),
            ("1E3", 1000),
            ("15e-1", 2),
            ("1n", 1),
            ("1e-2000000000", 1),
            ("0e2000000000", 0),
            ("1.000000000000000000000000000000000000000001Ki", 1025),
            ("9223372036854775807", i64::MAX),
        ] {
            assert_eq!(bytes(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for text in ["", "Gi", ".", "1.2.3", "1gi", "1K", "1 Gi", "1e", "1e1.5", "--1", "１"] {
            assert_eq!(bytes(text), Err(QuantityError::Malformed), "{text}");
        }
        assert_eq!(bytes("-1Gi"), Err(QuantityError::Negative));
        assert_eq!(bytes("8Ei"), Err(QuantityError::TooLarge));
        assert_eq!(bytes("1e2000000000"), Err(QuantityError::TooLarge));
    }

    #[test]
    fn prints_the_canonical_form_in_the_units_it_was_given() {
        for (text, expected) in [("1.5Gi", "1536Mi"), ("2048Mi", "2Gi"), ("10000M", "10G")] {
            assert_eq!(text.parse::<Quantity>().unwrap().to_string(), expected);
        }
        assert_eq!(Quantity::from_bytes(1025).to_string(), "1025");
        assert_eq!(Quantity::from_bytes(i64::MIN).to_string(), "-8Ei");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn printing_then_reading_keeps_the_value(n in 0..i64::MAX, shift in 0..63, decimal: bool) {
            let quantity = Quantity { bytes: n >> shift << shift, decimal };
            prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
        }

        #[test]
        fn decimals_agree_with_integer_arithmetic(thousandths in 0..1u64 << 22, rank in 0..5usize) {
            let text = format!("{}.{:03}{}", thousandths / 1000, thousandths % 1000, BINARY[rank]);
            let expected = (thousandths << (10 * rank)).div_ceil(1000);
            prop_assert_eq!(bytes(&text), Ok(expected as i64));
        }

        #[test]
        fn no_text_gives_a_negative_size(text in "[-+0-9.eEKMGikmné]{0,30}") {
            prop_assert!(bytes(&text).unwrap_or(0) >= 0);
        }
    }
}
