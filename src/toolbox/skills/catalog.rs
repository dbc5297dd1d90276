//! The skills that are there, read where they lie.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bundle::Bundle;
use super::file_ops::{FoundSkill, SkillFileOp, SkillFiles};
use super::manifest::{self, Manifest, plain_name};
use super::skill_dir::{Pin, Pins, SkillDir};
use crate::base::files;
use crate::base::host::Host;
use crate::broker::managed_source;
use crate::toolbox::plugins::Plugins;

/// From the workspace's root.
pub const PROJECT_SKILL_FOLDERS: [&str; 3] = [".agents/skills", ".claude/skills", ".autohand/skills"];

#[derive(Clone, Debug)]
pub struct Skill {
    pub name: String,
    pub manifest: Manifest,
    pub folder: PathBuf,
    /// `folder` with its symlinks resolved, as the jail reports it. It is only compared, never opened.
    pub real_folder: PathBuf,
    /// Where `skill add` took it from.
    pub pin: Option<Pin>,
    /// The user put it in autohand's own folder by hand. Any other skill is untrusted, unless its approval
    /// says otherwise.
    pub is_own: bool,
}

impl Skill {
    /// With the line ends that it was installed with, if nothing else has changed.
    pub fn content(&self, skill_files: SkillFiles<'_>) -> Result<Bundle> {
        let found = self.on_disk(skill_files)?;
        Ok(self.as_installed(&found).unwrap_or(found))
    }

    /// `None` if it was not installed, or has been changed since.
    pub fn as_installed(&self, found: &Bundle) -> Option<Bundle> {
        self.pin.as_ref()?.content_in(found)
    }

    pub fn is_changed(&self, skill_files: SkillFiles<'_>) -> bool {
        self.pin.is_some()
            && self.on_disk(skill_files).ok().and_then(|found| self.as_installed(&found)).is_none()
    }

    pub fn on_disk(&self, skill_files: SkillFiles<'_>) -> Result<Bundle> {
        SkillFileOp::Pack(self.folder.clone())
            .run(skill_files)
            .with_context(|| format!("cannot read the skill in {}", self.folder.display()))
    }

    pub fn folder_name(&self) -> String {
        folder_name(&self.folder)
    }
}

#[derive(Clone, Default)]
pub struct Catalog {
    skills: BTreeMap<String, Skill>,
    /// The skills' names, by those of their folders.
    aliases: BTreeMap<String, String>,
    /// Each names a path and the cause.
    pub problems: Vec<String>,
}

pub fn user_skill_dir(host: &Host) -> SkillDir {
    SkillDir(host.autohand_home.clone())
}

pub fn project_skill_dir(workspace: &Path) -> SkillDir {
    SkillDir(workspace.join(".autohand"))
}

