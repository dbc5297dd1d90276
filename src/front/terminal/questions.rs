//! What the session asks while it works: about a call, a skill, a host or a push.

use std::path::Path;
use std::sync::mpsc::Sender;

use autohand_sandbox::proxy;
use ratatui_core::style::Style;

use super::app::{App, Dialog};
use super::appearance::BOLD;
use super::call::ApprovalView;
use super::text::{Para, exact_name, span};
use crate::broker::host_git::{GitAnswer, GitQuestion};
use crate::config::Mode;
use crate::protocol::{Answer, SkillAnswer, SkillQuestion, Tool};

impl App {
    pub fn ask_approval(&mut self, approval: &ApprovalView, reply: &Sender<Answer>) {
        let (appearance, mut call) = (self.appearance, approval.call.clone());
        let mut by_subagents = self.subagents.iter_mut().filter_map(|view| view.call.as_mut());
        if let Some(running) = self.call.as_mut().or(by_subagents.find(|it| it.arguments == call.arguments)) {
            (running.was_shown, call.old, call.subagent) =
                (true, running.old.clone(), running.subagent.clone());
        }
        let title = match &approval.path {
            _ if approval.is_command => appearance.say("Run this command?", "运行这条命令？").into(),
            Some(path) => {
                let name = exact_name(
                    &Path::new(path)
                        .strip_prefix(&self.status.cwd)
                        .unwrap_or(path.as_ref())
                        .to_string_lossy(),
                );
                match Tool::named(&call.name).is_some_and(Tool::writes) {
                    true => appearance.say(format!("Change {name}?"), format!("修改 {name}？")),
                    false => appearance.say(format!("Read {name}?"), format!("读取 {name}？")),
                }
            }
            None => appearance.say("Allow this call?", "允许此调用？").into(),
        };
        let mut dialog = Dialog::question(title, &appearance);
        let subject = match &approval.path {
            Some(path) => path.clone(),
            None if approval.is_command => {
                let folder = call.arguments["directory"].as_str().map(|folder| self.status.cwd.join(folder));
                let background_note = if call.arguments["background"] == true {
                    appearance.say(" (in the background)", "（后台）")
                } else {
                    ""
                };
                format!(
                    "{} {}{background_note}",
                    appearance.say("in", "位于"),
                    folder.as_ref().unwrap_or(&self.status.cwd).display()
                )
            }
            None => String::new(),
        };
        dialog.details = vec![Para::styled("  ", exact_name(&format!("{} {subject}", call.name)), BOLD)];
        dialog.details.extend(call.in_full(&appearance));
        dialog.heading.extend(call.subagent.iter().map(|name| {
            Para::styled(
                "  ",
                appearance.say(format!("For the subagent {name}"), format!("来自子代理 {name}")),
                BOLD,
            )
        }));
        dialog.heading.push(self.confinement_line(approval.sandboxed));
        if !approval.sandboxed
            && let Some(skill) = &self.status.untrusted_skill
        {
            let text =
                appearance.say("The session has used someone else's skill:", "本会话使用过他人的技能：");
            dialog.heading.push(Para::styled("  ", format!("{text} {skill}"), appearance.warning));
        }

        let answering = |answer: Answer| {
            let reply = reply.clone();
            move |_: &mut App| _ = reply.send(answer)
        };
        dialog.offer('y', appearance.say("Yes, once", "允许一次"), answering(Answer::Once));
        if approval.can_remember {
            let label = match (approval.is_command, &approval.path) {
                (true, _) => appearance.say("Yes, this command for the session", "本会话内允许这条命令"),
                (_, Some(_)) => appearance.say("Yes, this file for the session", "本会话内允许修改此文件"),
                _ => appearance.say("Yes, this tool for the session", "本会话内允许此工具"),
            };
            dialog.offer('s', label, answering(Answer::Session));
        }
        if let Some(rule) = &approval.rule {
            let rule = exact_name(rule.split_once(':').map_or(rule, |(_, pattern)| pattern));
            let label = appearance
                .say(format!("Yes, always in this project: {rule}"), format!("在此项目中始终允许：{rule}"));
            dialog.offer('a', label, answering(Answer::Always));
        }
        if approval.sandboxed && self.status.mode == Mode::Interactive {
            let answer = answering(Answer::AllInJail);
            dialog.offer(
                'j',
                appearance.say("Yes to everything inside the jail", "允许沙箱内的一切操作"),
                |app| {
                    app.status.mode = Mode::AcceptEdits;
                    answer(app);
                },
            );
        }
        dialog.offer('n', appearance.say("No", "拒绝"), answering(Answer::No(String::new())));
        if !approval.sandboxed {
            dialog.default_to_last();
        }
        let reply = reply.clone();
        dialog.offer_with_text(
            'r',
            appearance.say("No, with a reason", "拒绝并说明原因"),
            move |_, reason| _ = reply.send(Answer::No(reason)),
        );
        dialog.blocks_work = true;
        self.dialogs.push_back(dialog);
    }

