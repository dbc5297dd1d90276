//! `/skills` and `/learn`

use anyhow::{Context, Result, bail, ensure};

use super::app::{App, Dialog};
use super::appearance::PLAIN;
use super::text::{GUTTER, Para, exact, exact_name, start_of};
use super::worker::Worker;
use crate::session::SkillAdvice;
use crate::toolbox::skills::{Listing, plain_name};

const DESCRIPTION_LETTERS: usize = 160;
const MAX_OFFERED: usize = 40;
const QUICK: &str = "Look at this project's top-level files and manifests, audit the installed skills, and say which are missing.";
const DEEP: &str = "Study this project, its source files and tests too, audit the installed skills, and say which are missing.";
const UPDATE: &str = "Hold each skill in .autohand/skills that .autohand/skill.lock.json does not list against the project as \
    it is now. Correct the commands, paths and advice that no longer hold, and change nothing else.";

impl Worker {
    pub fn skills(&mut self, words: &str) -> Result<()> {
        let (verb, rest) = words.split_once(char::is_whitespace).unwrap_or((words, ""));
        let name = rest.trim().trim_start_matches(['$', '@']);
        match (&*verb.to_lowercase(), name) {
            ("" | "list", _) => self.list_skills(),
            ("search", _) | ("install" | "trending", "") => self.offer_listed(name)?,
            ("install", _) => {
                let mut listed = self.session.registry()?.0.iter().filter(|it| it.name == plain_name(name));
                let listing = listed
                    .next()
                    .with_context(|| format!("the registry has no {name}; try /skills search"))?
                    .clone();
                self.install(&listing)?;
            }
            ("feedback", _) => bail!("a registry is a git repository, and takes no ratings"),
            ("use" | "deactivate" | "info" | "remove", "") => {
                bail!("give the skill's name: /skills {verb} NAME")
            }
            ("use", _) => {
                self.wanted_skills.insert(self.session.switch_skill(name, true)?);
                self.say("It goes along with your next request.", "它将随你的下一个请求一起加载。");
            }
            ("deactivate", _) => {
                let name = self.session.switch_skill(name, false)?;
                self.wanted_skills.remove(&name);
                self.note_user_action(format!(
                    "The user has switched the skill {name} off. Do not follow it."
                ));
                self.say(
                    "It is off for this session. A jail that it has narrowed stays so.",
                    "已在本会话中停用。已被它收紧的沙箱保持不变。",
                );
            }
            ("info", _) => self.describe_skill(name)?,
            ("remove", _) => {
                self.session.remove_skill(name)?;
                self.say("Removed.", "已移除。");
            }
            ("new", "") => bail!("say what it is for: /skills new PURPOSE"),
            ("new", _) => self.advise(&format!(
                "Draft exactly one skill, and neither audit nor recommend. The user wants: {rest}."
            ))?,
            _ => bail!("/skills takes use, deactivate, info, search, install, remove or new"),
        }
        Ok(())
    }

    pub fn learn(&mut self, how: &str) -> Result<()> {
        match &*how.to_lowercase() {
            _ if self.session.has_command("learn") => self.custom_command("learn", how),
            "" => self.advise(QUICK),
            "deep" => self.advise(DEEP),
            "update" => self.task(UPDATE),
            _ => bail!("use /learn, /learn deep or /learn update"),
        }
    }

    fn list_skills(&mut self) {
        let catalog = self.session.skills();
        self.relay.tell(move |app| {
            let appearance = app.appearance;
            catalog.problems.iter().for_each(|problem| app.warn(problem));
            app.show_table(catalog.all().map(|skill| {
                let whose =
                    if skill.is_own { "" } else { appearance.say("(someone else's) ", "（他人的）") };
                (
                    format!("${}", skill.name),
                    format!("{whose}{}", start_of(&skill.manifest.description, DESCRIPTION_LETTERS)),
                )
            }));
            app.note("/skills use | deactivate | info | search | install | remove | new");
        });
    }

