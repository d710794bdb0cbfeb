//! Integer keys that lie close together. One descent of an index and a scan along it costs far less
//! than a descent for each key.

use std::ops::RangeInclusive;

use crate::model::{Column, Key, Kind};

/// Keys are dense when at least one number in this many is a key.
const SPARSEST: u64 = 3;

pub struct Dense {
    low: i64,
    /// For each number from `low` on, whether it is a key.
    present: Vec<bool>,
}

impl Dense {
    /// `None` unless `columns` is one of integers, and `keys` are several and dense.
    pub fn of<'a>(columns: &[Column], keys: impl IntoIterator<Item = &'a Key>) -> Option<Self> {
        let [Column { kind: Kind::Int, .. }] = columns else { return None };
        let ints: Vec<i64> = keys.into_iter().map(|key| key.first()?.int()).collect::<Option<_>>()?;
        let (&low, &high) = (ints.iter().min()?, ints.iter().max()?);
        if low == high || high.abs_diff(low) >= ints.len() as u64 * SPARSEST {
            return None;
        }
        let mut present = vec![false; (high - low) as usize + 1];
        ints.iter().for_each(|int| present[(int - low) as usize] = true);
        Some(Self { low, present })
    }

    pub fn range(&self) -> RangeInclusive<i64> {
        self.low..=self.low + (self.present.len() - 1) as i64
    }

    /// For each number of the range, whether it is a key.
    pub fn present(&self) -> &[bool] {
        &self.present
    }

    pub fn has(&self, key: &Key) -> bool {
        let offset = || usize::try_from(key.first()?.int()?.checked_sub(self.low)?).ok();
        offset().is_some_and(|offset| self.present.get(offset) == Some(&true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dense(ints: &[i64]) -> Option<Dense> {
        let keys: Vec<Key> = ints.iter().map(|&int| vec![int.into()]).collect();
        Dense::of(&[Column { kind: Kind::Int, ..Column::default() }], &keys)
    }

    #[test]
    fn it_has_just_its_keys_even_at_the_ends_of_the_integers() {
        for low in [i64::MIN, -2, i64::MAX - 3] {
            let dense = dense(&[low + 3, low, low + 1]).unwrap();
            assert_eq!(dense.range(), low..=low + 3);
            let has = [low, low + 1, low + 2, low + 3, 77].map(|int| dense.has(&vec![int.into()]));
            assert_eq!(has, [true, true, false, true, false]);
        }
        assert!(dense(&[i64::MIN, i64::MAX]).is_none() && dense(&[1, 7]).is_none() && dense(&[]).is_none());
    }
}