    pub fn confinement_line(&self, is_jailed: bool) -> Para {
        let (appearance, network) = (&self.appearance, self.status.jail.network);
        match self.status.jail.backend.as_ref().filter(|_| is_jailed) {
            Some(backend) => {
                let text = appearance.say(
                    format!("Inside the {backend} jail, network {network}"),
                    format!("在 {backend} 沙箱内，网络 {network}"),
                );
                Para::styled("  ", text, appearance.good)
            }
            None => {
                let text = appearance
                    .say("OUTSIDE THE SANDBOX, with all your rights", "在沙箱之外，拥有你的全部权限");
                Para::new("  ".into(), vec![span(text, appearance.alarm())])
            }
        }
    }

    pub fn ask_about_skill(&mut self, question: &SkillQuestion, reply: &Sender<SkillAnswer>) {
        let (appearance, name, hosts) =
            (self.appearance, exact_name(&question.skill), question.domains.join(", "));
        let title =
            appearance.say(format!("Use someone else's skill, {name}?"), format!("使用他人的技能 {name}？"));
        let mut dialog = Dialog::question(title, &appearance);
        let network = match hosts.is_empty() {
            true => appearance.say("The session then loses its network.", "本会话将失去网络。").into(),
            false => appearance.say(
                format!("The session then reaches only {hosts}."),
                format!("本会话将只能访问 {hosts}。"),
            ),
        };
        dialog.heading.push(Para::styled("  ", network, appearance.warning));
        if question.ends_jobs && self.status.running_jobs() > 0 {
            let text = appearance.say("The background jobs end.", "后台任务将结束。");
            dialog.heading.push(Para::styled("  ", text, appearance.warning));
        }
        if let Some(asked) = question.trust_gives.as_ref().filter(|it| !it.is_empty()) {
            dialog.details.push(Para::styled(
                "  ",
                appearance.say("If you trust it, it may", "若信任它，它将可以"),
                BOLD,
            ));
            dialog
                .details
                .extend(asked.lines().map(|line| Para::styled("  ", exact_name(line), appearance.warning)));
        }
        let trust = appearance.say(
            "Trust this exact content as my own, with all that it asks for",
            "信任此内容，视同我自己的技能，并批准其全部请求",
        );
        let choices = [
            ('y', appearance.say("Yes, and narrow the session", "使用，并收紧本会话"), SkillAnswer::Narrow),
            ('t', trust, SkillAnswer::Trust),
            ('n', appearance.say("No", "拒绝"), SkillAnswer::No),
        ];
        for (key, label, answer) in
            choices.into_iter().filter(|it| question.trust_gives.is_some() || it.2 != SkillAnswer::Trust)
        {
            let reply = reply.clone();
            dialog.offer(key, label, move |_| _ = reply.send(answer));
        }
        dialog.blocks_work = true;
        self.dialogs.push_back(dialog);
    }

