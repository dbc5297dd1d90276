//! A rule stays in force when the host replaces its file, so no save needs a witness here.

use std::fs::File;
use std::io;

use crate::Deed;

pub enum Witness {}

impl Witness {
    pub fn of(_folder: &File) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn take(&self) -> Option<Vec<Deed>> {
        match *self {}
    }

    pub fn has_writer(_file: &File) -> io::Result<bool> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
