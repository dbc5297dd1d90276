//! XML in the style of Maven's `settings.xml`: a setting is an element that holds only text.

use xmlparser::{ElementEnd, Token, Tokenizer};

use super::filter::Filter;
use super::input::ScrubError;

const MAX_DEPTH: usize = 32;

#[derive(Default)]
struct Element<'a> {
    name: &'a str,
    /// As written, with its entities.
    text: String,
    /// The children that were kept, as XML. `None` until a child is seen.
    children: Option<String>,
}

/// Attributes are dropped, since Maven takes no setting from one.
pub fn scrub(text: &str, filter: &mut Filter) -> Result<String, ScrubError> {
    let mut open: Vec<Element> = Vec::new();
    let mut root = None;
    for token in Tokenizer::from(text) {
        let token = token.map_err(|error| ScrubError::Syntax {
            line: error.pos().row as usize,
            problem: "not valid XML",
        })?;
        let syntax_error = |problem| ScrubError::at(text.as_bytes(), token.span().start(), problem);
        match (token, open.last_mut()) {
            (Token::DtdStart { .. } | Token::EmptyDtd { .. }, _) => return Err(syntax_error("a DOCTYPE")),
            (Token::ElementStart { local, .. }, _) => {
                if open.len() == MAX_DEPTH {
                    return Err(syntax_error("elements nested more than 32 deep"));
                }
                open.push(Element { name: local.as_str(), ..Element::default() });
            }
            (Token::Text { text }, Some(element)) => element.text += &text,
            (Token::Cdata { text, .. }, Some(element)) => {
                element.text += &text.replace('&', "&amp;").replace('<', "&lt;");
            }
            (Token::ElementEnd { end: ElementEnd::Close(_, name), .. }, Some(element))
                if name != element.name =>
            {
                return Err(syntax_error("a closing tag that does not match"));
            }
            (Token::ElementEnd { end: ElementEnd::Close(..) | ElementEnd::Empty, .. }, _) => {
                let element = open.pop().ok_or_else(|| syntax_error("a closing tag that does not match"))?;
                let name = element.name;
                let xml = render(element, &open, filter);
                match open.last_mut() {
                    Some(parent) => parent.children.get_or_insert_default().extend(xml),
                    None => root = Some(xml.unwrap_or_else(|| format!("<{name}/>\n"))),
                }
            }
            _ => {}
        }
    }
    root.ok_or_else(|| {
        ScrubError::at(text.as_bytes(), text.len(), "the root element is missing or not closed")
    })
}

fn render(element: Element, parents: &[Element], filter: &mut Filter) -> Option<String> {
    let Element { name, text, children } = element;
    let content = match children {
        Some(children) if !children.is_empty() => format!("\n{children}"),
        None if !text.trim().is_empty() => {
            let path: Vec<&str> = parents.iter().map(|parent| parent.name).chain([name]).collect();
            filter.admit(&path, text.trim())?.replace('>', "&gt;")
        }
        _ => return None,
    };
    Some(format!("<{name}>{content}</{name}>\n"))
}
