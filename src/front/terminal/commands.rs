//! Handles a submitted line: a slash command, a `!` command or a request.

use std::time::Instant;

use anyhow::{Context, Result};

use self::Handler::{AtOnce, Queued};
use super::app::{App, Dialog};
use super::appearance::{Locale, THEMES};
use super::completion::Completion;
use super::text::exact_name;
use super::worker::Worker;
use crate::config::{ConfigEdit, ConfigEditor, UserFile};
use crate::protocol::{Draft, SessionGrant};

const INIT: &str = "Study this project, and write AGENTS.md at its root, or improve the one that is there. Say in at \
    most 60 lines what a newcomer would get wrong: how to build, lint and run one test, how the code is laid out, and \
    the conventions that no tool enforces. Take over what other agents' instruction files say. Try each command first.";

pub struct SlashCommand {
    pub name: &'static str,
    pub english: &'static str,
    pub chinese: &'static str,
    run: Handler,
    /// If not, what follows its name is refused, since it would be lost.
    takes_argument: bool,
}

/// Each gets what follows the command's name.
enum Handler {
    /// Also while the agent works.
    AtOnce(fn(&mut App, &str)),
    Queued(fn(&mut Worker, &str) -> Result<()>),
}

const fn command(
    name: &'static str,
    english: &'static str,
    chinese: &'static str,
    run: Handler,
) -> SlashCommand {
    SlashCommand { name, english, chinese, run, takes_argument: false }
}

impl SlashCommand {
    const fn with_argument(self) -> Self {
        Self { takes_argument: true, ..self }
    }
}

pub const COMMANDS: &[SlashCommand] = &[
    command("help", "list the commands", "列出所有命令", AtOnce(|app, _| app.show_help())),
    command("new", "start a new conversation", "开始新会话", Queued(Worker::start_over)),
    command("clear", "the same as /new", "同 /new", Queued(Worker::start_over)),
    command("model", "change the model, or how much it thinks", "切换模型或思考档位", Queued(Worker::model))
        .with_argument(),
    command("provider", "change the provider", "切换服务商", Queued(Worker::provider)).with_argument(),
    command("rename", "name this session", "重命名当前会话", Queued(Worker::rename)).with_argument(),
    command("theme", "change the colours", "选择主题", AtOnce(App::theme)).with_argument(),
    command("locale", "change the language", "切换语言", AtOnce(App::locale)).with_argument(),
    command("lang", "the same as /locale", "同 /locale", AtOnce(App::locale)).with_argument(),
    command(
        "permissions",
        "rules, and what was denied",
        "权限规则与最近被拒绝的操作",
        AtOnce(|app, _| app.permissions()),
    ),
    command("sandbox", "what the jail can reach", "沙箱可以访问什么", Queued(|worker, _| worker.sandbox())),
    command("add-dir", "let the jail write another folder", "添加可写目录", AtOnce(App::add_dir))
        .with_argument(),
    command("skills", "list, find and install skills", "列出、查找和安装技能", Queued(Worker::skills))
        .with_argument(),
    command("learn", "audit the skills, and suggest more", "审查技能并给出建议", Queued(Worker::learn))
        .with_argument(),
    command("memory", "list, edit and delete notes", "查看、编辑和删除记忆", Queued(Worker::memory))
        .with_argument(),
    command("review", "have the last task reviewed", "审查上一个任务", Queued(Worker::review))
        .with_argument(),
    command(
        "auto-mode-setup",
        "work out rules for auto mode",
        "生成自动模式规则",
        Queued(Worker::set_up_auto_mode),
    )
    .with_argument(),
    command("jobs", "list and stop background jobs", "查看或停止后台任务", AtOnce(|app, _| app.jobs())),
    command("diff", "what the last task changed", "上一个任务的改动", Queued(Worker::diff)).with_argument(),
    command(
        "rewind",
        "go back to before a task",
        "回退到某个任务之前",
        Queued(|worker, _| worker.offer_rewind()),
    ),
    command(
        "init",
        "have the model write AGENTS.md",
        "让模型编写 AGENTS.md",
        Queued(|worker, _| worker.task(INIT)),
    ),
    command("cost", "the tokens used so far", "已用的 token", Queued(|worker, _| worker.cost())),
    command("compact", "summarise the conversation", "压缩对话", Queued(|worker, _| worker.compact())),
    command("quit", "exit", "退出", AtOnce(|app, _| app.is_quitting = true)),
    command("exit", "the same as /quit", "同 /quit", AtOnce(|app, _| app.is_quitting = true)),
];

