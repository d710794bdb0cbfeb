//! Keeps the latest things that were read, within a budget, and finds any that is still in use.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError, Weak};

pub struct Cache<K, V> {
    budget: usize,
    inner: Mutex<Inner<K, V>>,
}

struct Inner<K, V> {
    known: HashMap<K, Weak<V>>,
    latest: VecDeque<(Arc<V>, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn new(budget: usize) -> Self {
        Self { budget, inner: Mutex::new(Inner { known: HashMap::new(), latest: VecDeque::new(), bytes: 0 }) }
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner).known.get(key)?.upgrade()
    }

    pub fn put(&self, key: K, value: V, bytes: usize) -> Arc<V> {
        let (value, mut inner) = (Arc::new(value), self.inner.lock().unwrap_or_else(PoisonError::into_inner));
        while inner.bytes + bytes > self.budget
            && let Some((_, oldest)) = inner.latest.pop_front()
        {
            inner.bytes -= oldest;
        }
        if inner.known.len() == inner.known.capacity() {
            inner.known.retain(|_, value| value.strong_count() > 0);
        }
        inner.known.insert(key, Arc::downgrade(&value));
        inner.latest.push_back((Arc::clone(&value), bytes));
        inner.bytes += bytes;
        value
    }
}
