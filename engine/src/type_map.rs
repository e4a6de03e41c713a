//! One value of each type, so that a module can keep state in an owner that knows nothing of it.
//!
//! An engine owns workers, whose jobs own the engine. This map is where that circle is cut.

use std::any::{Any, TypeId};
use std::sync::OnceLock;

/// A list that only grows, so a lookup takes no lock. It compares one id for each earlier entry, and
/// the crate has about twenty types to put there.
#[derive(Default)]
pub(crate) struct TypeMap(OnceLock<Box<Entry>>);

struct Entry<T: ?Sized = dyn Any + Send + Sync> {
    id: TypeId,
    rest: TypeMap,
    value: T,
}

const TYPED: &str = "an entry has the id of its value's type";

impl TypeMap {
    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        let entry = self.0.get()?;
        match entry.id == TypeId::of::<T>() {
            true => entry.value.downcast_ref(),
            false => entry.rest.get(),
        }
    }

    /// `init` runs at most once among all callers, and must not add to this map.
    pub(crate) fn get_or_init<T: Any + Send + Sync>(&self, init: impl Fn() -> T) -> &T {
        let entry = self.first_or(&init);
        match entry.id == TypeId::of::<T>() {
            true => entry.value.downcast_ref().expect(TYPED),
            false => entry.rest.get_or_init(init),
        }
    }

    pub(crate) fn get_or_default<T: Any + Default + Send + Sync>(&self) -> &T {
        self.get_or_init(T::default)
    }

    /// The value to change, which begins as its default.
    pub(crate) fn get_mut<T: Any + Default + Send + Sync>(&mut self) -> &mut T {
        self.first_or(T::default);
        let entry = self.0.get_mut().expect("it has a first entry by now");
        match entry.id == TypeId::of::<T>() {
            true => entry.value.downcast_mut().expect(TYPED),
            false => entry.rest.get_mut(),
        }
    }

    fn first_or<T: Any + Send + Sync>(&self, init: impl FnOnce() -> T) -> &Entry {
        self.0.get_or_init(|| {
            Box::new(Entry {
                id: TypeId::of::<T>(),
                rest: Self::default(),
                value: init(),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_has_one_value() {
        let mut map = TypeMap::default();
        assert_eq!(map.get_or_init(|| "first"), &"first");
        assert_eq!(map.get::<u8>(), None);
        *map.get_mut::<u8>() += 7;
        assert_eq!(map.get_or_init(|| "second"), &"first");
        assert_eq!(map.get::<u8>(), Some(&7));
        assert_eq!(map.get_or_default::<u16>(), &0);
    }
}
