//! The commands that only show something.

use anyhow::Result;
use autohand_sandbox::{Access, Source};

use super::app::{App, Dialog};
use super::appearance::{BOLD, PLAIN};
use super::commands::COMMANDS;
use super::keys::KEYS;
use super::text::{Para, exact_name, span, start_of};
use super::worker::Worker;
use crate::config::Effect;

const DESCRIPTION_LETTERS: usize = 160;

impl App {
    pub fn show_table(&mut self, rows: impl IntoIterator<Item = (String, String)>) {
        let rows: Vec<_> =
            rows.into_iter().map(|(name, about)| (span(name, self.appearance.accent), about)).collect();
        let widest = rows.iter().map(|(name, _)| name.width()).max().unwrap_or(0).min(14);
        self.transcript.end_reply(&self.appearance);
        for (name, about) in rows {
            let padding = span(" ".repeat(widest.saturating_sub(name.width()) + 2), PLAIN);
            let (indent, about) = (span("  ", PLAIN), span(about, PLAIN));
            // A lead is cut on a narrow screen, so a long name goes in the body.
            self.transcript.add(match name.width() > widest {
                true => Para::new(indent, vec![name, padding, about]),
                false => Para { lead: vec![indent, name, padding], body: vec![about] },
            });
        }
    }

    pub fn show_keys(&mut self) {
        let appearance = self.appearance;
        self.transcript.gap();
        self.show_table(
            KEYS.map(|(key, english, chinese)| (key.into(), appearance.say(english, chinese).into())),
        );
    }

    pub fn show_help(&mut self) {
        let appearance = self.appearance;
        let built_in = COMMANDS
            .iter()
            .map(|it| (format!("/{}", it.name), appearance.say(it.english, it.chinese).into()));
        let own = self
            .index
            .commands
            .clone()
            .into_iter()
            .map(|(name, about)| (format!("/{name}"), start_of(&about, DESCRIPTION_LETTERS).into()));
        self.show_table(built_in.chain(own));
        self.note(appearance.say("? on an empty line shows the keys.", "在空行按 ? 查看快捷键。"));
    }

    pub fn permissions(&mut self) {
        let appearance = self.appearance;
        let mut menu = Dialog::menu(format!(
            "{} {}",
            appearance.say("Permission mode:", "权限模式："),
            self.status.mode
        ));
        menu.offer(
            'l',
            appearance.say("Allow, ask and deny lists", "允许、询问与拒绝列表"),
            |app| app.do_next(Worker::rules),
        );
        menu.offer('d', appearance.say("Recently denied", "最近被拒绝"), App::list_denials);
        menu.offer('a', appearance.say("Auto-mode rules", "自动模式规则"), |app| {
            app.do_next(|worker| {
                let rules = worker.session.settings().config.auto_mode.rules().to_string();
                worker.relay.tell(move |app| app.transcript.add(Para::styled("  ", rules.trim_end(), PLAIN)));
                Ok(())
            });
        });
        self.dialogs.push_front(menu);
    }
}

impl Worker {
    fn rules(&mut self) -> Result<()> {
        let rules: Vec<_> = self
            .session
            .rules()
            .iter()
            .map(|rule| (rule.effect, exact_name(&rule.matcher.to_string())))
            .collect();
        self.relay.tell(move |app| {
            let appearance = app.appearance;
            let lists = [
                (Effect::Allow, appearance.say("Allowed", "允许")),
                (Effect::Prompt, appearance.say("Always asked", "总是询问")),
                (Effect::Deny, appearance.say("Denied", "拒绝")),
            ];
            for (effect, heading) in lists {
                let list: Vec<_> = rules
                    .iter()
                    .filter(|rule| rule.0 == effect)
                    .map(|rule| Para::styled("    ", &rule.1, PLAIN))
                    .collect();
                app.transcript.add(Para::styled("  ", format!("{heading} ({})", list.len()), BOLD));
                app.transcript.add_all(list);
            }
        });
        Ok(())
    }

    pub fn sandbox(&mut self) -> Result<()> {
        fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
            Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", ")
        }
        let broker = self.session.broker();
        let (spec, network) = (broker.spec(), broker.spec().network());
        let paths = |access| {
            let users =
                spec.paths(access).into_iter().filter(|rule| !matches!(rule.source, Source::BuiltIn(_)));
            joined(users.map(|rule| rule.path.display().to_string()))
        };
        let mut rows = vec![("Jail", "沙箱", broker.summary())];
        rows.extend(
            [
                ("Also readable", "额外可读", paths(Access::Read)),
                ("Hidden", "隐藏", paths(Access::Hidden)),
                ("Not writable", "不可写", paths(Access::ReadOnly)),
                ("Hosts", "主机", joined(network.domains.iter().map(|it| &it.domain))),
                ("Host ports", "本机端口", joined(&network.host_ports)),
                ("Sockets", "套接字", paths(Access::Socket)),
                ("Devices", "设备", paths(Access::Device)),
                ("Run outside", "沙箱外运行", joined(spec.grants().excluded.patterns())),
                ("Limits", "限额", spec.restrictions().resources.with_defaults().to_string()),
                ("Narrowed by", "收紧来源", joined(self.session.untrusted_skill())),
            ]
            .into_iter()
            .filter(|row| !row.2.is_empty() && broker.backend().is_some()),
        );
        self.relay.tell(|app| {
            let appearance = app.appearance;
            app.show_table(
                rows.into_iter()
                    .map(|(english, chinese, text)| (appearance.say(english, chinese).into(), text)),
            );
            app.note(
                appearance
                    .say("For every rule: autohand sandbox policy", "查看全部规则：autohand sandbox policy"),
            );
        });
        Ok(())
    }
}