    pub fn ask_about_host(&mut self, host: String, reply: Sender<proxy::HostAnswer>) {
        if self.allowed_hosts.contains(&host) {
            let _ = reply.send(proxy::HostAnswer::Always);
            return;
        }
        // That mode never asks.
        if self.status.mode == Mode::Unrestricted {
            return;
        }
        self.denials.note_asked(&host);
        let (appearance, name) = (self.appearance, exact_name(&host));
        let mut dialog = Dialog::question(
            appearance.say(format!("Let the jail connect to {name}?"), format!("允许沙箱连接 {name}？")),
            &appearance,
        );
        dialog.heading.extend(self.narrowing_warning());
        let once = reply.clone();
        dialog.offer('y', appearance.say("Yes, for this command", "仅允许这条命令"), move |_| {
            _ = once.send(proxy::HostAnswer::Once)
        });
        dialog.offer(
            'a',
            if self.hosts_to_save.is_none() {
                appearance.say("Yes, until you exit", "退出前始终允许")
            } else {
                appearance.say("Yes, always in this project", "在此项目中始终允许")
            },
            move |app| {
                app.hosts_to_save.iter_mut().for_each(|hosts| _ = hosts.insert(host.clone()));
                app.allowed_hosts.insert(host);
                let _ = reply.send(proxy::HostAnswer::Always);
            },
        );
        dialog.offer('n', appearance.say("No", "拒绝"), |_| {});
        dialog.default_to_last();
        dialog.blocks_work = true;
        self.dialogs.push_back(dialog);
    }

    pub fn ask_about_git(&mut self, question: &GitQuestion, reply: &Sender<GitAnswer>) {
        if self.status.mode == Mode::Unrestricted {
            let _ = reply.send(GitAnswer::NotAsked);
            return;
        }
        let (appearance, remote) = (self.appearance, exact_name(&question.remote));
        let title = match question.is_push() {
            true => appearance.say(
                format!("Push to {remote}, with your login?"),
                format!("用你的登录凭据推送到 {remote}？"),
            ),
            false => appearance.say(
                format!("Fetch from {remote}, with your login?"),
                format!("用你的登录凭据从 {remote} 获取？"),
            ),
        };
        let mut dialog = Dialog::question(title, &appearance);
        dialog.heading.extend(self.narrowing_warning());
        dialog
            .details
            .extend(question.details.iter().map(|line| Para::styled("  ", exact_name(line), Style::new())));
        let lasting = question.lasting.as_deref().map(exact_name);
        let choices = [
            (
                'y',
                question.is_push().then(|| appearance.say("Yes, once", "允许一次").into()),
                GitAnswer::Once,
            ),
            (
                if question.is_push() { 's' } else { 'y' },
                lasting.map(|it| {
                    appearance.say(format!("Yes, for the session: {it}"), format!("本会话内允许：{it}"))
                }),
                GitAnswer::Session,
            ),
            ('n', Some(appearance.say("No", "拒绝").into()), GitAnswer::No),
        ];
        for (key, label, answer) in choices {
            let (Some::<String>(label), reply) = (label, reply.clone()) else { continue };
            dialog.offer(key, label, move |_| _ = reply.send(answer));
        }
        dialog.default_to_last();
        dialog.blocks_work = true;
        self.dialogs.push_back(dialog);
    }

    /// For every question whose yes widens the jail.
    pub fn narrowing_warning(&self) -> Option<Para> {
        let skill = self.status.untrusted_skill.as_ref()?;
        let text = self.appearance.say(
            format!("The session is narrowed because of someone else's skill, {skill}. A yes widens it for that skill's instructions too."),
            format!("本会话因他人的技能 {skill} 而被收紧。同意后，该技能的指令也将获得此权限。"),
        );
        Some(Para::styled("  ", text, self.appearance.warning))
    }
}
