//! Pushes: from the jail into the remote's mirror, and from there to the remote.
//!
//! Nothing here is forced unless a person has said so, so the user's git refuses whatever is no fast-forward of
//! what the remote has at that moment.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek};

use anyhow::{Result, ensure};

use super::Call;
use super::fetch::described;
use super::mirror::MirrorJail;
use super::process::input;
use super::question::{GitAnswer, GitQuestion};
use super::remotes::Remote;
use super::users_git::REMOTE;
use super::wire::{ObjectFormat, Push, Reply, Update};
use crate::broker::explain::Ruling;
use crate::broker::run_record::Pushed;
use crate::broker::settings::{BranchPattern, PushKind};

const MAX_UPDATES: usize = 100;
const MAX_PACK_BYTES: u64 = 8 << 30;
const MAX_COMMITS_SHOWN: usize = 20;

struct Judged<'a> {
    update: &'a Update,
    old: Option<String>,
    kind: PushKind,
    /// Why it is not pushed.
    refusal: Option<String>,
}

impl Judged<'_> {
    fn name(&self) -> &str {
        let name = self.update.name.as_str();
        name.strip_prefix("refs/heads/").unwrap_or(name)
    }
}

impl Call<'_> {
    pub(super) fn list_for_push(
        &self,
        remote: &Remote,
        format: ObjectFormat,
        is_shallow: bool,
    ) -> Result<Reply> {
        self.service.state().listed.remove(&remote.url);
        let refs = self.may_fetch().then(|| self.refs_of(remote)).transpose()?;
        let may_list_mirror = self.may_fetch() || self.service.person.is_some();
        let mirrored = may_list_mirror
            .then(|| self.mirror_of(remote, format, is_shallow))
            .transpose()?
            .map(|it| it.kept());
        Ok(Reply::ForPush { refs, mirrored: mirrored.unwrap_or_default() })
    }

    fn refs_of(&self, remote: &Remote) -> Result<BTreeMap<String, String>> {
        if let Some(refs) = self.service.state().listed.get(&remote.url) {
            return Ok(refs.clone());
        }
        let arguments = ["ls-remote", "--refs", "--heads", "--tags", REMOTE];
        let listed =
            self.users_git((remote, &self.empty_mirror()?), &arguments, input(""), None)?.output()?;
        let refs = BTreeMap::from_iter(
            listed.lines().filter_map(|it| it.split_once('\t')).map(|(id, name)| (name.into(), id.into())),
        );
        self.service.state().listed.insert(remote.url.clone(), refs.clone());
        Ok(refs)
    }

    pub(super) fn push(&mut self, remote: &Remote, push: &Push) -> Result<Reply> {
        ensure!(push.updates.len() <= MAX_UPDATES, "a push may have {MAX_UPDATES} refs at most");
        ensure!(
            push.updates.iter().all(|it| it.name.as_str().starts_with("refs/")),
            "a ref needs its full name"
        );
        let mut all = Vec::from_iter(push.updates.iter().map(|update| {
            let kind = PushKind::of(update.name.as_str(), update.new.is_some());
            Judged { update, old: None, kind, refusal: None }
        }));
        let can_ask = self.service.person.is_some() && self.service.git.remotes.spec.can_push();
        let mut messages = String::new();
        if all.iter().any(|it| self.is_permitted(it) && (can_ask || self.is_granted(remote, it))) {
            messages = self.receive_and_push(remote, push, &mut all)?;
        } else {
            all.iter_mut().for_each(|it| self.refuse(remote, it, false));
        }
        let results = all.into_iter().map(|it| it.refusal.map_or(Ok(it.old), Err)).collect();
        Ok(Reply::Pushed { results, messages })
    }

    /// Returns what the remote has printed.
    fn receive_and_push(&mut self, remote: &Remote, push: &Push, all: &mut [Judged<'_>]) -> Result<String> {
        // A partial clone fetches while it packs, so the mirror must not be locked until the pack is whole.
        let mut pack = Box::new(tempfile::tempfile_in(&self.service.git.run)?);
        let size = io::copy(&mut self.body()?.take(MAX_PACK_BYTES + 1), &mut pack)?;
        ensure!(size <= MAX_PACK_BYTES, "a push may have {} GiB at most", MAX_PACK_BYTES >> 30);
        pack.rewind()?;
        let mirror = self.mirror_of(remote, push.format, !push.shallow.is_empty())?;
        if !push.shallow.is_empty() {
            mirror.add_shallow(&push.shallow)?;
        }
        let (jail, refs, turn) = (self.jail_for(&mirror)?, self.refs_of(remote)?, mirror.lock()?);
        // This works out each object's id from its contents, so the history cannot be forged.
        jail.git(&["index-pack", "--stdin", "--fix-thin"], pack, None)?.output()?;
        let tips: String =
            push.updates.iter().flat_map(|it| &it.new).map(|it| format!("{}\n", it.as_str())).collect();
        jail.git(&["rev-list", "--objects", "--quiet", "--stdin", "--not", "--all"], input(tips), None)?
            .output()?;
        for judged in all.iter_mut() {
            let Update { name, new, may_force, lease } = judged.update;
            new.iter().try_for_each(|new| mirror.keep(&format!("pushed {}", name.as_str()), new))?;
            judged.old = refs.get(name.as_str()).cloned();
            if let Some((old, new)) =
                judged.old.as_ref().zip(new.as_ref()).filter(|(old, new)| *old != new.as_str())
                && !jail.git(&["merge-base", "--is-ancestor", old, new.as_str()], input(""), None)?.succeeded
            {
                judged.kind = PushKind::Forced;
                judged.refusal = (!may_force).then(|| "non-fast forward".into());
            }
            if lease.as_ref().is_some_and(|lease| {
                lease.trim_start_matches('0')
                    != judged.old.as_deref().unwrap_or_default().trim_start_matches('0')
            }) {
                judged.refusal = Some("stale info".into());
            }
        }
        drop(turn);
        self.approve(remote, all, &jail, &refs)?;
        if push.is_atomic && all.iter().any(|it| it.refusal.is_some()) {
            all.iter_mut().for_each(|it| _ = it.refusal.get_or_insert_with(|| "atomic push failed".into()));
        }

        let mut approved = Vec::from_iter(all.iter_mut().filter(|it| it.refusal.is_none()));
        if approved.is_empty() {
            return Ok(String::new());
        } else if !push.is_dry_run {
            self.push_lfs_objects(remote)?;
        }
        let mut arguments = Vec::from(
            [
                "push",
                "--porcelain",
                "--no-verify",
                "--no-follow-tags",
                "--no-signed",
                "--no-recurse-submodules",
            ]
            .map(String::from),
        );
        arguments.extend(
            [(push.is_dry_run, "--dry-run"), (push.is_atomic, "--atomic")]
                .iter()
                .filter(|it| it.0)
                .map(|it| it.1.into()),
        );
        let overwrites =
            approved.iter().filter(|it| matches!(it.kind, PushKind::Forced | PushKind::Deletion));
        arguments.extend(overwrites.map(|it| {
            format!(
                "--force-with-lease={}:{}",
                it.update.name.as_str(),
                it.old.as_deref().unwrap_or_default()
            )
        }));
        arguments.push(REMOTE.into());
        arguments.extend(approved.iter().map(|it| {
            format!("{}:{}", it.update.new.as_ref().map_or("", |it| it.as_str()), it.update.name.as_str())
        }));
        let _turn = mirror.lock()?;
        self.service.state().listed.remove(&remote.url);
        let pushed = self.users_git(
            (remote, &mirror),
            &Vec::from_iter(arguments.iter().map(String::as_str)),
            input(""),
            None,
        )?;
        for judged in &mut approved {
            judged.refusal = failure_in(&pushed.output, judged.update.name.as_str());
            if judged.refusal.is_none() && !push.is_dry_run {
                let (name, old, new) = (
                    judged.update.name.as_str().into(),
                    judged.old.clone(),
                    judged.update.new.as_ref().map(|it| it.as_str().into()),
                );
                self.service.reports.note_push(Pushed { remote: remote.shown(), name, old, new });
            }
        }
        self.tidy(remote, &mirror)?;
        // The jail's git prints its own summary and advice.
        let is_news = |line: &&str| !line.starts_with("hint:") && !line.starts_with("error: failed to push");
        Ok(pushed.errors.lines().filter(is_news).map(|line| format!("{line}\n")).collect())
    }

    fn is_permitted(&self, judged: &Judged<'_>) -> bool {
        self.service.git.remotes.spec.is_permitted(|policy| policy.allows_push(judged.name(), judged.kind))
    }

    fn is_granted(&self, remote: &Remote, judged: &Judged<'_>) -> bool {
        let git = &self.service.git;
        let covers = git.grants().covers(judged.name(), judged.kind)
            || self.service.state().granted.covers(judged.name(), judged.kind);
        covers && remote.is_own() && git.remotes.spec.can_push()
    }

    /// Refuses each update that neither a grant nor a person allows.
    fn approve(
        &self,
        remote: &Remote,
        all: &mut [Judged<'_>],
        jail: &MirrorJail<'_>,
        refs: &BTreeMap<String, String>,
    ) -> Result<()> {
        for judged in all.iter_mut().filter(|it| it.refusal.is_none() && !self.is_permitted(it)) {
            self.refuse(remote, judged, false);
        }
        let mut open =
            Vec::from_iter(all.iter_mut().filter(|it| it.refusal.is_none() && !self.is_granted(remote, it)));
        let mut answer = None;
        if !open.is_empty() && self.service.person.is_some() {
            let mut details = Vec::new();
            for judged in &open {
                details.push(format!("{}: {}", judged.name(), judged.kind.describe(judged.old.is_some())));
                details.extend(new_commits(judged, jail, refs)?);
            }
            let waiting = self.service.state().lfs_objects.get(&remote.url).map_or(0, |it| it.len());
            details.extend((waiting > 0).then(|| format!("and {waiting} LFS objects")));
            let names = Vec::from_iter(open.iter().map(|it| it.name()));
            let can_last = remote.is_own() && open.iter().all(|it| it.kind == PushKind::Branch);
            let lasting = can_last.then(|| format!("fetching, and pushes to {}", names.join(", ")));
            let remember = || {
                let patterns =
                    names.iter().filter(|_| can_last).flat_map(|name| name.parse::<BranchPattern>());
                self.service.state().granted.push.extend(patterns);
            };
            answer = self.ask(GitQuestion { remote: described(remote), details, lasting }, || true, remember);
        }
        if answer.is_none_or(|it| it == GitAnswer::No) {
            open.iter_mut().for_each(|it| self.refuse(remote, it, answer.is_some()));
        }
        Ok(())
    }

    fn refuse(&self, remote: &Remote, judged: &mut Judged<'_>, was_declined: bool) {
        let kind = match () {
            () if !self.is_permitted(judged) => PushKind::Managed,
            () if !self.service.git.remotes.spec.can_push() => PushKind::FromHere,
            () if !remote.is_own() => PushKind::Submodule,
            () => judged.kind,
        };
        let ruling = Ruling::on_refused_push(judged.name(), &remote.shown(), kind, was_declined);
        let remedy = ruling.remedy().map(|remedy| format!("; to allow it: {remedy}")).unwrap_or_default();
        judged.refusal = Some(format!("the sandbox refuses it: {}{remedy}", ruling.rule));
        self.service.reports.refuse(ruling, None);
    }
}

/// A line for each of the latest commits that the remote lacks.
fn new_commits(
    judged: &Judged<'_>,
    jail: &MirrorJail<'_>,
    refs: &BTreeMap<String, String>,
) -> Result<Vec<String>> {
    let Some(new) = &judged.update.new else { return Ok(Vec::new()) };
    let known: String = judged
        .old
        .as_ref()
        .map_or_else(|| Vec::from_iter(refs.values()), |old| vec![old])
        .iter()
        .map(|id| format!("^{id}\n"))
        .collect();
    let arguments = ["log", "--format=  %h %<(100,trunc)%s", "--ignore-missing", "--stdin", new.as_str()];
    let listed = jail.git(&arguments, input(known), None)?.output()?;
    let mut lines = Vec::from_iter(listed.lines().take(MAX_COMMITS_SHOWN).map(|it| it.trim_end().to_owned()));
    let more = listed.lines().count() - lines.len();
    lines.extend((more > 0).then(|| format!("  and {more} more")));
    Ok(lines)
}

/// `report` has a line `FLAG\tFROM:TO\tSUMMARY (REASON)` for each ref that git has tried.
fn failure_in(report: &str, name: &str) -> Option<String> {
    let lines =
        report.lines().filter_map(|line| <[&str; 3]>::try_from(Vec::from_iter(line.splitn(3, '\t'))).ok());
    match lines.into_iter().find(|[_, refs, _]| refs.split_once(':').is_some_and(|(_, to)| to == name)) {
        Some(["!", _, summary]) => Some(
            summary
                .split_once('(')
                .map_or(summary, |(_, why)| why.trim_end_matches(')'))
                .replace("non-fast-forward", "non-fast forward"),
        ),
        Some(_) => None,
        None => Some("the push did not reach the remote".into()),
    }
}