impl App {
    pub fn submit(&mut self) {
        let typed = self.editor.text().trim().to_owned();
        let (first, rest) = typed.split_once(char::is_whitespace).unwrap_or((&typed, ""));
        // A request may begin with an absolute path.
        let name = first.strip_prefix('/').filter(|name| !name.contains('/')).map(str::to_lowercase);
        let built_in = COMMANDS
            .iter()
            .find(|it| Some(it.name) == name.as_deref() || it.name == "exit" && typed == "exit");
        let is_at_once = matches!(built_in, Some(SlashCommand { run: AtOnce(_), .. }));
        if typed.is_empty() || self.busy_since.is_some() && !self.queues_requests && !is_at_once {
            return;
        }
        if built_in.is_some_and(|it| !rest.is_empty() && !it.takes_argument) {
            let refusal = self.appearance.say("takes nothing after its name.", "不接受参数。");
            return self.fail(&format!("{first} {refusal}"));
        }
        self.editor.take();
        self.input_history.add(&typed);
        (self.completion, self.typed_at) = (None, Some(Instant::now()));
        let (text, rest) = (typed.clone(), rest.trim().to_owned());
        match (built_in.map(|command| &command.run), name, typed.strip_prefix('!')) {
            (Some(AtOnce(run)), ..) => {
                self.echo(&typed);
                run(self, &rest);
            }
            (Some(Queued(run)), ..) => self.enqueue(&typed, move |worker| run(worker, &rest)),
            (None, Some(name), _) => self.enqueue(&typed, move |worker| worker.custom_command(&name, &rest)),
            (None, None, Some(_)) => self.enqueue(&typed, move |worker| worker.shell(text[1..].trim())),
            (None, None, None) => {
                let images = self.images.drain(..).filter(|(name, _)| text.contains(name)).collect();
                let draft = Draft { text, images, ..Draft::default() };
                match self.busy_since {
                    Some(_) => self.relay.inbox.add(draft),
                    None => self.enqueue(&typed, |worker| worker.task(draft)),
                }
            }
        }
    }

    pub fn completion_for(&self, before_cursor: &str) -> Option<Completion> {
        let built_in = COMMANDS.iter().map(|it| (it.name, self.appearance.say(it.english, it.chinese)));
        Completion::of(before_cursor, &self.index, built_in)
    }

    fn theme(&mut self, name: &str) {
        if !name.is_empty() {
            return self.set_theme(name);
        }
        let mut menu = Dialog::menu(self.appearance.say("Theme", "主题"));
        for theme in THEMES {
            menu.offer(None, theme, |app| app.set_theme(theme));
            if theme == self.appearance.theme {
                menu.default_to_last();
            }
        }
        self.dialogs.push_front(menu);
    }

    pub fn set_theme(&mut self, name: &str) {
        let Some(appearance) = self.appearance.themed(name, &self.host) else {
            return self.fail(&format!(
                "{} {}",
                self.appearance.say("The themes are:", "可用的主题："),
                THEMES.join(", ")
            ));
        };
        self.appearance = appearance;
        self.save("theme", appearance.theme);
    }

