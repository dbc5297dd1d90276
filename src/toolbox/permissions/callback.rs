//! Puts questions to the program at `AUTOHAND_PERMISSION_CALLBACK_URL`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;

use crate::base::host::Host;
use crate::base::http::{http_client, read_body};
use crate::base::runtime::NetworkRuntime;
use crate::base::stop::Stop;
use crate::protocol::{Answer, ApprovalRequest, Approver};
use crate::provider::check_address;

const ADDRESS: &str = "AUTOHAND_PERMISSION_CALLBACK_URL";
const TIMEOUT: &str = "AUTOHAND_PERMISSION_CALLBACK_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 16 << 10;

pub struct Callback {
    runtime: NetworkRuntime,
    http: reqwest::Client,
    address: Url,
    timeout: Duration,
}

#[derive(Deserialize)]
struct CallbackReply {
    allowed: bool,
    reason: Option<String>,
    remember: Option<Remember>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Remember {
    Session,
    Always,
}

impl Callback {
    pub fn from_environment(host: &Host) -> Result<Option<Self>> {
        let Some(address) = host.text(ADDRESS) else { return Ok(None) };
        let address = check_address(&address).context(ADDRESS)?;
        let timeout = host.text(TIMEOUT).map(|text| text.parse::<std::num::NonZeroU32>()).transpose();
        let timeout =
            timeout.ok().with_context(|| format!("{TIMEOUT} must be a number of milliseconds above 0"))?;
        let timeout = timeout.map_or(DEFAULT_TIMEOUT, |count| Duration::from_millis(count.get().into()));
        Ok(Some(Self {
            runtime: NetworkRuntime::new()?,
            http: http_client(&address, timeout)?,
            address,
            timeout,
        }))
    }

    async fn exchange(&self, question: &ApprovalRequest<'_>) -> Result<CallbackReply> {
        let request = json!({ "type": "permission_request", "context": question });
        let request = self.http.post(self.address.clone()).timeout(self.timeout).json(&request);
        let response = request.send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "HTTP {}", response.status().as_u16());
        let body = read_body(response, MAX_ANSWER_BYTES).await.map_err(reqwest::Error::without_url)?;
        let body =
            body.with_context(|| format!("its answer is larger than {} KiB", MAX_ANSWER_BYTES >> 10))?;
        serde_json::from_slice(&body).ok().context(r#"its answer is not like {"allowed": true}"#)
    }
}

impl Approver for Callback {
    fn ask(&mut self, question: &ApprovalRequest<'_>, stop: &Stop) -> Answer {
        match self.runtime.run(stop, self.exchange(question)).map_err(anyhow::Error::from).flatten() {
            Ok(CallbackReply { allowed: false, reason, .. }) => Answer::No(reason.unwrap_or_default()),
            Ok(CallbackReply { remember: None, .. }) => Answer::Once,
            Ok(CallbackReply { remember: Some(Remember::Session), .. }) => Answer::Session,
            Ok(CallbackReply { remember: Some(Remember::Always), .. }) => Answer::Always,
            Err(error) => {
                Answer::Unanswered(format!("the permission callback failed ({})", error.root_cause()))
            }
        }
    }
}
