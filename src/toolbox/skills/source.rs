//! Fetches a skill from a git repository. Nothing is checked out, so no hook or filter can run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::bundle::{self, Bundle, BundleEntry, SizeCounter};
use super::manifest;
use crate::base::host::Host;
use crate::base::scrub::secret;
use crate::base::stop::Stop;
use crate::broker::guard::RUN_NOTHING;
use crate::broker::store::RunFolder;
use crate::tools::Capture;

const DEFAULT_REF: &str = "main";
const MAX_SKILLS: usize = 500;
const MAX_DOWNLOAD_BYTES: u64 = 500 << 20;
/// For one run of git. A small download can expand into a listing of any length.
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const MAX_STDERR_BYTES: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(600);
/// Not `ext` or a remote helper, which run a program that the address names.
const PROTOCOLS: &str = "https:http:ssh:git:file";
/// A hook or an alias of the user's may have started autohand with these set.
const REPOSITORY_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"];

/// It may come from a project's lock file, so every part is distrusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkillSource {
    pub url: String,
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// The skill's folder in the repository. Empty for its root.
    pub path: String,
}

impl SkillSource {
    pub fn parse(text: &str, path: &str) -> Result<Self> {
        let text = text.trim();
        // An `@` before the repository's path is a login's, and one that starts a name is a scope's.
        let start = match text.split_once("://") {
            Some((scheme, rest)) => scheme.len() + 3 + rest.find('/').unwrap_or(rest.len()),
            None => text.find(':').filter(|colon| !text[..*colon].contains('/')).unwrap_or(0),
        };
        let at =
            text.match_indices('@').map(|(at, _)| at).find(|at| *at > start && !text[..*at].ends_with('/'));
        let (url, reference) = match at.filter(|_| !Path::new(text).is_dir()) {
            Some(at) => (&text[..at], Some(text[at + 1..].to_owned())),
            None => (text, None),
        };
        ensure!(
            secret::is_clean(url.as_bytes()),
            "the address holds a login, which the lock file would publish; let git's credential helper supply it"
        );
        let local =
            Path::new(url).canonicalize().ok().and_then(|path| path.into_os_string().into_string().ok());
        let names: Vec<&str> = path.trim().split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        let names = names.strip_suffix(&[manifest::FILE_NAME]).unwrap_or(&names);
        Ok(Self { url: local.unwrap_or_else(|| url.into()), reference, path: names.join("/") })
    }

    /// The last name of its folder, or else of its repository.
    pub fn name(&self) -> &str {
        let place = if self.path.is_empty() { self.repository() } else { &self.path };
        place.rsplit(['/', ':']).next().unwrap_or(place)
    }

    /// Whether both are one skill, at whatever version.
    pub fn is_same_skill(&self, other: &Self) -> bool {
        (self.repository(), &self.path) == (other.repository(), &other.path)
    }

    fn repository(&self) -> &str {
        self.url.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/')
    }
}

/// The user's git, with their logins, in an empty repository of its own.
pub struct Fetcher<'a> {
    program: PathBuf,
    host: &'a Host,
    scratch: RunFolder,
    stop: Stop,
}

/// One commit of a repository.
pub struct Fetched<'a> {
    pub git: Fetcher<'a>,
    pub commit: String,
}

impl Fetched<'_> {
    pub fn skill(&self, source: &SkillSource) -> Result<Bundle> {
        self.git.read_tree(&self.list(source, "-l")?)
    }

    /// Each folder at or below that of `source` which has a `SKILL.md`, and lies in no other such folder.
    pub fn skills_in(&self, source: &SkillSource) -> Result<Vec<SkillSource>> {
        let listing = self.list(source, "--name-only")?;
        let files =
            listing.split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok()).map(Path::new);
        let manifests =
            files.filter(|it| it.file_name().is_some_and(|it| it.eq_ignore_ascii_case(manifest::FILE_NAME)));
        let mut folders = Vec::from_iter(manifests.filter_map(Path::parent));
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        ensure!(
            folders.len() <= MAX_SKILLS,
            "it has more than {MAX_SKILLS} skills; name a folder with --path"
        );
        let path = |folder: &Path| format!("{}/{}", source.path, folder.display()).trim_matches('/').into();
        Ok(folders.into_iter().map(|folder| SkillSource { path: path(folder), ..source.clone() }).collect())
    }

    /// The files below `source` whose paths are wanted.
    pub fn files(&self, source: &SkillSource, is_wanted: impl Fn(&str) -> bool) -> Result<Bundle> {
        let listing = self.list(source, "-l")?;
        let is_kept = |line: &&[u8]| {
            let parts =
                str::from_utf8(line).ok().and_then(|line| line.trim_end_matches('\0').split_once('\t'));
            parts.is_some_and(|(facts, path)| facts.starts_with("100") && is_wanted(path))
        };
        self.git
            .read_tree(&Vec::from_iter(listing.split_inclusive(|byte| *byte == 0).filter(is_kept)).concat())
    }

    fn list(&self, source: &SkillSource, option: &str) -> Result<Vec<u8>> {
        let listing =
            self.git.run(&["ls-tree", "-r", option, "-z", &format!("{}:{}", self.commit, source.path)], b"");
        listing.with_context(|| format!("cannot list the folder {:?} of {}", source.path, source.url))
    }
}

