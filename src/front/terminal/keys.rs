//! What each key does. Ctrl+Z does nothing: it would stop the guard, and leave the jail running.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::app::{App, Dialog};
use super::appearance::THEMES;
use super::dialog::letter_of;

/// How long the first press of a double one counts.
pub const SECOND_PRESS: Duration = Duration::from_secs(2);

pub const KEYS: [(&str, &str, &str); 13] = [
    ("Enter", "send, also while the agent works", "发送；工作中也可发送"),
    (
        "Ctrl+J",
        "new line; also Alt+Enter, Shift+Enter, \\ Enter",
        "换行；也可用 Alt+Enter、Shift+Enter、\\ Enter",
    ),
    ("↑ ↓", "earlier requests", "历史输入"),
    ("@ $ /", "pick a file, a skill, a command", "选择文件、技能、命令"),
    ("!", "run a command in the jail", "在沙箱内运行命令"),
    ("Tab", "complete; on an empty line, unfold", "补全；空行时展开折叠内容"),
    ("Shift+Tab", "next permission mode", "切换权限模式"),
    ("Esc", "interrupt; twice, clear the line", "中断；按两次清空输入"),
    ("Ctrl+W U K", "delete a word, to the start, to the end", "删除单词、至行首、至行尾"),
    ("Ctrl+V", "paste an image", "粘贴图片"),
    ("Ctrl+G", "next theme", "切换主题"),
    ("Ctrl+C", "interrupt; twice, exit", "中断；按两次退出"),
    ("?", "these keys", "显示快捷键"),
];

