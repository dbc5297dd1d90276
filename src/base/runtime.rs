//! Async network requests, for callers that block.

use anyhow::Context;
use tokio::runtime::Runtime;

use super::stop::{Stop, Stopped, TICK};

/// Runs network requests on the calling thread.
pub struct NetworkRuntime(Option<Runtime>);

impl NetworkRuntime {
    pub fn new() -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self(Some(runtime.context("cannot start the network runtime")?)))
    }

    /// Runs `work` until it is done or must stop.
    pub fn run<T>(&self, stop: &Stop, work: impl Future<Output = T>) -> Result<T, Stopped> {
        let guarded = async {
            let mut work = std::pin::pin!(work);
            loop {
                stop.check()?;
                if let Ok(result) = tokio::time::timeout(TICK, &mut work).await {
                    return Ok(result);
                }
            }
        };
        let runtime = self.0.as_ref().expect("only dropping takes the runtime");
        // An abandoned connection closes only while the runtime runs, and until then the server keeps working.
        runtime.block_on(guarded).inspect_err(|_| self.run_briefly())
    }

    /// Lets background tasks send pending data and close connections.
    pub fn run_briefly(&self) {
        self.0.iter().for_each(|runtime| runtime.block_on(async { tokio::time::sleep(TICK / 5).await }));
    }
}

impl Drop for NetworkRuntime {
    /// A name lookup that hangs must not keep the process alive.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
