//! Builds the policy, keeps the jail and decides where each request runs.

pub mod settings;
