//! Turns texts into vectors, at an endpoint of OpenAI's form.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::choose::{ModelChoice, choose};
use super::failure::{FailureKind, RequestFailure};
use super::transport::Transport;
use crate::base::host::Host;
use crate::base::http::read_body;
use crate::base::runtime::NetworkRuntime;
use crate::base::stop::Stop;
use crate::config::{Config, LOCAL_SERVER, ProviderKind};

const TEXTS_A_REQUEST: usize = 32;
const MAX_ANSWER_BYTES: usize = 16 << 20;

pub struct Embedder {
    runtime: NetworkRuntime,
    transport: Transport,
    query_prefix: String,
    document_prefix: String,
}

#[derive(Deserialize)]
struct Answer {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Embedder {
    /// `None` if the settings name no model.
    pub fn connect(host: &Host, config: &Config, stop: &Stop) -> Result<Option<Self>> {
        let Some(settings) = &config.embeddings else { return Ok(None) };
        let (provider, model) = (Some(settings.provider.clone()), Some(settings.model.clone()));
        let (runtime, choice) =
            (NetworkRuntime::new()?, ModelChoice { provider, model, ..ModelChoice::default() });
        let chosen = runtime
            .run(stop, choose(host, config, &choice, [LOCAL_SERVER; 2]))?
            .context("embeddings.provider")?;
        Ok(Some(Self {
            runtime,
            transport: Transport::new(chosen.endpoint, config.network.timeout())?,
            query_prefix: settings.query_prefix.clone(),
            document_prefix: settings.document_prefix.clone(),
        }))
    }

    pub fn model(&self) -> &str {
        &self.transport.endpoint().model
    }

    pub fn embed_query(&self, query: &str, stop: &Stop) -> Result<Vec<f32>> {
        Ok(self.request(vec![format!("{}{query}", self.query_prefix)], stop)?.concat())
    }

    pub fn embed_passages(&self, texts: &[String], stop: &Stop) -> Result<Vec<Vec<f32>>> {
        let prefixed =
            |texts: &[String]| texts.iter().map(|text| format!("{}{text}", self.document_prefix)).collect();
        let answers = texts.chunks(TEXTS_A_REQUEST).map(|texts| self.request(prefixed(texts), stop));
        Ok(answers.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Whether the fault is in the texts, and not in the server.
    pub fn is_refusal(error: &anyhow::Error) -> bool {
        let kind = error.downcast_ref::<RequestFailure>().map(|failure| failure.kind);
        matches!(kind, Some(FailureKind::Invalid | FailureKind::Overflow(_)))
    }

    fn request(&self, texts: Vec<String>, stop: &Stop) -> Result<Vec<Vec<f32>>> {
        let (transport, count) = (&self.transport, texts.len());
        let path =
            if transport.endpoint().kind == ProviderKind::Ollama { "../v1/embeddings" } else { "embeddings" };
        let exchange = async {
            let response = transport.post(path, &json!({"model": self.model(), "input": texts})).await?;
            transport.while_responsive(read_body(response, MAX_ANSWER_BYTES)).await
        };
        let body = self.runtime.run(stop, exchange)??.context("its answer is too large")?;
        let Answer { mut data } = serde_json::from_slice(&body).context("its answer holds no embeddings")?;
        ensure!(
            data.len() == count && data.iter().all(|it| !it.embedding.is_empty()),
            "its answer lacks some embeddings"
        );
        data.sort_by_key(|it| it.index);
        Ok(data.into_iter().map(|it| it.embedding).collect())
    }
}