    fn describe_skill(&mut self, name: &str) -> Result<()> {
        let skill = self.session.skills().get(name)?.clone();
        let source =
            skill.pin.map(|pin| format!("{}@{:.12}", pin.source.url, pin.commit)).unwrap_or_default();
        let asked =
            Vec::from_iter(skill.manifest.requested_access.to_string().lines().map(str::trim)).join(", ");
        self.relay.tell(move |app| {
            let appearance = app.appearance;
            let rows = [
                (appearance.say("Skill", "技能"), format!("{}: {}", skill.name, skill.manifest.description)),
                (appearance.say("Folder", "目录"), skill.folder.display().to_string()),
                (appearance.say("Source", "来源"), source),
                (appearance.say("Asks to", "请求"), asked),
            ];
            app.show_table(
                rows.into_iter().filter(|row| !row.1.is_empty()).map(|(label, text)| (label.into(), text)),
            );
            app.transcript.add_all(quoted(&skill.manifest.body, app));
        });
        Ok(())
    }

    fn offer_listed(&mut self, query: &str) -> Result<()> {
        let found = self.session.registry()?.search(query);
        ensure!(!found.is_empty(), "the registry has no such skill");
        self.relay.tell(move |app| {
            let mut menu = Dialog::menu(app.appearance.say("Install which skill?", "安装哪个技能？"));
            let count = format!("{}/{}", found.len().min(MAX_OFFERED), found.len());
            let order = app.appearance.say(
                "They are someone else's. /skills search WORDS finds more:",
                "它们都是他人的技能。可用 /skills search 查找更多：",
            );
            menu.heading.push(Para::styled("", format!("{order} {count}"), app.appearance.faint));
            menu.offer(None, app.appearance.say("None", "不安装"), |_| {});
            for listing in found.into_iter().take(MAX_OFFERED) {
                let label = format!(
                    "{}  {}",
                    listing.name,
                    exact_name(start_of(&listing.description, DESCRIPTION_LETTERS))
                );
                menu.offer(None, label, |app| app.do_next(move |worker| worker.install(&listing)));
            }
            app.dialogs.push_front(menu);
        });
        Ok(())
    }

    fn install(&mut self, listing: &Listing) -> Result<()> {
        let lines = self.session.install_skills(&listing.source)?;
        self.relay.tell(move |app| {
            lines.iter().for_each(|line| app.note(line));
            app.refresh_index();
        });
        Ok(())
    }

    /// Each suggestion is a question of its own.
    fn advise(&mut self, aim: &str) -> Result<()> {
        let SkillAdvice { audit, recommended, drafts } =
            self.session.advise_on_skills(aim, &mut self.relay)?;
        if audit.is_empty() && recommended.is_empty() && drafts.is_empty() {
            self.say("The model suggests nothing.", "模型没有建议。");
        }
        self.relay.tell(move |app| {
            let appearance = app.appearance;
            app.transcript.add_all(audit.iter().map(|finding| Para::styled("  - ", finding, PLAIN)));
            for (listing, reason) in recommended {
                let (name, url) = (&listing.name, exact_name(&listing.source.url));
                let title =
                    appearance.say(format!("Install {name} from {url}?"), format!("从 {url} 安装 {name}？"));
                app.confirm(title, &reason, move |worker| worker.install(&listing));
            }
            for (name, bundle) in drafts {
                let title = appearance
                    .say(format!("Save .autohand/skills/{name}?"), format!("保存 .autohand/skills/{name}？"));
                let text = String::from_utf8_lossy(bundle.file("SKILL.md").unwrap_or_default()).into_owned();
                app.confirm(title, &text, move |worker| {
                    worker.session.save_skill_draft(name, bundle).map(|()| worker.say("Saved.", "已保存。"))
                });
            }
        });
        Ok(())
    }
}

impl App {
    /// Shows all of `proposal`, which is a model's, and does `job` after a yes.
    pub fn confirm(
        &mut self,
        title: String,
        proposal: &str,
        job: impl FnOnce(&mut Worker) -> Result<()> + Send + 'static,
    ) {
        let mut dialog = Dialog::question(title, &self.appearance);
        dialog.details = quoted(proposal, self);
        dialog.offer('y', self.appearance.say("Yes", "是"), |app| app.do_next(job));
        dialog.offer('n', self.appearance.say("No", "否"), |_| {});
        dialog.default_to_last();
        self.dialogs.push_back(dialog);
    }
}

fn quoted(text: &str, app: &App) -> Vec<Para> {
    exact(text).lines().map(|line| Para::styled(GUTTER, line, app.appearance.faint)).collect()
}
