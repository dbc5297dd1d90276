//! Colours and language.

use ratatui_core::style::{Color, Style};

use crate::base::host::Host;
use crate::config::UiSettings;

pub const THEMES: [&str; 5] = ["auto", "dark", "light", "darkcolorblind", "lightcolorblind"];
pub const BOLD: Style = Style::new().bold();
pub const PLAIN: Style = Style::new();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Locale {
    #[default]
    English,
    Chinese,
}

impl Locale {
    pub fn named(name: &str) -> Option<Self> {
        match name.trim().to_lowercase().split(['-', '_', '.']).next()? {
            "en" => Some(Self::English),
            "zh" => Some(Self::Chinese),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::English => "en-US",
            Self::Chinese => "zh-CN",
        }
    }
}

/// Colour only ever repeats what a sign or a word says.
#[derive(Clone, Copy, Default)]
pub struct Appearance {
    pub theme: &'static str,
    pub locale: Locale,
    pub accent: Style,
    pub good: Style,
    pub bad: Style,
    pub warning: Style,
    pub faint: Style,
    pub keyword: Style,
    pub literal: Style,
}

impl Appearance {
    /// With a notice for each setting that names nothing.
    pub fn new(settings: &UiSettings, host: &Host) -> (Self, Vec<String>) {
        let mut notices = Vec::new();
        let set = host.text("AUTOHAND_LOCALE").or(settings.locale.clone());
        if let Some(name) = set.as_ref().filter(|name| Locale::named(name).is_none()) {
            notices.push(format!("there is no locale {name:?}; there are en-US and zh-CN"));
        }
        let locale =
            set.or_else(|| ["LC_ALL", "LC_MESSAGES", "LANG"].iter().find_map(|name| host.text(name)));
        let appearance =
            Self { locale: locale.as_deref().and_then(Locale::named).unwrap_or_default(), ..Self::default() };
        let theme = settings.theme.as_deref().unwrap_or(THEMES[0]);
        let themed = appearance.themed(theme, host).or_else(|| {
            notices.push(format!("there is no theme {theme:?}; there are {}", THEMES.join(", ")));
            appearance.themed(THEMES[0], host)
        });
        (themed.unwrap_or(appearance), notices)
    }

    pub fn themed(self, name: &str, host: &Host) -> Option<Self> {
        let name = name.trim().to_lowercase().replace(['-', '_'], "").replace("colour", "color");
        let theme = THEMES.into_iter().find(|theme| *theme == name)?;
        let is_on_white = host.text("COLORFGBG").is_some_and(|it| it.ends_with(";15") || it.ends_with(";7"));
        let is_light = theme.starts_with("light") || theme == "auto" && is_on_white;
        // Blue and orange stand in for green and red.
        let palette = match (is_light, theme.ends_with("colorblind")) {
            (false, false) => [75, 114, 203, 221, 245, 176, 180],
            (true, false) => [26, 28, 160, 130, 242, 90, 94],
            (false, true) => [153, 39, 208, 228, 245, 183, 187],
            (true, true) => [24, 26, 166, 94, 242, 54, 58],
        };
        let has_colour = host.var("NO_COLOR").is_none();
        let [accent, good, bad, warning, faint, keyword, literal] =
            palette.map(|index| if has_colour { PLAIN.fg(Color::Indexed(index)) } else { PLAIN });
        Some(Self { theme, locale: self.locale, accent, good, bad, warning, faint, keyword, literal })
    }

    /// Each text stands beside its translation, so that neither can be missing.
    pub fn say<T>(&self, english: T, chinese: T) -> T {
        match self.locale {
            Locale::English => english,
            Locale::Chinese => chinese,
        }
    }

    pub fn alarm(&self) -> Style {
        self.bad.bold().reversed()
    }
}