impl<'a> Fetcher<'a> {
    /// Fetches the commit that the source names now.
    pub fn fetch(program: &Path, host: &'a Host, source: &SkillSource, stop: &Stop) -> Result<Fetched<'a>> {
        let git = Self::new(program, host, "sha1", stop)?;
        let error = match git.fetch_commit(source) {
            Ok(commit) => return Ok(Fetched { git, commit }),
            Err(error) => error,
        };
        // A repository takes only objects of its own hash, and a remote shows its hash in its ids.
        let refs = git.run(&["ls-remote", "--", &source.url, "HEAD", DEFAULT_REF], b"").unwrap_or_default();
        if refs.iter().position(|byte| *byte == b'\t') != Some(64) {
            return Err(error);
        }
        let git = Self::new(program, host, "sha256", stop)?;
        Ok(Fetched { commit: git.fetch_commit(source)?, git })
    }

    fn new(program: &Path, host: &'a Host, hash: &str, stop: &Stop) -> Result<Self> {
        let git =
            Self { program: program.into(), host, scratch: RunFolder::create(host)?, stop: stop.clone() };
        git.run(&["init", "--quiet", "--bare", "--template=", "--object-format", hash, "."], b"")?;
        Ok(git)
    }

    fn fetch_commit(&self, source: &SkillSource) -> Result<String> {
        let wanted = source.reference.as_deref().unwrap_or(DEFAULT_REF);
        let is_name =
            !wanted.is_empty() && !wanted.starts_with(['-', '+', '^']) && !wanted.contains([':', '*']);
        ensure!(is_name, "{wanted:?} is not a branch, a tag or a commit");
        ensure!(!source.path.split('/').any(|name| name == ".."), "--path must stay inside the repository");
        let fetch = |name| {
            self.run(
                &[
                    "fetch",
                    "--quiet",
                    "--depth=1",
                    "--no-tags",
                    "--no-recurse-submodules",
                    "--",
                    &source.url,
                    name,
                ],
                b"",
            )
        };
        let is_short_id = (4..40).contains(&wanted.len()) && wanted.chars().all(|it| it.is_ascii_hexdigit());
        match fetch(wanted) {
            Err(error) if is_short_id => Err(error.context("a commit must be given with all its digits")),
            Err(error) if source.reference.is_none() => fetch("HEAD").map_err(|_| error),
            fetched => fetched,
        }
        .with_context(|| format!("cannot fetch {wanted} from {}", source.url))?;
        Ok(String::from_utf8(self.run(&["rev-parse", "FETCH_HEAD^{commit}"], b"")?)?.trim().into())
    }

    fn read_tree(&self, listing: &[u8]) -> Result<Bundle> {
        let (mut wanted, mut counter) = (Vec::new(), SizeCounter::default());
        for line in str::from_utf8(listing).context("it has a name that is not UTF-8")?.split_terminator('\0')
        {
            let (facts, path) = line.split_once('\t').context("git's listing is not understood")?;
            match facts.split_whitespace().collect::<Vec<_>>()[..] {
                _ if bundle::is_ignored(path) => {}
                [mode, "blob", id, size] => {
                    counter.add(size.parse()?)?;
                    wanted.push((path, mode, id, size.parse::<usize>()?));
                }
                _ => bail!("{path:?} is a submodule, which cannot be pinned with the skill"),
            }
        }
        let ids: String = wanted.iter().map(|(_, _, id, _)| format!("{id}\n")).collect();
        // With an empty header, each object is its bytes between two line breaks.
        let objects = self.run(&["cat-file", "--batch="], ids.as_bytes())?;
        let (mut rest, mut entries) = (&objects[..], BTreeMap::new());
        for (path, mode, _, size) in wanted {
            let (object, after) = rest.split_at_checked(size + 2).context("git's answer is cut short")?;
            let bytes = object[1..=size].to_vec();
            let entry = match mode {
                "120000" => BundleEntry::Link(String::from_utf8(bytes)?),
                _ => BundleEntry::File { bytes, is_executable: mode == "100755" },
            };
            entries.insert(path.into(), entry);
            rest = after;
        }
        entries.try_into()
    }

    /// A summary, and then the changed lines.
    pub fn difference(&self, old: &Bundle, new: &Bundle) -> Result<String> {
        old.write(&self.scratch.path().join("old"))?;
        new.write(&self.scratch.path().join("new"))?;
        let options = "diff --no-index --no-ext-diff --no-textconv --no-color --no-prefix --text --stat --summary --patch old new";
        let shown = self.command().args(options.split(' ')).output().context("cannot run git")?;
        Ok(String::from_utf8_lossy(&shown.stdout).into_owned())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(&self.host.env).env("GIT_ALLOW_PROTOCOL", PROTOCOLS);
        REPOSITORY_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        let settings = ["safe.bareRepository=all", "fetch.unpackLimit=1", "maintenance.auto=false"];
        command
            .current_dir(self.scratch.path())
            .args(RUN_NOTHING)
            .args(settings.iter().flat_map(|setting| ["-c", setting]));
        command
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let new_file = |contents: &[u8]| {
            let file = tempfile::tempfile_in(self.scratch.path());
            let file = file.and_then(|file| file.write_all_at(contents, 0).map(|()| file));
            file.with_context(|| format!("cannot write in {}", self.scratch.path().display()))
        };
        // A pipe, since on a full disk git could not write its error to a file.
        let (error_output, stderr) = Capture::start(MAX_STDERR_BYTES)?;
        let (mut command, mut stdout) = (self.command(), new_file(b"")?);
        command.args(arguments).stdin(new_file(input)?).stdout(stdout.try_clone()?).stderr(stderr);
        let (mut child, started) = (command.spawn().context("cannot run git")?, Instant::now());
        loop {
            let status = child.try_wait()?;
            if let Err(error) = self.check_limits(&stdout, started) {
                child.kill().and_then(|()| child.wait())?;
                return Err(error);
            }
            match status {
                Some(status) if status.success() => break,
                Some(_) => bail!("{}", error_output.take().trim()),
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        let mut bytes = Vec::new();
        stdout.rewind().and_then(|()| stdout.read_to_end(&mut bytes))?;
        Ok(bytes)
    }

    fn check_limits(&self, stdout: &File, started: Instant) -> Result<()> {
        self.stop.check()?;
        let packs = self.scratch.path().join("objects/pack").read_dir().into_iter().flatten().flatten();
        let fetched: u64 = packs.filter_map(|pack| pack.metadata().ok()).map(|pack| pack.len()).sum();
        let printed = stdout.metadata()?.len();
        ensure!(
            fetched <= MAX_DOWNLOAD_BYTES,
            "git fetched more than {} MiB, which is the limit",
            MAX_DOWNLOAD_BYTES >> 20
        );
        ensure!(
            printed <= MAX_OUTPUT_BYTES,
            "git printed more than {} MiB, which is the limit",
            MAX_OUTPUT_BYTES >> 20
        );
        ensure!(
            started.elapsed() <= TIMEOUT,
            "git took more than {} s, which is the limit",
            TIMEOUT.as_secs()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_is_told_from_a_login_and_a_scope() {
        for (text, url, reference, name) in [
            ("https://a.test/u/skills.git@v1.2", "https://a.test/u/skills.git", Some("v1.2"), "skills"),
            ("git@a.test:u/r.git", "git@a.test:u/r.git", None, "r"),
            ("git@a.test:r.git@feature/x@2", "git@a.test:r.git", Some("feature/x@2"), "r"),
            ("ssh://git@a.test/@scope/r/", "ssh://git@a.test/@scope/r/", None, "r"),
        ] {
            let source = SkillSource::parse(text, "").unwrap();
            assert_eq!(
                (source.url.as_str(), source.reference.as_deref(), source.name()),
                (url, reference, name)
            );
        }
        assert_eq!(SkillSource::parse("https://a.test/r", "./a/review/SKILL.md").unwrap().name(), "review");
        assert!(SkillSource::parse("https://me:word@a.test/r", "").is_err());
    }
}
