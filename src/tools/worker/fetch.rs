//! `web_fetch`. It runs in the jail, so it reaches what a command there would, through the same proxy.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use htmd::HtmlToMarkdown;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};

use super::output::{self, MAX_ANSWER_BYTES};
use super::request::Shown;
use super::{file, image};
use crate::base::http::{client_builder, read_body};
use crate::base::runtime::NetworkRuntime;
use crate::base::stop::Stop;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 10 << 20;
const STACK_BYTES: usize = 256 << 20;
const MAX_REDIRECTS: usize = 10;
const NOT_CONTENT: [&str; 9] =
    ["script", "style", "noscript", "template", "svg", "iframe", "nav", "footer", "img"];

struct Page {
    url: Url,
    status: StatusCode,
    content_type: String,
    body: Vec<u8>,
}

pub fn fetch(written: &str) -> Result<Shown> {
    let url = Url::parse(written).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("it must be a URL that starts with https:// or http://")?;
    let download = async { tokio::time::timeout(TIMEOUT, download(url.clone())).await };
    let page = NetworkRuntime::new()?.run(&Stop::default(), download)?;
    let page = page.map_err(|_| anyhow!("it took more than {} s", TIMEOUT.as_secs()))??;
    if page.status.is_success() && image::starts_as_image(&page.body) {
        return image::shown(written, &page.body);
    }
    let text = page.text()?;
    ensure!(page.status.is_success(), "HTTP {}: {:.500}", page.status, text.trim());
    let moved = if page.url == url { String::new() } else { format!("[it leads to {}]\n", page.url) };
    if text.len() <= MAX_ANSWER_BYTES {
        return Ok(format!(
            "{moved}{}",
            if text.trim().is_empty() { "[the page has no text]" } else { &text }
        )
        .into());
    }
    let start = &text[..text.floor_char_boundary(MAX_ANSWER_BYTES)];
    Ok(format!(
        "{moved}{start}\n[the page goes on; all {} lines are in {}]",
        text.lines().count(),
        output::keep(&text)?
    )
    .into())
}

async fn download(url: Url) -> Result<Page> {
    let cause = |error: reqwest::Error| anyhow!("{}", anyhow::Error::from(error).root_cause());
    let client = client_builder().redirect(Policy::limited(MAX_REDIRECTS)).build()?;
    let response = client
        .get(url)
        .header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8")
        .send()
        .await
        .map_err(cause)?;
    let content_type = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|it| it.to_str().ok())
        .unwrap_or_default()
        .to_lowercase();
    let (url, status) = (response.url().clone(), response.status());
    let body = read_body(response, MAX_BYTES).await.map_err(cause)?;
    Ok(Page {
        url,
        status,
        content_type,
        body: body.with_context(|| format!("it is larger than {} MiB", MAX_BYTES >> 20))?,
    })
}

impl Page {
    fn text(&self) -> Result<String> {
        let label =
            self.content_type.split_once("charset=").map_or("", |(_, label)| label.trim_matches(['"', ';']));
        let text = encoding_rs::Encoding::for_label(label.as_bytes())
            .unwrap_or(encoding_rs::UTF_8)
            .decode(&self.body)
            .0;
        file::require_text(text.as_bytes())
            .with_context(|| format!("its type is {:?}; download it with a command", self.content_type))?;
        if !self.content_type.contains("html") {
            return Ok(text.into());
        }
        // The converter recurses once for each level of nesting.
        let convert = || HtmlToMarkdown::builder().skip_tags(NOT_CONTENT.into()).build().convert(&text);
        std::thread::scope(|threads| {
            let converting =
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(threads, convert)?;
            Ok(converting.join().map_err(|_| anyhow!("its HTML cannot be read"))??)
        })
    }
}
