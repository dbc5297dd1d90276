//! How a tool call has ended.

use serde::Serialize;

use super::image::Image;
use crate::base::stop::Stopped;
use crate::broker::explain::{Attempt, Ruling};
use crate::broker::{JailReport, RequestId};

const NO_WORKAROUNDS: &str = "do not try to work around a denial. Only the user can allow it: go on without it if you can, and name the grant in your answer";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// The call was malformed, or it ran and did not succeed.
    Failed,
    Denied,
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Status,
    pub output: String,
    /// More of the output, if `output` is only its head and tail.
    pub uncut: Option<String>,
    pub image: Option<Image>,
    /// The sandbox's notices about the call, for the user and the model.
    pub notices: Vec<String>,
    /// The denials among the notices.
    pub denials: Vec<Ruling>,
    /// As a shell would report it, for a command that has ended or timed out.
    pub exit_code: Option<i32>,
    /// The request to the session's jail that gave the output, if one did.
    pub request: Option<RequestId>,
    /// Why the task cannot go on.
    pub ending: Option<anyhow::Error>,
}

impl Outcome {
    pub fn new(status: Status, output: impl Into<String>) -> Self {
        Self {
            status,
            output: output.into(),
            uncut: None,
            image: None,
            notices: Vec::new(),
            denials: Vec::new(),
            exit_code: None,
            request: None,
            ending: None,
        }
    }

    pub fn add_report(&mut self, report: JailReport) {
        self.denials.clone_from(&report.denials);
        self.notices.extend(report.lines());
    }

    pub fn for_the_model(&self) -> String {
        let warning =
            self.denials.iter().find(|it| !matches!(it.attempt, Attempt::Serve(_))).map(|_| NO_WORKAROUNDS);
        let notices = self.notices.iter().map(String::as_str).chain(warning);
        notices.fold(self.output.clone(), |text, notice| format!("{text}\n[sandbox: {notice}]"))
    }
}

impl From<ToolError> for Outcome {
    fn from(problem: ToolError) -> Self {
        match problem {
            ToolError::Failed(reason) => Self::new(Status::Failed, format!("Error: {reason}")),
            ToolError::FileRequest(request, reason) => {
                Self { request: Some(request), ..ToolError::Failed(reason).into() }
            }
            ToolError::Denied(reason) => Self::new(Status::Denied, format!("Denied: {reason}.")),
            ToolError::Fatal(error) => {
                let outcome = Self::new(Status::Failed, format!("Error: {error:#}"));
                Self { ending: Some(error), ..outcome }
            }
        }
    }
}

#[derive(Debug)]
pub enum ToolError {
    /// The model is told, and the run goes on.
    Failed(String),
    /// Like `Failed`, for a file request that has failed in the jail. A denial may explain it.
    FileRequest(RequestId, String),
    Denied(String),
    /// The run cannot go on.
    Fatal(anyhow::Error),
}

impl ToolError {
    /// An error that the model can act on.
    pub fn failed(error: anyhow::Error) -> Self {
        Self::Failed(format!("{error:#}"))
    }

    /// For work that the user asked for, where no model is there to be told.
    pub fn into_error(self) -> anyhow::Error {
        match self {
            Self::Failed(reason) | Self::FileRequest(_, reason) | Self::Denied(reason) => {
                anyhow::Error::msg(reason)
            }
            Self::Fatal(error) => error,
        }
    }
}

impl From<Stopped> for ToolError {
    fn from(stopped: Stopped) -> Self {
        Self::Fatal(stopped.into())
    }
}

impl From<std::io::Error> for ToolError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(format!("cannot set the call up: {error}"))
    }
}

impl From<autohand_sandbox::Error> for ToolError {
    fn from(error: autohand_sandbox::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<anyhow::Error> for ToolError {
    /// A jail that has ended is replaced at the next request. If that fails too, nothing can run.
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(autohand_sandbox::Error::Spawn(_) | autohand_sandbox::Error::Ended(_)) => {
                Self::failed(error)
            }
            _ => Self::Fatal(error),
        }
    }
}
