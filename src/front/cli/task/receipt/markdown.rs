//! A receipt for a CI job's page. All that a model or a repository may have chosen stands in a code block.

use serde_json::Value;

use crate::base::text::{fence_for, inert};

/// GitHub shows 1 MiB.
const MAX_LINES: usize = 100;
const MAX_LINE_CHARS: usize = 300;

pub fn of(receipt: &Value) -> String {
    let text = |pointer: &str| receipt.pointer(pointer).map(plain).unwrap_or_default();
    let list = |name: &str, line: &dyn Fn(&Value) -> String| {
        Vec::from_iter(receipt[name].as_array().into_iter().flatten().map(line))
    };
    let lines = |pointer: &str| Vec::from_iter(text(pointer).lines().map(String::from));
    let outcome = match (receipt["reason"].as_str().unwrap_or_default(), receipt["check"].is_null()) {
        ("done", false) => "verified".into(),
        ("done", true) => "done, with no check".into(),
        (reason, _) => format!("failed ({reason})"),
    };
    let jail = if receipt["backend"].is_null() {
        "NONE".into()
    } else {
        format!("{}, network {}", text("/backend"), text("/policy/network"))
    };
    let mut page = format!(
        "## autohand: {outcome}\n\n| Exit status | Jail | Tokens in | Tokens out | Seconds |\n|---|---|---|---|---|\n| {} | {jail} | {} | {} | {} |\n",
        text("/exit_code"),
        text("/usage/input_tokens"),
        text("/usage/output_tokens"),
        text("/seconds"),
    );

    let mut check = lines("/check/output");
    check.drain(..check.len().saturating_sub(MAX_LINES / 4));
    check.splice(..0, receipt["check"].is_object().then(|| format!("$ {}", text("/check/command"))));
    let verdict = if receipt["check"]["passed"] == true { "passed" } else { "failed" };
    let mut changes = list("changes", &|it| {
        let marks = [("test", "[test] "), ("runs_on_host", "[runs on the host] ")]
            .into_iter()
            .filter(|(key, _)| it[key] == true);
        format!("{:8} {}{}", plain(&it["change"]), String::from_iter(marks.map(|(_, mark)| mark)), it["path"])
    });
    // The marked ones must not be among those that are cut off.
    changes.sort_by_key(|line| !line[9..].starts_with('['));
    let mut hosts = list("hosts", &plain);
    hosts.extend(
        (receipt["hosts_may_be_incomplete"] == true)
            .then(|| "(and any that were reached without the proxy)".into()),
    );
    let policy =
        receipt["policy"].as_object().into_iter().flatten().filter(|(_, it)| {
            !it.is_null() && **it != false && it.as_array().is_none_or(|it| !it.is_empty())
        });
    for (heading, lines) in [
        ("Error", lines("/error")),
        (&*format!("The check {verdict}, at try {}", text("/check/attempt")), check),
        ("Changed files", [changes, list("change_notes", &plain)].concat()),
        (
            "Pushes",
            list("pushes", &|it| {
                format!("{} of {}: {} -> {}", plain(&it["name"]), plain(&it["remote"]), it["old"], it["new"])
            }),
        ),
        ("Hosts reached", hosts),
        ("Run outside the jail", list("outside", &plain)),
        (
            "Denied",
            [
                list("denials", &|it| format!("{} {}", plain(&it["action"]), plain(&it["target"]))),
                list("denied_calls", &plain),
            ]
            .concat(),
        ),
        ("The model's answer", lines("/answer")),
        ("Policy", policy.map(|(key, value)| format!("{key}: {value}")).collect()),
    ] {
        if !lines.is_empty() {
            page += &format!("\n### {heading}\n\n{}", code_block(&lines));
        }
    }
    page
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Its fence is longer than any run of backticks in it.
fn code_block(lines: &[String]) -> String {
    let shorten = |line: &String| {
        inert(line)
            .replace('\n', "\\n")
            .replace('\r', "\\r")
            .chars()
            .take(MAX_LINE_CHARS)
            .chain(['\n'])
            .collect::<String>()
    };
    let mut body: String = lines.iter().take(MAX_LINES).map(shorten).collect();
    body.extend(
        (lines.len() > MAX_LINES)
            .then(|| format!("and {} more lines, which the receipt has\n", lines.len() - MAX_LINES)),
    );
    let fence = fence_for(&body);
    format!("{fence}text\n{body}{fence}\n")
}
