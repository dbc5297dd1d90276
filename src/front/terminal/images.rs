//! Images that the user pastes. The host only fetches their bytes, and the jail decodes them.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::app::App;
use crate::base::files;
use crate::broker::Broker;
use crate::protocol::Draft;
use crate::tools::worker::MAX_IMAGE_BYTES;

const ENDINGS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];
/// Each prints the clipboard's image.
const CLIPBOARDS: [(&str, &[&str]); 3] = [
    ("wl-paste", &["--type", "image/png"]),
    ("xclip", &["-selection", "clipboard", "-target", "image/png", "-out"]),
    ("pngpaste", &["-"]),
];

/// The programs of [`CLIPBOARDS`] that are installed.
#[derive(Clone)]
pub struct Clipboard(Vec<(PathBuf, &'static [&'static str])>);

impl Clipboard {
    pub fn find(broker: &Broker) -> Self {
        Self(
            CLIPBOARDS
                .iter()
                .filter_map(|(name, words)| Some((broker.trusted_program(name)?, *words)))
                .collect(),
        )
    }

    fn image(&self) -> Option<Vec<u8>> {
        self.0.iter().find_map(|(program, words)| {
            let mut command = Command::new(program);
            let mut child = command
                .args(*words)
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .ok()?;
            let mut bytes = Vec::new();
            let read = child.stdout.take()?.take(MAX_IMAGE_BYTES + 1).read_to_end(&mut bytes);
            let has_worked =
                child.wait().is_ok_and(|it| it.success()) || bytes.len() as u64 > MAX_IMAGE_BYTES;
            (read.is_ok() && has_worked && !bytes.is_empty()).then_some(bytes)
        })
    }
}

impl App {
    /// A clipboard's owner may take any time to answer, so the app does not wait.
    pub fn paste_clipboard(&mut self) {
        let (clipboard, relay) = (self.clipboard.clone(), self.relay.clone());
        let _ = std::thread::Builder::new().spawn(move || match clipboard.image() {
            Some(bytes) => relay.tell(|app| app.add_image(bytes)),
            None => relay.tell(|app| {
                app.warn(app.appearance.say(
                    "The clipboard has no image, or none of wl-paste, xclip and pngpaste is installed.",
                    "剪贴板中没有图片，或未安装 wl-paste、xclip、pngpaste。",
                ));
            }),
        });
    }

    /// A terminal pastes the path of a file that is dropped on it. Says whether `pasted` was that of an image.
    pub fn paste_image_file(&mut self, pasted: &str) -> bool {
        let words = shlex::split(pasted).filter(|words| words.len() == 1).map(|words| words.concat());
        let is_image = |path: &&Path| {
            let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
            path.is_absolute() && ENDINGS.iter().any(|it| ending == *it)
        };
        let paths = words.iter().map(String::as_str).chain([pasted.trim()]).map(Path::new);
        // The jail may have put a link there.
        let bytes = paths.filter(is_image).find_map(|path| files::read_nofollow(path, MAX_IMAGE_BYTES).ok());
        let is_argument = self.editor.text().starts_with(['!', '/']);
        bytes.filter(|_| !is_argument).map(|bytes| self.add_image(bytes)).is_some()
    }

    fn add_image(&mut self, bytes: Vec<u8>) {
        self.images.retain(|(name, _)| self.editor.text().contains(name));
        if self.images.len() >= Draft::MAX_IMAGES {
            return self.fail(
                self.appearance.say("A request may have 10 images at most.", "一条请求最多 10 张图片。"),
            );
        }
        self.images_pasted += 1;
        let name = format!("[image {}]", self.images_pasted);
        self.editor.insert(&format!("{name} "));
        self.images.push((name, bytes));
    }
}
