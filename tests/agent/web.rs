//! `web_fetch`

use serde_json::json;

use crate::support::assert_has;
use crate::support::harness::{Project, on_every_backend};
use crate::support::model::{Model, Step, call, call_events, held, reply};
use crate::support::wait_until;

const ONLINE: &[&str] = &["--yes", "--sandbox-network", "on"];

fn page(kind: &str, body: &str) -> Step {
    Step::Raw(format!("HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nConnection: close\r\n\r\n{body}"))
}

fn fetch(site: &Model, path: &str) -> Step {
    call("web_fetch", json!({"url": format!("{}{path}", site.address)}))
}

#[test]
fn a_page_comes_as_markdown_if_the_jail_has_the_network() {
    on_every_backend(|project| {
        let site = Model::new([])
            .on("/a", page("text/html", "<style>p {}</style><h1>Title</h1><script>x()</script><p>Text"));
        assert_eq!(project.results(ONLINE, [fetch(&site, "/a")])[0].trim(), "# Title\n\nText");
        let offline = &project.results(&["--yes"], [fetch(&site, "/a")])[0];
        assert!(!offline.contains("Title") && offline.contains("[sandbox: "), "{offline}");
    });
}

#[test]
fn what_cannot_be_fetched_is_an_error_and_the_task_goes_on() {
    let site = Model::new([]).on("/endless", Step::Endless("x".repeat(1 << 16))).on("/stalled", Step::Hang);
    let local = call("web_fetch", json!({"url": "file:///etc/passwd"}));
    let script = [fetch(&site, "/missing"), fetch(&site, "/endless"), fetch(&site, "/stalled"), local];
    let results = Project::new().results(&[ONLINE, &["--tool-timeout", "3"]].concat(), script);
    for (result, cause) in results.iter().zip(["404", "MiB", "timed out", "http"]) {
        assert!(result.starts_with("Error: "), "{result:.200}");
        assert_has(result, cause);
    }
}

#[test]
fn the_reads_of_one_reply_run_side_by_side() {
    let (first, release) = held(page("text/plain", "first"));
    let (slow, other) =
        (Model::new([]).otherwise(first), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let urls = [slow.address.clone(), format!("http://{}", other.local_addr().unwrap())];
    let calls = urls
        .iter()
        .enumerate()
        .map(|(at, url)| call_events(at, "web_fetch", &json!({"url": url}).to_string()));
    let (project, model) = (Project::new(), Model::new([reply(&calls.collect::<String>(), "tool_calls")]));
    let child = project.command(&model, ONLINE).spawn().unwrap();
    other.set_nonblocking(true).unwrap();
    wait_until("the second fetch starts while the first waits", || other.accept().is_ok());
    release();
    crate::support::harness::finish(child).succeeded();
    assert_eq!(model.heard("tool")[0], "first");
}