impl App {
    pub fn press(&mut self, key: KeyEvent) {
        if key.kind == KeyEventKind::Release
            || letter_of(key).is_some_and(|letter| !self.has_room_for(letter.encode_utf8(&mut [0; 4])))
        {
            return;
        }
        let first_press =
            self.hint.take().filter(|(_, at)| at.elapsed() < SECOND_PRESS).map(|(hint, _)| hint);
        let mut is_second = |hint: &'static str| {
            self.hint = (first_press != Some(hint)).then(|| (hint, Instant::now()));
            self.hint.is_none()
        };
        if let Some(dialog) = self.dialogs.front_mut().filter(|dialog| dialog.is_typed_past(key)) {
            self.editor.insert(&dialog.suspend());
        }
        let is_asked = self.dialogs.front().is_some_and(Dialog::is_open);
        match (key.code, key.modifiers) {
            (KeyCode::Char('c'), KeyModifiers::CONTROL) => {
                self.is_quitting |=
                    is_second(self.appearance.say("Ctrl+C again to exit", "再按一次 Ctrl+C 退出"));
                if self.busy_since.is_none() && !is_asked {
                    self.editor.take();
                }
                self.completion = None;
                self.dialogs.clear();
                self.interrupt();
            }
            (KeyCode::Esc, _) if is_asked => {
                if self.dialogs.pop_front().is_some_and(|dialog| dialog.blocks_work) {
                    self.interrupt();
                }
            }
            (KeyCode::Esc, _) if self.completion.as_ref().is_some_and(|it| !it.offers.is_empty()) => {
                self.completion = None
            }
            (KeyCode::Esc, _) if self.busy_since.is_some() => self.interrupt(),
            (KeyCode::Esc, _) => {
                if !self.editor.text().is_empty()
                    && is_second(self.appearance.say("Esc again to clear", "再按一次 Esc 清空"))
                {
                    self.editor.take();
                }
            }
            _ if is_asked => {
                if let Some(dialog) = self.dialogs.pop_front_if(|dialog| dialog.press(key)) {
                    dialog.conclude(self);
                }
            }
            _ if self.press_in_completion(key) => {}
            _ => self.edit(key),
        }
    }

    /// Shows an error if there is no room.
    fn has_room_for(&mut self, text: &str) -> bool {
        let text_input = self.dialogs.front_mut().and_then(Dialog::text_input);
        let has_room = text_input.unwrap_or(&mut self.editor).has_room_for(text);
        if !has_room {
            self.fail(self.appearance.say("A request may have 1 MiB at most.", "一条请求最多 1 MiB。"));
        }
        has_room
    }

    pub fn paste(&mut self, text: &str) {
        if !self.has_room_for(text) {
            return;
        }
        if let Some(text_input) = self.dialogs.front_mut().and_then(Dialog::text_input) {
            return text_input.insert(text);
        }
        let begun: String = self.dialogs.iter_mut().map(Dialog::suspend).collect();
        self.editor.insert(&begun);
        if !self.paste_image_file(text) {
            self.editor.insert(text);
        }
        (self.typed_at, self.completion) = (Some(Instant::now()), None);
    }

    fn edit(&mut self, key: KeyEvent) {
        let is_empty = self.editor.text().is_empty();
        self.typed_at = Some(Instant::now());
        match (key.code, key.modifiers) {
            (KeyCode::Enter, KeyModifiers::NONE) if self.editor.before_cursor().ends_with('\\') => {
                let end = self.editor.before_cursor().len();
                self.editor.replace(end - 1..end, "\n");
            }
            (KeyCode::Enter, KeyModifiers::NONE) => return self.submit(),
            (KeyCode::Enter, _) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => self.editor.insert("\n"),
            (KeyCode::BackTab, _) => return self.cycle_mode(),
            (KeyCode::Tab, _) if is_empty => return self.list_folds(),
            (KeyCode::Char('?' | '？'), _) if is_empty => return self.show_keys(),
            (KeyCode::Char('d'), KeyModifiers::CONTROL) if is_empty && self.busy_since.is_none() => {
                self.is_quitting = true
            }
            (KeyCode::Char('v'), KeyModifiers::CONTROL) => return self.paste_clipboard(),
            (KeyCode::Char('g'), KeyModifiers::CONTROL) => {
                let at = THEMES.iter().position(|theme| *theme == self.appearance.theme).unwrap_or(0);
                return self.set_theme(THEMES[(at + 1) % THEMES.len()]);
            }
            _ => self.editor.press(key),
        }
        self.complete();
    }

    fn complete(&mut self) {
        let was_open = self.completion.is_some();
        // The arrows must go on through the history.
        let typed = if self.editor.is_browsing() { "" } else { self.editor.before_cursor() };
        self.completion = self.completion_for(typed);
        if self.completion.is_some() && (!was_open || typed.ends_with('/')) {
            self.refresh_index();
        }
    }

    /// Says whether the key was for the list.
    fn press_in_completion(&mut self, key: KeyEvent) -> bool {
        let Some(completion) = self.completion.as_mut().filter(|it| !it.offers.is_empty()) else {
            return false;
        };
        let (count, end) = (completion.offers.len(), self.editor.before_cursor().len());
        match (key.code, key.modifiers, completion.chosen()) {
            (KeyCode::Up, ..) => completion.selected = (completion.selected + count - 1) % count,
            (KeyCode::Down, ..) => completion.selected = (completion.selected + 1) % count,
            (KeyCode::Tab | KeyCode::Enter, KeyModifiers::NONE, Some(chosen)) => {
                let is_typed_out = self.editor.before_cursor()[completion.start..] == *chosen.trim_end();
                let sends = key.code == KeyCode::Enter && (is_typed_out || completion.sigil == '/');
                self.editor.replace(completion.start..end, &chosen);
                self.complete();
                if sends {
                    self.submit();
                }
            }
            _ => return false,
        }
        true
    }

    fn list_folds(&mut self) {
        if self.transcript.folds.is_empty() {
            return;
        }
        let mut menu = Dialog::menu(self.appearance.say("Unfold", "展开"));
        for fold in &self.transcript.folds {
            let fold = std::rc::Rc::clone(fold);
            menu.offer(None, fold.title.clone(), move |app| {
                app.echo(&fold.title);
                app.transcript.add_all(fold.whole.iter().cloned());
            });
        }
        self.dialogs.push_front(menu);
    }
}
