//! Lets `gh pr create` work where a route allows `POST /repos/OWNER/NAME/pulls`.
//!
//! gh sends everything to `POST /graphql`, where the path cannot tell one repository, or a read from a merge. So its
//! three operations are known here by the words that they are made of, and are held to that repository.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use serde_json::{Value, json};

pub const MAX_BODY_BYTES: usize = 1 << 20;
const LOOKUP_WORDS: &str = "query RepositoryInfo PullRequestForBranch fragment repo on Repository User String PullRequestState \
    repository owner name parent id databaseId login sshUrl url description viewerPermission defaultBranchRef \
    hasIssuesEnabled hasWikiEnabled mergeCommitAllowed rebaseMergeAllowed squashMergeAllowed pullRequests nodes states \
    first 30 orderBy field CREATED_AT direction DESC number state baseRefName headRefName isCrossRepository headRepositoryOwner";
const CREATION_WORDS: &str =
    "mutation PullRequestCreate input CreatePullRequestInput createPullRequest pullRequest id url number";

/// The path of the REST interface beside the GraphQL one at `path`.
pub fn rest_root(path: &str) -> Option<&'static str> {
    [("/graphql", ""), ("/api/graphql", "/api/v3")]
        .into_iter()
        .find(|(known, _)| *known == path)
        .map(|(_, root)| root)
}

pub struct Operation {
    /// `OWNER/NAME`. `None` if it only asks which fields the server has.
    pub repository: Option<String>,
    /// Written anew from what was checked.
    pub body: String,
}

/// Whether the query only asks which fields some types have, as gh does with an Enterprise server.
/// `dense` is the query without spaces and commas.
fn is_introspection(dense: &str) -> bool {
    let is_name =
        |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    let is_one_type = |part: &str| {
        part.split_once(":__type(name:\"").is_some_and(|(alias, name)| is_name(alias) && is_name(name))
    };
    let Some((title, types)) = dense.split_once('{').filter(|_| dense.starts_with("query")) else {
        return false;
    };
    let parts = Vec::from_iter(types.split("\"){fields(includeDeprecated:true){name}}"));
    is_name(title)
        && parts
            .split_last()
            .is_some_and(|(last, types)| *last == "}" && types.iter().all(|it| is_one_type(it)))
}

/// The ids that GitHub has given for repositories.
#[derive(Default)]
pub struct Repositories(Mutex<HashMap<String, String>>);

impl Repositories {
    /// `None` for any other operation.
    pub fn operation_in(&self, body: &[u8]) -> Option<Operation> {
        let request: Value = serde_json::from_slice(body).ok()?;
        let (query, variables) = (request["query"].as_str()?, &request["variables"]);
        let words = Vec::from_iter(
            query
                .split(|it: char| it.is_ascii_whitespace() || "{}()[]$:!,.".contains(it))
                .filter(|it| !it.is_empty()),
        );
        let count = |word: &str| words.iter().filter(|it| **it == word).count();
        let is_made_of =
            |known: &str| words.iter().all(|word| known.split_whitespace().any(|it| it == *word));
        let dense = query.replace(|it: char| it.is_ascii_whitespace() || it == ',', "");
        if is_introspection(&dense) {
            return Some(Operation { repository: None, body: json!({ "query": query }).to_string() });
        }
        // Outside of arguments, a colon gives a field another's name.
        if dense.split(')').any(|part| part.split('(').next().is_some_and(|it| it.contains(':'))) {
            return None;
        }
        let repository = if is_made_of(CREATION_WORDS)
            && count("createPullRequest") == 1
            && dense.contains("createPullRequest(input:$input)")
        {
            let (input, known) = (&variables["input"], self.0.lock().unwrap_or_else(PoisonError::into_inner));
            known
                .get(input["repositoryId"].as_str()?)
                .filter(|_| input["headRepositoryId"].is_null())?
                .clone()
        } else if is_made_of(LOOKUP_WORDS) && count("repository") == 1 {
            let (arguments, fields) =
                dense.split_once("{repository(owner:$ownername:$")?.1.split_once("){")?;
            // A user has pull requests too, in every repository.
            let is_own_list = count("pullRequests") == usize::from(fields.starts_with("pullRequests("));
            let is_name = |it: &&str| {
                !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
            };
            let [owner, name] = ["owner", arguments].map(|key| variables[key].as_str().filter(is_name));
            is_own_list.then_some([owner?, name?].join("/"))?
        } else {
            return None;
        };
        Some(Operation {
            repository: Some(repository),
            body: json!({"query": query, "variables": variables}).to_string(),
        })
    }

    pub fn learn(&self, repository: &str, reply: &[u8]) {
        let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
        let id = reply["data"]["repository"]["id"].as_str();
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(id.map(|id| (id.into(), repository.into())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repository_of(query: &str, variables: &Value) -> Option<String> {
        let known = Repositories::default();
        known.learn("acme/app", br#"{"data": {"repository": {"id": "R_1"}}}"#);
        known
            .operation_in(json!({"query": query, "variables": variables}).to_string().as_bytes())
            .map(|it| it.repository.unwrap_or_default())
    }

    #[test]
    fn a_lookup_reads_one_repository() {
        let variables = json!({"owner": "acme", "name": "app", "repo": "other"});
        let lookup = |body: &str| {
            repository_of(
                &format!("query RepositoryInfo($owner: String!, $name: String!) {{ {body} }}"),
                &variables,
            )
        };
        assert_eq!(lookup("repository(owner: $owner, name: $name) { id }").unwrap(), "acme/app");
        assert_eq!(lookup("repository(owner: $owner, name: $repo) { id }").unwrap(), "acme/other");
        for body in [
            "viewer { login }",
            "repository(owner: $name, name: $owner) { id }",
            "repository(owner: $owner, name: \"other\") { id }",
            "repository(owner: $owner, name: $name) { id: description }",
            "repository(owner: $owner, name: $name) { owner { repository(name: $repo) { id } } }",
            "repository(owner: $owner, name: $name) { owner { ...on User { pullRequests(first: 30) { nodes { url } } } } }",
        ] {
            assert_eq!(lookup(body), None, "{body}");
        }
    }

    #[test]
    fn the_schema_can_be_asked_for_and_nothing_beside_it() {
        let query = |more: &str| {
            format!(
                "query Issue_fields{{Issue: __type(name: \"Issue\"){{fields(includeDeprecated: true){{name}}}}{more}}}"
            )
        };
        assert_eq!(
            ["", " viewer{login}"].map(|more| repository_of(&query(more), &json!({}))),
            [Some(String::new()), None]
        );
    }

    #[test]
    fn a_pull_request_goes_only_to_a_repository_that_was_looked_up() {
        let create = |field: &str, id: &str| {
            let query = format!(
                "mutation PullRequestCreate($input: CreatePullRequestInput!) {{ {field}(input: $input) {{ pullRequest {{ url }} }} }}"
            );
            repository_of(&query, &json!({"input": {"repositoryId": id}}))
        };
        assert_eq!(create("createPullRequest", "R_1").unwrap(), "acme/app");
        assert_eq!([create("createPullRequest", "R_2"), create("mergePullRequest", "R_1")], [None, None]);
    }
}
