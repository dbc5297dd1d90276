//! Fetches: from the remote into its mirror, and from there to the jail.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::Call;
use super::mirror::GitMirror;
use super::process::input;
use super::question::{GitAnswer, GitQuestion};
use super::remotes::{self, Remote, RemoteKind, local_path, without_login};
use super::users_git::REMOTE;
use super::wire::{NamedRemote, ObjectFormat, RefName, Reply};
use crate::broker::ManagedPolicy;
use crate::broker::explain::Ruling;

/// How many repositories are searched for the one that names a submodule.
const MAX_PARENTS: usize = 50;

impl Call<'_> {
    /// `None` if the host is not the way to it.
    pub(super) fn find_remote(&self, named: &NamedRemote, is_for_push: bool) -> Result<Option<Remote>> {
        let git = &self.service.git;
        let is_served = |remote: &Remote| git.remotes.is_through_host(&remote.url);
        if !named.is_submodule {
            let of_kind = |kind| {
                Vec::from_iter(git.remotes.own.iter().filter(|it| it.name == named.name && it.kind == kind))
            };
            let for_push = Some(of_kind(RemoteKind::Push)).filter(|it| is_for_push && !it.is_empty());
            let urls = for_push.unwrap_or_else(|| of_kind(RemoteKind::Fetch));
            // The jail's git may know the URL in another form, by `insteadOf`.
            let chosen = urls
                .iter()
                .find(|it| it.has_url(&named.url))
                .or(urls.first().filter(|_| urls.len() == 1 || !is_for_push));
            return Ok(chosen.copied().cloned().filter(is_served));
        }
        if !git.remotes.is_through_host(&named.url) {
            return Ok(None);
        }
        let listed = self.service.state().submodules.clone();
        let mut known = [git.remotes.own.clone(), git.remotes.submodules(), listed].concat();
        for searched in 0..=MAX_PARENTS {
            if let Some(found) = known.iter().find(|it| !it.is_own() && it.has_url(&named.url)) {
                return Ok(Some(found.clone()).filter(is_served));
            }
            let Some(parent) = known.get(searched).cloned() else { break };
            if parent.kind != RemoteKind::Push && is_served(&parent) {
                self.require_fetching(&parent)?;
                let mut more = self.submodules_of(&parent).unwrap_or_default();
                more.retain(|it| !known.contains(it));
                self.service.state().submodules.extend(more.clone());
                known.extend(more);
            }
        }
        Ok(None)
    }

    /// Those on its default branch. The workspace's `.gitmodules` does not count, since a jail may have written it.
    fn submodules_of(&self, parent: &Remote) -> Result<Vec<Remote>> {
        let head = self
            .users_git((parent, &self.empty_mirror()?), &["ls-remote", REMOTE, "HEAD"], input(""), None)?
            .output()?;
        let format = ObjectFormat::of(head.split('\t').next().unwrap_or_default());
        self.fetch(parent, &["HEAD".to_owned().try_into()?], format)?;
        let (mirror, file) =
            (self.mirror_of(parent, format, false)?, format!("{}:.gitmodules", GitMirror::ref_for("HEAD")));
        let text = self.jail_for(&mirror)?.git(&["cat-file", "blob", &file], input(""), None)?.output()?;
        // A server must not be able to name the user's other repositories.
        let may_name = |url: &String| local_path(url).is_none() || local_path(&parent.url).is_some();
        let urls =
            remotes::listed_in(text.as_bytes(), &parent.url).into_iter().map(|(_, url)| url).filter(may_name);
        Ok(urls.map(|url| remotes::submodule(&url, RemoteKind::Listed)).collect())
    }

    pub(super) fn may_fetch(&self) -> bool {
        self.service.git.grants().fetches() || self.service.state().granted.fetches()
    }

    pub(super) fn require_fetching(&self, remote: &Remote) -> Result<()> {
        if self.may_fetch() {
            return Ok(());
        }
        let question =
            GitQuestion { remote: described(remote), details: Vec::new(), lasting: Some("fetching".into()) };
        let managed = self.service.git.remotes.spec.managed().map(Arc::as_ref);
        let ask = || self.ask(question, || !self.may_fetch(), || self.service.state().granted.fetch = true);
        let answer = managed.is_none_or(ManagedPolicy::allows_fetching).then(ask).flatten();
        if answer.is_some() && self.may_fetch() {
            return Ok(());
        }
        let ruling = Ruling::on_refused_fetch(remote.shown(), answer == Some(GitAnswer::No)).under(managed);
        self.service.reports.refuse(ruling.clone(), None);
        bail!("{ruling}")
    }

    pub(super) fn list(&self, remote: &Remote) -> Result<Reply> {
        self.require_fetching(remote)?;
        let listed = self.users_git(
            (remote, &self.empty_mirror()?),
            &["ls-remote", "--symref", REMOTE],
            input(""),
            None,
        )?;
        listed.output().map(Reply::Refs)
    }

    pub(super) fn fetch(&self, remote: &Remote, names: &[RefName], format: ObjectFormat) -> Result<Reply> {
        self.require_fetching(remote)?;
        let mirror = self.mirror_of(remote, format, false)?;
        let refspec = |name: &RefName| format!("+{}:{}\n", name.as_str(), GitMirror::ref_for(name.as_str()));
        let refspecs = std::collections::BTreeSet::from_iter(names.iter().map(refspec));
        let arguments =
            ["fetch", "--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--stdin", REMOTE];
        let _turn = mirror.lock()?;
        self.users_git((remote, &mirror), &arguments, input(String::from_iter(refspecs)), None)?.output()?;
        self.tidy(remote, &mirror).map(|()| Reply::Done)
    }

    pub(super) fn upload(&mut self, remote: &Remote, format: ObjectFormat) -> Result<()> {
        self.require_fetching(remote)?;
        let (mirror, wants) = (self.mirror_of(remote, format, false)?, Box::new(self.body()?));
        let jail = self.jail_for(&mirror)?;
        self.start_stream()?;
        let arguments = [
            "-c",
            "uploadpack.allowAnySHA1InWant=true",
            "-c",
            "uploadpack.allowFilter=true",
            "upload-pack",
            ".",
        ];
        jail.git(&arguments, wants, Some(&mut { self.client })).map(drop)
    }

    /// Each fetch and push leaves a pack. Call it with the mirror locked.
    pub(super) fn tidy(&self, remote: &Remote, mirror: &GitMirror) -> Result<()> {
        const MAX_PACKS: usize = 100;
        if mirror.count_packs() > MAX_PACKS {
            self.users_git((remote, mirror), &["repack", "-adqn"], input(""), None)?;
        }
        Ok(())
    }
}

pub(super) fn described(remote: &Remote) -> String {
    if remote.is_own() { format!("{} ({})", remote.name, without_login(&remote.url)) } else { remote.shown() }
}