    fn locale(&mut self, name: &str) {
        if let Some(locale) = Locale::named(name) {
            self.appearance.locale = locale;
            return self.save("locale", locale.name());
        }
        let mut menu = Dialog::menu(self.appearance.say("Language", "语言"));
        menu.offer(None, "English (en-US)", |app| app.locale("en"));
        menu.offer(None, "简体中文 (zh-CN)", |app| app.locale("zh"));
        self.dialogs.push_front(menu);
    }

    fn save(&mut self, key: &str, value: &str) {
        let save = || -> Result<()> {
            let mut editor =
                ConfigEditor::open(&UserFile::location(&self.host, self.config_file.as_deref())?)?;
            editor.apply(&[ConfigEdit::set(&["ui", key], value)])?;
            editor.save().map(drop)
        };
        match save() {
            Ok(()) => self.note(&format!("{} ui.{key} = {value}", self.appearance.say("Saved:", "已保存："))),
            Err(error) => self.warn(&format!(
                "{} {error:#}",
                self.appearance.say("Changed, but not saved:", "已更改，但未保存：")
            )),
        }
    }

    fn add_dir(&mut self, written: &str) {
        if written.is_empty() {
            return self.note(&self.status.jail.summary.clone());
        }
        let grant = SessionGrant::WriteFolder(
            self.status.cwd.join(self.host.expand(written.trim_matches(['"', '\'']))),
        );
        let mut dialog = self.grant_question(&grant).requested();
        let add =
            |app: &mut App| app.do_next(move |worker| worker.session.widen(&grant, false, &mut worker.relay));
        // The user has asked for this, so they are asked again only if there is a warning to show.
        if dialog.heading.len() == 1 {
            return add(self);
        }
        dialog.offer('y', self.appearance.say("Yes", "是"), add);
        dialog.offer('n', self.appearance.say("No", "否"), |_| {});
        self.dialogs.push_front(dialog);
    }

    fn jobs(&mut self) {
        let appearance = self.appearance;
        if self.status.jobs.is_empty() {
            return self.note(appearance.say("There are no background jobs.", "没有后台任务。"));
        }
        let mut menu = Dialog::menu(appearance.say("Background jobs", "后台任务"));
        menu.offer(None, appearance.say("Leave them", "保持不变"), |_| {});
        for job in &self.status.jobs {
            let verb = if job.is_running() {
                appearance.say("Stop job", "停止任务")
            } else {
                appearance.say("Show ended job", "查看已结束的任务")
            };
            let id = job.id;
            menu.offer(None, format!("{verb} {id}: {}", exact_name(&job.line)), move |app| {
                app.do_next(move |worker| {
                    let output = worker.session.stop_job(id)?;
                    worker.note_user_action(format!("The user stopped job {id}."));
                    worker.relay.tell(move |app| app.note(&output));
                    Ok(())
                });
            });
        }
        self.dialogs.push_front(menu);
    }
}

impl Worker {
    pub fn say(&self, english: &'static str, chinese: &'static str) {
        self.relay.tell(move |app| app.note(app.appearance.say(english, chinese)));
    }

    fn start_over(&mut self, _: &str) -> Result<()> {
        self.session.start_over(&mut self.relay)?;
        self.request_of_checkpoint.clear();
        self.user_actions.clear();
        self.say("A new conversation, in the same jail.", "已开始新会话，沙箱不变。");
        Ok(())
    }

    fn review(&mut self, focus: &str) -> Result<()> {
        if self.session.has_command("review") {
            return self.custom_command("review", focus);
        }
        self.session.review_request(focus, &mut self.relay)?.map_or(Ok(()), |request| self.task(request))
    }

    fn rename(&mut self, name: &str) -> Result<()> {
        self.session
            .rename(Some(name).filter(|name| !name.is_empty()).context("give the name: /rename NAME")?)?;
        self.say("Renamed.", "已重命名。");
        Ok(())
    }

    fn compact(&mut self) -> Result<()> {
        if !self.session.compact(&mut self.relay)? {
            self.say("There is nothing to summarise.", "没有可压缩的内容。");
        }
        Ok(())
    }
}
