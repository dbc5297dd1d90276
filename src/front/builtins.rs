//! The functions of this binary that run inside the jail, in place of a program.

use autohand_sandbox::Builtin;

use crate::toolbox::skills::file_ops;
use crate::tools::worker;

pub const ALL: &[(&str, Builtin)] = &[
    ("attempt", crate::front::cli::make_attempt),
    ("seed", crate::broker::profiles::seed::run),
    (worker::NAME, worker::serve),
    (file_ops::BUILTIN, file_ops::serve),
];
