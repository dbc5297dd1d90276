//! The input from which the denials of one request are worked out.

use std::path::Path;

use super::ruling::Ruling;
use crate::broker::Purpose;

/// What is known about a request that has ended.
pub struct Evidence<'a> {
    /// `None` if the request has not failed.
    pub failed: Option<&'a Purpose>,
    /// `None` for a background job, which may have moved on since.
    pub directory: Option<&'a Path>,
    /// Empty where autohand does not see it.
    pub output: &'a str,
    /// What a supervisor has refused to this request.
    pub facts: &'a [Ruling],
}
