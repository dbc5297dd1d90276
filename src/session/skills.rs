//! What a person does with skills during a session: finding, installing, removing and drafting them.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::Session;
use crate::protocol::Observer;
use crate::toolbox::skills::file_ops::{SkillFileOp, SkillFiles};
use crate::toolbox::skills::{
    Approval, Bundle, Fetched, Fetcher, Installed, Listing, Pin, Registry, SkillSource, check_name, draft,
    project_skill_dir, user_skill_dir,
};
use crate::toolbox::subagents::Subagent;

const MAX_LISTED_FOR_MODEL: usize = 300;
const MAX_SUGGESTIONS: usize = 5;
const ADVICE: &str = r#"Change no file. Answer with one JSON object and nothing else: {"audit": ["a sentence for each installed skill that repeats or contradicts another, or does not fit this project"], "recommend": [{"name": "one from the registry", "reason": "why it fits"}], "drafts": [{"name": "lower-case-with-hyphens", "description": "what it is for and when to use it", "instructions": "Markdown"}]}. A draft is for work that recurs here and that no installed or recommended skill covers, and names only commands and paths that you have seen."#;

/// What the model makes of the project's skills. Nothing of it has been done.
pub struct SkillAdvice {
    pub audit: Vec<String>,
    /// Each with the reason.
    pub recommended: Vec<(Listing, String)>,
    pub drafts: Vec<(String, Bundle)>,
}

#[derive(Deserialize)]
struct Answer {
    audit: Option<Vec<String>>,
    recommend: Option<Vec<Recommended>>,
    drafts: Option<Vec<draft::Draft>>,
}

#[derive(Deserialize)]
struct Recommended {
    name: String,
    reason: String,
}

impl Session {
    /// It is fetched once for the session.
    pub fn registry(&mut self) -> Result<&Registry> {
        let registry = match self.registry.take() {
            Some(registry) => registry,
            None => {
                let url = self.settings.config.community_skills.registry_url.as_ref();
                let url =
                    url.context("set communitySkills.registryUrl to a git repository that lists skills")?;
                let source = SkillSource::parse(url, "")?;
                self.with_fetched(&source, |fetched| Registry::read(fetched, &source))?
            }
        };
        Ok(self.registry.insert(registry))
    }

    /// As `skill add --global --all` does, but approves nothing. Returns a line for each skill.
    pub fn install_skills(&self, source: &SkillSource) -> Result<Vec<String>> {
        let skill_dir = user_skill_dir(&self.settings.options.host);
        self.with_fetched(source, |fetched| {
            let install = |source: &SkillSource| {
                let (name, bundle) = (source.name(), fetched.skill(source)?);
                check_name(name)?;
                let asks = !bundle.manifest(name)?.requested_access.is_empty();
                let (skill_dir, pin) =
                    (skill_dir.clone(), Pin::new(source.clone(), fetched.commit.clone(), &bundle));
                SkillFileOp::Install { skill_dir, name: name.into(), bundle, pin, force: false }
                    .run::<Installed>(self.skill_files())?;
                let approval = if asks {
                    format!("; see what it asks for with `autohand skill approve {name}`")
                } else {
                    String::new()
                };
                anyhow::Ok(format!(
                    "installed {name} from {} at {:.12}{approval}",
                    source.url, fetched.commit
                ))
            };
            let sources = fetched.skills_in(source)?;
            ensure!(!sources.is_empty(), "there is no SKILL.md in {}", source.url);
            Ok(sources
                .iter()
                .map(|it| {
                    install(it).unwrap_or_else(|error| format!("cannot install {}: {error:#}", it.name()))
                })
                .collect())
        })
    }

    pub fn remove_skill(&self, name: &str) -> Result<()> {
        let (host, catalog) = (&self.settings.options.host, self.skills());
        let skill = catalog.get(name)?;
        let dirs = [project_skill_dir(&self.jail.workspace.root), user_skill_dir(host)];
        let Some(skill_dir) =
            dirs.into_iter().find(|it| skill.pin.is_some() && skill.folder.parent() == Some(&it.skills()))
        else {
            bail!("{} was not installed from a repository, so it is left alone", skill.folder.display());
        };
        SkillFileOp::Remove { skill_dir, name: skill.folder_name(), force: false }
            .run::<()>(self.skill_files())?;
        Approval::of(&skill.folder, host).revoke().map(drop)
    }

    /// One that is off is neither listed nor loaded. Returns its name.
    pub fn switch_skill(&mut self, name: &str, is_on: bool) -> Result<String> {
        let (name, off) = (self.skills().get(name)?.name.clone(), &mut self.toolbox.skills.deactivated);
        _ = if is_on { off.remove(&name) } else { off.insert(name.clone()) };
        Ok(name)
    }

    pub fn save_skill_draft(&self, name: String, bundle: Bundle) -> Result<()> {
        let skill_dir = project_skill_dir(&self.jail.workspace.root);
        SkillFileOp::Create { skill_dir, name, bundle }.run(self.skill_files())
    }

    /// `aim` says what to look at, and what is wanted.
    pub fn advise_on_skills(&mut self, aim: &str, observer: &mut dyn Observer) -> Result<SkillAdvice> {
        let has_registry = self.settings.config.community_skills.registry_url.is_some();
        let listed = has_registry.then(|| self.registry().map(|it| it.0.clone())).transpose();
        let mut listed = listed
            .inspect_err(|error| observer.notice(&format!("{error:#}")))
            .ok()
            .flatten()
            .unwrap_or_default();
        let catalog = self.skills();
        listed.retain(|listing| catalog.find(&listing.name).is_none());
        let installed: String =
            catalog.all().map(|it| format!("- {}: {:.300}\n", it.name, it.manifest.description)).collect();
        let offered: String = listed
            .iter()
            .take(MAX_LISTED_FOR_MODEL)
            .map(|it| format!("- {}: {:.160}\n", it.name, it.description))
            .collect();
        let task = format!(
            "{aim} {ADVICE}\n\n<installed>\n{installed}</installed>\n<registry>\n{offered}</registry>"
        );
        let [explorer, ..] = Subagent::built_in();
        let report = self.consult(explorer, "skills for this project", task, observer)?;
        let is_advice = |it: &Answer| it.audit.is_some() || it.recommend.is_some() || it.drafts.is_some();
        let answer = draft::json_in(&report, '{', is_advice).context("the model's answer holds no advice")?;
        let packed = |written| {
            draft::pack(written)
                .inspect_err(|it| observer.notice(&format!("a draft is left out: {it:#}")))
                .ok()
        };
        let known =
            |Recommended { name, reason }| Some((listed.iter().find(|it| it.name == name)?.clone(), reason));
        Ok(SkillAdvice {
            audit: answer.audit.unwrap_or_default(),
            recommended: answer
                .recommend
                .into_iter()
                .flatten()
                .filter_map(known)
                .take(MAX_SUGGESTIONS)
                .collect(),
            drafts: answer.drafts.into_iter().flatten().filter_map(packed).take(MAX_SUGGESTIONS).collect(),
        })
    }

    fn skill_files(&self) -> SkillFiles<'_> {
        SkillFiles(Some(&self.jail.broker))
    }

    fn with_fetched<T>(
        &self,
        source: &SkillSource,
        work: impl FnOnce(&Fetched<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut host = self.settings.options.host.clone();
        // The terminal is autohand's.
        host.env.insert("GIT_TERMINAL_PROMPT".into(), "0".into());
        let git = self.jail.broker.trusted_program("git").context("there is no git on PATH")?;
        work(&Fetcher::fetch(&git, &host, source, &self.jail.stop)?)
    }
}
