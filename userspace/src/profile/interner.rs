//! A list that holds each value once, and finds a value's id.

use std::hash::Hash;

use hashbrown::HashMap;

use super::{Id, List};

pub struct Interner<T> {
    pub list: List<T>,
    ids: HashMap<T, Id<T>>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { list: List::default(), ids: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn find(&self, value: &T) -> Option<Id<T>> {
        self.ids.get(value).copied()
    }

    pub fn id(&mut self, value: T) -> Id<T> {
        *self.ids.entry(value).or_insert_with_key(|value| self.list.add(value.clone()))
    }
}
