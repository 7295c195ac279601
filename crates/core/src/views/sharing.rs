//! One copy of what many objects have in common, which is most of what a settled one has.

use std::sync::Arc;

use super::{ClaimTerms, Key, Kind, Object, SourceTerms, VolumeRecord};

/// Enough for a cluster's usual sizes and classes, and quick to search.
const CAPACITY: usize = 32;

#[derive(Default)]
pub struct Commons {
    finalizers: Shelf<String>,
    terms: Shelf<ClaimTerms>,
    records: Shelf<VolumeRecord>,
    sources: Shelf<SourceTerms>,
}

impl Commons {
    pub fn share(&mut self, object: &mut Object) {
        self.finalizers.share(&mut object.meta_mut().finalizers);
        match object {
            Object::Claim(claim) if claim.order.is_none() => self.terms.share(&mut claim.terms),
            Object::Volume(volume) => {
                let Some(ours) = &mut volume.ours else { return };
                self.records.share(&mut ours.record);
                ours.source.iter_mut().for_each(|source| self.sources.share(&mut source.terms));
            }
            _ => {}
        }
    }
}

/// The most recently used comes first.
struct Shelf<T>(Vec<Arc<T>>);

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: PartialEq> Shelf<T> {
    fn share(&mut self, value: &mut Arc<T>) {
        match self.0.iter().position(|held| held == value) {
            Some(index) => *value = self.0.remove(index),
            None => self.0.truncate(CAPACITY - 1),
        }
        self.0.insert(0, value.clone());
    }
}

/// Has a claim and its volume, which name each other, use one copy of each name.
pub fn share_names<'a>(object: &mut Object, find: impl Fn(Kind, &Key) -> Option<&'a Object>) {
    fn adopt<T: PartialEq + Clone>(own: &mut T, other: Option<&T>) {
        if let Some(other) = other.filter(|other| *other == own) {
            own.clone_from(other);
        }
    }
    match object {
        Object::Claim(claim) => {
            let Some(key) = &mut claim.bound_to else { return };
            let Some(Object::Volume(volume)) = find(Kind::Volume, key) else { return };
            adopt(key, Some(&volume.meta.key));
            let owner = volume.ours.as_ref().and_then(|ours| ours.claim.as_ref());
            adopt(&mut claim.meta.key, owner.map(|(key, _)| key));
            adopt(&mut claim.meta.uid, owner.map(|(_, uid)| uid));
        }
        Object::Volume(volume) => {
            let Some((key, uid)) = volume.ours.as_mut().and_then(|ours| ours.claim.as_mut()) else {
                return;
            };
            let Some(Object::Claim(claim)) = find(Kind::Claim, key) else { return };
            adopt(key, Some(&claim.meta.key));
            adopt(uid, Some(&claim.meta.uid));
            adopt(&mut volume.meta.key, claim.bound_to.as_ref());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_come_to_share_one_copy_while_it_is_in_use() {
        let (mut shelf, mut first) = (Shelf::default(), Arc::new(0));
        shelf.share(&mut first);
        for other in 1..3 * CAPACITY {
            let mut same = Arc::new(0);
            [&mut Arc::new(other), &mut same].into_iter().for_each(|value| shelf.share(value));
            assert!(Arc::ptr_eq(&first, &same));
        }
        assert_eq!(shelf.0.len(), CAPACITY);
    }
}
