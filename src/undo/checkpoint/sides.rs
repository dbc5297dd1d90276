//! The three states that undo compares: before a record, after it, and now.

use std::io;

#[derive(Clone, Copy)]
pub struct Sides<T> {
    pub before: T,
    pub after: T,
    pub now: T,
}

impl<T> Sides<T> {
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Sides<U> {
        Sides { before: convert(self.before), after: convert(self.after), now: convert(self.now) }
    }

    pub fn try_map<U>(self, mut convert: impl FnMut(T) -> io::Result<U>) -> io::Result<Sides<U>> {
        Ok(Sides { before: convert(self.before)?, after: convert(self.after)?, now: convert(self.now)? })
    }

    pub fn as_ref(&self) -> Sides<&T> {
        Sides { before: &self.before, after: &self.after, now: &self.now }
    }

    pub fn all(self) -> [T; 3] {
        [self.before, self.after, self.now]
    }
}
