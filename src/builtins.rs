//! The functions of this binary that run inside the jail, in place of a program.

use autohand_sandbox::Builtin;

use crate::skills::errand;
use crate::tools::worker;

pub const ALL: &[(&str, Builtin)] = &[
    ("attempt", crate::cli::attempt),
    ("seed", crate::profiles::seed::run),
    (worker::NAME, worker::serve),
    (errand::BUILTIN, errand::serve),
];
