//! A session's jail, and the view of it that tools borrow.

use std::time::Duration;

use crate::base::stop::Stop;
use crate::broker::{Broker, JailSpec, Workspace};
use crate::protocol::Observer;

/// What every tool needs to reach the jail.
#[derive(Clone, Copy)]
pub struct ToolContext<'a> {
    pub broker: &'a Broker,
    pub workspace: &'a Workspace,
    pub stop: &'a Stop,
    /// The longest that a call may take.
    pub time_limit: Duration,
}

/// The owner of what a [`ToolContext`] borrows.
pub struct SessionJail {
    pub broker: Broker,
    pub workspace: Workspace,
    pub stop: Stop,
    pub time_limit: Duration,
}

impl SessionJail {
    /// Replaces the jail, which ends its jobs.
    pub fn restart(&mut self, spec: &JailSpec, observer: &mut dyn Observer) -> anyhow::Result<()> {
        self.broker.close().iter().for_each(|notice| observer.notice(notice));
        self.broker.restart(spec)
    }

    pub fn context(&self) -> ToolContext<'_> {
        ToolContext {
            broker: &self.broker,
            workspace: &self.workspace,
            stop: &self.stop,
            time_limit: self.time_limit,
        }
    }
}