impl Catalog {
    pub fn discover(host: &Host, skill_files: SkillFiles<'_>) -> Self {
        let workspace = skill_files.0.map(|broker| &broker.spec().workspace().root);
        let (users, projects) = (user_skill_dir(host), workspace.map(|root| project_skill_dir(root)));
        let Plugins { enabled: plugins, problems } = Plugins::discover(host, skill_files.0);
        let mut catalog = Self { problems, ..Self::default() };
        let of_plugins = plugins
            .iter()
            .flat_map(|plugin| plugin.places("skills").into_iter().filter(|it| plugin.holds(it)));
        // A skill in a later folder replaces one of the same name in an earlier folder.
        let roots = [
            Some((host.home.join(".agents/skills"), true, None)),
            Some((host.home.join(".codex/skills"), true, None)),
            Some((host.home.join(".claude/skills"), false, None)),
            Some((users.skills(), true, Some(&users))),
            workspace.map(|root| (root.join(".agents/skills"), true, None)),
            workspace.map(|root| (root.join(".claude/skills"), false, None)),
            projects.as_ref().map(|skill_dir| (skill_dir.skills(), true, Some(skill_dir))),
        ];
        for (root, is_deep, skill_dir) in
            of_plugins.map(|root| (root, true, None)).chain(roots.into_iter().flatten())
        {
            if root.symlink_metadata().is_err() {
                continue;
            }
            let pins = skill_dir.and_then(|skill_dir| {
                catalog.ok_or_note(SkillFileOp::Pins(skill_dir.clone()).run::<Pins>(skill_files))
            });
            let mut here = BTreeMap::new();
            let skills = catalog.read(&root, is_deep, true, skill_files).into_iter().map(
                |(FoundSkill { folder, real, .. }, manifest)| {
                    let top = folder.strip_prefix(&root).ok().and_then(|below| below.iter().next()?.to_str());
                    let pin = pins.as_ref().zip(top).and_then(|(pins, top)| pins.get(top).cloned());
                    let is_own = root == users.skills()
                        && pins.is_some()
                        && pin.is_none()
                        && !skill_files.jail_can_change(&folder);
                    Skill {
                        name: plain_name(&folder_name(&folder)),
                        manifest,
                        folder,
                        real_folder: real,
                        pin,
                        is_own,
                    }
                },
            );
            // The user chose the folders' names, and a stranger may have chosen the names in front matter,
            // so folder names win.
            let mut skills: Vec<Skill> = skills.collect();
            skills.sort_by_key(|skill| (skill.pin.is_some(), skill.name != skill.manifest.name));
            for mut skill in skills {
                let claimed = &skill.manifest.name;
                if !(here.contains_key(claimed)
                    || skill.pin.is_some() && catalog.skills.contains_key(claimed))
                {
                    skill.name.clone_from(claimed);
                }
                if here.contains_key(&skill.name) {
                    catalog.problems.push(format!(
                        "{}: another skill there is named {}",
                        skill.folder.display(),
                        skill.name
                    ));
                } else {
                    here.insert(skill.name.clone(), skill);
                }
            }
            catalog.skills.extend(here);
        }
        let is_allowed = |skill: &Skill| {
            skill_files.0.is_none_or(|it| it.spec().is_permitted(|policy| policy.allows_skill(&skill.folder)))
        };
        for (_, skill) in catalog.skills.extract_if(.., |_, skill| !is_allowed(skill)) {
            catalog.problems.push(format!(
                "the skill {} is left out: {} does not allow it",
                skill.folder.display(),
                managed_source()
            ));
        }
        let alias = |skill: &Skill| (plain_name(&skill.folder_name()), skill.name.clone());
        catalog.aliases = catalog.skills.values().rev().map(alias).collect();
        catalog
    }

    fn read(
        &mut self,
        root: &Path,
        is_deep: bool,
        is_top_level: bool,
        skill_files: SkillFiles<'_>,
    ) -> Vec<(FoundSkill, Manifest)> {
        let found = SkillFileOp::Find { root: root.into(), is_deep, is_top_level }
            .run::<Vec<FoundSkill>>(skill_files);
        let mut manifests = Vec::new();
        for FoundSkill { folder, real, text } in self
            .ok_or_note(found.with_context(|| format!("cannot read {}", root.display())))
            .unwrap_or_default()
        {
            let is_listed_by_jail = skill_files.jail_can_change(root);
            match text {
                // The jail could name any folder, and the host would then read it.
                _ if is_listed_by_jail
                    && (!skill_files.jail_can_change(&folder) || files::normalised(&folder) != folder) => {}
                None if !is_listed_by_jail => {
                    manifests.extend(self.read(&folder, is_deep, folder == root && is_top_level, skill_files))
                }
                None => {}
                Some(text) => {
                    let parsed = text
                        .map_err(anyhow::Error::msg)
                        .and_then(|text| Manifest::parse(&text, &folder_name(&folder)));
                    let file = folder.join(manifest::FILE_NAME);
                    let parsed = self.ok_or_note(
                        parsed.with_context(|| format!("the skill {} is left out", file.display())),
                    );
                    manifests
                        .extend(parsed.map(|manifest| (FoundSkill { folder, real, text: None }, manifest)));
                }
            }
        }
        manifests
    }

    fn ok_or_note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.problems.push(format!("{error:#}"))).ok()
    }

    pub(super) fn leave_out(&mut self, name: &str) {
        self.skills.remove(name);
    }

    pub fn all(&self) -> impl Iterator<Item = &Skill> {
        self.skills.values()
    }

    /// By its own name, or by the one that it was installed under.
    pub fn find(&self, name: &str) -> Option<&Skill> {
        let name = plain_name(name);
        self.skills.get(&name).or_else(|| self.skills.get(self.aliases.get(&name)?))
    }

    pub fn get(&self, name: &str) -> Result<&Skill> {
        self.find(name).with_context(|| {
            format!("there is no skill {name:?}; `autohand skill list` shows those there are")
        })
    }
}

fn folder_name(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
