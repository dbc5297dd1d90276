//! No line that holds an unlisted command runs outside the jail.
//!
//! The judge is a second reader that shares no code with the matcher. It knows only quoting and
//! the operators between commands, and gives up on all other syntax.

#![no_main]

use std::path::Path;

use autohand::base::shell::{Excluded, Route};

libfuzzer_sys::fuzz_target!(|rest: &str| {
    let excluded =
        Excluded::new(&["ok *".into(), "hg push *".into()], || None).expect("the patterns are valid");
    for line in [format!("ok {rest}"), format!("{rest}ok"), format!("hg push;{rest}")] {
        let route = excluded.route(&line, Path::new("/"), |name| Some(Path::new("/bin").join(name)));
        let Route::Outside(rebuilt) = route else { continue };

        let mut commands = read(&line).unwrap_or_else(|| panic!("{line:?} has more than words"));
        for words in &mut commands {
            assert!(words[0] == "ok" || words.starts_with(&["hg".into(), "push".into()]), "{line:?}");
            words[0].insert_str(0, "/bin/");
        }
        assert_eq!(read(&rebuilt), Some(commands), "{line:?} became {rebuilt:?}");
    }
});

/// The words of each command, as a POSIX shell splits them.
fn read(line: &str) -> Option<Vec<Vec<String>>> {
    let mut commands = vec![Vec::new()];
    let (mut word, mut quote) = (None::<String>, None);
    let mut letters = line.chars().chain(['\n']);
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (Some('\''), _) => word.get_or_insert_default().push(letter),
            (_, '$' | '`') => return None,
            (_, '\\') => match letters.next()? {
                '\n' => {}
                kept if quote.is_some() && !"$`\"\\".contains(kept) => {
                    word.get_or_insert_default().extend(['\\', kept]);
                }
                escaped => word.get_or_insert_default().push(escaped),
            },
            (None, '\'' | '"') => {
                word.get_or_insert_default();
                quote = Some(letter);
            }
            (None, ' ' | '\t') => commands.last_mut()?.extend(word.take()),
            (None, '\n' | ';' | '|' | '&') => {
                if letter == '&' && letters.next() != Some('&') {
                    return None;
                }
                commands.last_mut()?.extend(word.take());
                commands.push(Vec::new());
            }
            (None, '<' | '>' | '(' | ')' | '{' | '}' | '*' | '?' | '[' | '~' | '#' | '!') => return None,
            _ => word.get_or_insert_default().push(letter),
        }
    }
    commands.retain(|words| !words.is_empty());
    quote.is_none().then_some(commands)
}
