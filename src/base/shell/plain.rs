//! Lines so simple that their commands can be known for certain without running them.
//!
//! The grammar is built for editors and differs from bash at the edges. So only a short list of
//! syntax is accepted, and every byte between the accepted tokens must be plain white space.

use tree_sitter::Node;

/// Redirections that neither read nor write a file.
const HARMLESS_REDIRECTS: [&str; 7] =
    ["2>&1", ">&2", "1>&2", ">/dev/null", "2>/dev/null", "&>/dev/null", "</dev/null"];

/// Commands joined by `&&`, `||`, `|`, `;` or new lines, with no substitution, variable,
/// assignment, grouping or file redirection.
#[derive(Debug, Default)]
pub struct PlainLine {
    pub commands: Vec<PlainCommand>,
    /// An argument has a glob or `~`, or a command has one of the harmless redirections.
    pub needs_more_than_words: bool,
}

#[derive(Debug)]
pub struct PlainCommand {
    /// With quotes removed. Never empty.
    pub words: Vec<String>,
    /// The operator that follows the command.
    pub then: Option<&'static str>,
}

impl PlainLine {
    pub fn parse(text: &str) -> Option<Self> {
        if text.contains(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t')) {
            return None;
        }
        let tree = super::parse(text)?;
        let mut reader = LineParser { text, position: 0, line: Self::default() };
        let mut pending = vec![tree.root_node()];
        while let Some(node) = pending.pop() {
            match node.kind() {
                "program" | "list" | "pipeline" | "command" | "redirected_statement" => {
                    pending.extend(super::children_reversed(node));
                }
                "command_name" => reader.program(node)?,
                "word" | "number" | "raw_string" | "string" | "concatenation" => reader.argument(node)?,
                "file_redirect" => reader.redirect(node)?,
                "&&" => reader.operator(node, "&&")?,
                "||" => reader.operator(node, "||")?,
                "|" => reader.operator(node, "|")?,
                ";" => reader.operator(node, ";")?,
                _ => return None,
            }
        }
        reader.finish()
    }
}

/// Takes the tokens from left to right. Each method gives `None` for anything unexpected.
struct LineParser<'a> {
    text: &'a str,
    position: usize,
    line: PlainLine,
}

#[derive(PartialEq)]
enum Gap {
    None,
    Spaces,
    NewLine,
}

impl<'a> LineParser<'a> {
    fn program(&mut self, node: Node<'_>) -> Option<()> {
        let (gap, token) = self.advance(node)?;
        if let Some(open) = self.open_command() {
            (gap == Gap::NewLine).then_some(())?;
            open.then = Some(";");
        }
        // Bash takes more spellings for an assignment than the grammar does.
        (!expands(token)? && !token.contains('=')).then_some(())?;
        self.line.commands.push(PlainCommand { words: vec![unquote(token)?], then: None });
        Some(())
    }

    fn argument(&mut self, node: Node<'_>) -> Option<()> {
        let (gap, token) = self.advance(node)?;
        (gap == Gap::Spaces).then_some(())?;
        self.line.needs_more_than_words |= expands(token)?;
        self.open_command()?.words.push(unquote(token)?);
        Some(())
    }

    fn redirect(&mut self, node: Node<'_>) -> Option<()> {
        let (gap, token) = self.advance(node)?;
        let harmless = HARMLESS_REDIRECTS.contains(&token.replace(" /", "/").as_str());
        self.line.needs_more_than_words = true;
        (harmless && gap == Gap::Spaces && self.open_command().is_some()).then_some(())
    }

    fn operator(&mut self, node: Node<'_>, operator: &'static str) -> Option<()> {
        let (gap, token) = self.advance(node)?;
        (gap != Gap::NewLine && token == operator).then_some(())?;
        self.open_command()?.then = Some(operator);
        Some(())
    }

    fn finish(self) -> Option<PlainLine> {
        gap(self.text.get(self.position..)?)?;
        matches!(self.line.commands.last()?.then, None | Some(";")).then_some(self.line)
    }

    fn open_command(&mut self) -> Option<&mut PlainCommand> {
        self.line.commands.last_mut().filter(|command| command.then.is_none())
    }

    fn advance(&mut self, node: Node<'_>) -> Option<(Gap, &'a str)> {
        let before = gap(self.text.get(self.position..node.start_byte())?)?;
        self.position = node.end_byte();
        Some((before, self.text.get(node.byte_range())?))
    }
}

fn gap(text: &str) -> Option<Gap> {
    match text.replace(" \\\n", " ").as_str() {
        "" => Some(Gap::None),
        text if !text.chars().all(|letter| matches!(letter, ' ' | '\t' | '\n')) => None,
        text if text.contains('\n') => Some(Gap::NewLine),
        _ => Some(Gap::Spaces),
    }
}

/// Whether the word has a glob or `~` outside quotes. `None` if it has any other syntax.
fn expands(word: &str) -> Option<bool> {
    let mut expands = false;
    let mut quote = None;
    let mut letters = word.chars();
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (Some(open), _) if letter == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = letters.next().filter(|escaped| *escaped != '\n')?,
            (_, '$' | '`') => return None,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(letter),
            (None, '*' | '?' | '[' | ']' | '~') => expands = true,
            (None, _) if letter.is_alphanumeric() || "-_./:=,@%+^".contains(letter) => {}
            (None, _) => return None,
        }
    }
    quote.is_none().then_some(expands)
}

fn unquote(word: &str) -> Option<String> {
    let [word] = <[String; 1]>::try_from(shlex::split(word)?).ok()?;
    Some(word)
}
