//! How each tool is described to the model.

use serde_json::{Map, Value, json};

use crate::protocol::{Tool, ToolSpec};

/// Name, JSON type and description.
type Parameter = (&'static str, &'static str, &'static str);

const PATH: Parameter = ("path", "string", "Absolute, or relative to the current folder");
const FOLDER: Parameter = ("path", "string", "Where to look; the current folder by default");
const GLOB: Parameter = ("glob", "string", "Only files that match, such as *.rs, src/**/*.ts or !*.md");
const SKILL: Parameter = ("name", "string", "The skill's name");
const OUTSIDE: Parameter = ("outside", "boolean", "Leave the sandbox; needs a person's approval");
const STEPS: Parameter = ("steps", "array", "In order");
const JOB: Parameter = ("id", "integer", "The job's number");

impl Tool {
    /// A small model sets every argument that it is shown, so `outside` is shown only if it can succeed.
    pub fn spec(self, can_leave: bool) -> ToolSpec {
        let (description, required, optional): (&str, &[Parameter], &[Parameter]) = match self {
            Self::RunCommand => (
                "Run a command in a new bash shell in the sandbox, with no input. Returns its output and exit status.",
                &[("command", "string", "The command line")],
                &[
                    ("directory", "string", "Folder to run in"),
                    ("timeout", "integer", "Seconds"),
                    ("background", "boolean", "Return a job number at once; for servers"),
                    (
                        "terminal",
                        "boolean",
                        "Run it as a job on a terminal, for a program that needs job_input",
                    ),
                    OUTSIDE,
                ],
            ),
            Self::LoadSkill => (
                "Get a skill's instructions, or one of its other files.",
                &[SKILL],
                &[("file", "string", "Relative to the skill's folder")],
            ),
            Self::RunSkill => (
                "Run one of a skill's scripts, in a sandbox of its own. Returns its output and exit status.",
                &[SKILL, ("script", "string", "Relative to the skill's folder")],
                &[("args", "array", "Its arguments")],
            ),
            Self::JobOutput => (
                "Get a background job's state, and its output since the last look.",
                &[JOB],
                &[(
                    "wait",
                    "integer",
                    "First wait up to this many seconds for it to end, or to print and fall silent",
                )],
            ),
            Self::JobInput => (
                "Type into a job that has a terminal. Returns what it then prints.",
                &[
                    JOB,
                    (
                        "text",
                        "string",
                        "End a line with a newline; \\u0003 is Ctrl-C, and \\u0004 ends the input",
                    ),
                ],
                &[],
            ),
            Self::WebFetch => (
                "Get a web page as Markdown, or another text or image by its URL, if the sandbox's network allows it.",
                &[("url", "string", "Starts with https:// or http://")],
                &[],
            ),
            Self::UpdatePlan => (
                "Show the user your checklist for a task of several steps. Send it whole whenever it changes.",
                &[STEPS],
                &[],
            ),
            Self::AskUser => (
                "Ask the user something that you cannot find out, and that changes what you do.",
                &[("question", "string", "One question")],
                &[("options", "array", "Likely answers, the best first")],
            ),
            Self::EnterPlanMode => (
                "Make the workspace read-only, to agree on a plan before a large or risky change. Ends all jobs.",
                &[],
                &[],
            ),
            Self::ExitPlanMode => (
                "Give the user your plan. If they approve it, you can change files.",
                &[("plan", "string", "In Markdown")],
                &[],
            ),
            Self::Delegate => (
                "Have a subagent do a part of the work in a context of its own, and get its report. Use it where that \
                 saves you much reading. The calls in one reply run at the same time, so give each other files to change.",
                &[
                    ("agent", "string", "One of the listed subagents"),
                    (
                        "task",
                        "string",
                        "All that it must know: it sees the workspace, but not this conversation, your $TMPDIR or your jobs' servers",
                    ),
                ],
                &[],
            ),
            Self::Recall => (
                "Search the user's knowledge bases, the notes in memory, and this project's earlier sessions. Returns \
                 passages, each with its file and line.",
                &[("query", "string", "The words that a passage is likely to have")],
                &[],
            ),
            Self::JobStop => ("End a background job and all that it started.", &[JOB], &[]),
            Self::ReadFile => (
                "Read a text file, or look at an image. Each line comes after its number and a tab, which are not in the file.",
                &[PATH],
                &[("offset", "integer", "First line, from 1"), ("limit", "integer", "How many lines")],
            ),
            Self::WriteFile => (
                "Create a file, with its folders, or replace all of its contents.",
                &[PATH, ("contents", "string", "The whole file")],
                &[],
            ),
            Self::EditFile => (
                "Replace text in a file. The text must match exactly, indentation included, and only once.",
                &[
                    PATH,
                    ("old_string", "string", "The text to replace"),
                    ("new_string", "string", "Its replacement"),
                ],
                &[("replace_all", "boolean", "Replace every match")],
            ),
            Self::ApplyPatch => (
                "Change, add, move or delete files with one patch. Either all of it applies or nothing changes.",
                &[(
                    "patch",
                    "string",
                    "A unified diff, or the `*** Begin Patch` form, with a few lines of context",
                )],
                &[("path", "string", "The file, if the patch names none")],
            ),
            Self::Search => (
                "Find lines by regular expression. Skips binary files and what git ignores.",
                &[("query", "string", "A regular expression; start it with (?i) to ignore case")],
                &[FOLDER, GLOB, ("context", "integer", "Lines to show around each match")],
            ),
            Self::ListTree => (
                "List files and folders. Skips what git ignores.",
                &[],
                &[FOLDER, ("depth", "integer", "Levels to descend; 3 by default, all with a glob"), GLOB],
            ),
            Self::SaveMemory => (
                "Keep a lasting fact or preference for later sessions. Never a secret.",
                &[("fact", "string", "One sentence that makes sense by itself")],
                &[("scope", "string", "project (the default), or user for every project")],
            ),
        };
        let property = |parameter @ (name, kind, about): &Parameter| {
            let mut schema = json!({"type": kind, "description": about});
            if *parameter == STEPS {
                let status = json!({"type": "string", "enum": ["pending", "in_progress", "completed"]});
                let fields = json!({"step": {"type": "string"}, "status": status});
                schema["items"] =
                    json!({"type": "object", "properties": fields, "required": ["step", "status"]});
            } else if *kind == "array" {
                schema["items"] = json!({"type": "string"});
            }
            ((*name).to_owned(), schema)
        };
        let optional = optional.iter().filter(|parameter| can_leave || **parameter != OUTSIDE);
        let properties: Map<String, Value> = required.iter().chain(optional).map(property).collect();
        let required: Vec<_> = required.iter().map(|(name, ..)| name).collect();
        ToolSpec {
            name: self.name().into(),
            description: description.into(),
            parameters: json!({"type": "object", "properties": properties, "required": required}),
        }
    }
}
