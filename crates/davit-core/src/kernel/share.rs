//! One copy of what many objects have in common. A workload's pods differ in little but their names.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use super::ids::{Name, NodeName};

/// A value that many objects hold equal copies of, and that can be interned to save memory.
pub trait Share {
    /// An equal value, which may be one that is held already.
    #[must_use]
    fn share(self) -> Self;
}

/// The interned values of one type. Those that nobody else holds are swept out as it grows.
pub(crate) struct Pool<T: ?Sized> {
    values: HashSet<Arc<T>>,
    /// Twice what the last sweep left, so that sweeping costs each value a constant.
    sweep_at: usize,
}

impl<T: ?Sized + Hash + Eq> Pool<T> {
    pub fn new() -> Self {
        Self { values: HashSet::new(), sweep_at: 0 }
    }

    pub fn share(&mut self, value: Arc<T>) -> Arc<T> {
        if let Some(held) = self.values.get(&value) {
            return held.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|held| Arc::strong_count(held) > 1);
            self.sweep_at = 2 * self.values.len() + 64;
        }
        self.values.insert(value.clone());
        value
    }
}

/// Implements [`Share`] for an `Arc` of each type, with a pool for each thread.
macro_rules! pools {
    ($($kind:ty),*) => {$(
        impl $crate::kernel::Share for std::sync::Arc<$kind> {
            fn share(self) -> Self {
                use std::cell::RefCell;

                use $crate::kernel::share::Pool;
                thread_local! {
                    static POOL: RefCell<Pool<$kind>> = RefCell::new(Pool::new());
                }
                POOL.with_borrow_mut(|pool| pool.share(self))
            }
        }
    )*};
}
pub(crate) use pools;

pools!(str, [(Name, Name)]);

impl Share for NodeName {
    fn share(self) -> Self {
        Name::from(self).share().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_is_shared_and_the_rest_does_not_pile_up() {
        let mut pool = Pool::<str> { values: HashSet::new(), sweep_at: 0 };
        let kept = pool.share("kept".into());
        for number in 0..10_000 {
            pool.share(number.to_string().into());
        }
        assert!(Arc::ptr_eq(&kept, &pool.share("kept".into())));
        assert!(pool.values.len() < 100);
    }
}
