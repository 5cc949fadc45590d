//! Rows whose ids stay the same while other rows come and go.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use crate::profile::{Id, List};

pub struct Registry<T> {
    rows: BTreeMap<Id<T>, T>,
    next: u32,
}

/// Gives each id of a [`Registry`] its index in a profile's list, which has no gaps.
pub struct Numbering<T>(HashMap<Id<T>, Id<T>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), next: 0 }
    }
}

impl<T> Registry<T> {
    /// The id of a removed row comes again only after all others have been used.
    pub fn add(&mut self, row: T) -> Id<T> {
        loop {
            let id = Id::new(self.next as usize);
            self.next = self.next.wrapping_add(1);
            if let Entry::Vacant(place) = self.rows.entry(id) {
                place.insert(row);
                return id;
            }
        }
    }

    pub fn remove(&mut self, id: Id<T>) -> Option<T> {
        self.rows.remove(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id<T>, &T)> {
        self.rows.iter().map(|(&id, row)| (id, row))
    }

    /// Makes a profile's list, with what `publish` makes of each row.
    pub fn publish(&self, publish: impl Fn(&T) -> T) -> (List<T>, Numbering<T>) {
        let indexes = self.rows.keys().enumerate().map(|(index, &id)| (id, Id::new(index)));
        (self.rows.values().map(publish).collect(), Numbering(indexes.collect()))
    }
}

impl<T> Index<Id<T>> for Registry<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        &self.rows[&id]
    }
}

impl<T> IndexMut<Id<T>> for Registry<T> {
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        self.rows.get_mut(&id).expect("an id is given up when its row is removed")
    }
}

impl<T> Numbering<T> {
    pub fn of(&self, id: Id<T>) -> Id<T> {
        self.0[&id]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_outlasts_other_rows_and_the_wrapping_of_the_counter() {
        let mut registry = Registry::default();
        let [first, second, third] = ['a', 'b', 'c'].map(|row| registry.add(row));
        registry.remove(second);
        registry.next = u32::MAX;
        let [last, wrapped] = ['d', 'e'].map(|row| registry.add(row));
        assert_eq!([first, third, last, wrapped].map(|id| registry[id]), ['a', 'c', 'd', 'e']);
        let (list, numbering) = registry.publish(|&row| row);
        assert_eq!(
            (list.len(), list[numbering.of(third)], list[numbering.of(last)]),
            (4, 'c', 'd')
        );
    }
}
