//! Drafts a policy for the tools of upstream MCP servers, for a person to review.
//!
//! A server's hints can make a tool's class stricter. Hints alone never let a tool run without
//! approval.

use std::collections::BTreeSet;
use std::fmt::Write;

use countersign_core::diagnostic::excerpt;
use countersign_core::policy::ToolDefinitions;
use countersign_types::Class;
use countersign_types::escape::escape_hidden;
use serde_json::Value;

use super::connectors::ConnectorDraft;

/// A tool whose name starts with one of these words only reads.
const READ_VERBS: &str = "describe fetch find get list lookup read search show view";
/// These words mean a read after `git`, or if the server also hints that the tool is read-only.
const READ_NOUNS: &str = "diff info log status tree";
/// A tool with one of these words in its name is never drafted as a read.
const WRITE_WORDS: &str = "add and apply archive change mark modify publish submit \
 cancel checkout clear commit create delete drop edit exec execute insert merge move \
    post purge push put remove rename replace reset run send set toggle trigger update upload write";
const CREDENTIAL_WORDS: &str =
    "credential credentials env key keys password passwords secret secrets token tokens";
/// A tool with one of these words in its name reaches everything inside a folder.
const RECURSIVE_WORDS: &str = "archive copy delete grep move remove rename";
/// The names of arguments that hold paths.
const PATH_ARGUMENTS: &str = "destination destination_path dir dir_path directory file file_path file_paths filename filenames \
    filepath files folder new_path old_path path paths repo_path source source_path target_path";

/// Returns the text of a policy with every listed tool, and one role that may use them all.
pub fn draft_policy(connectors: &[(&ConnectorDraft, ToolDefinitions)]) -> String {
    let mut tools = String::new();
    for (draft, definitions) in connectors {
        for (name, definition) in definitions {
            if definition
                .get("name")
                .and_then(Value::as_str)
                .is_some_and(|tool_name| draft.server.allows(tool_name))
            {
                tools += &draft_tool(name, definition, !draft.folders.is_empty());
            }
        }
    }
    let list = |items: Vec<String>| toml::Value::from(items).to_string();
    let listed = connectors.iter().filter(|(_, tools)| !tools.is_empty());
    let mut role = format!(
        "tools = {}\n",
        list(listed.map(|(draft, _)| format!("{}_*", draft.name)).collect())
    );
    if tools.contains("= \"file") || tools.contains("= \"path") {
        let folders = connectors
            .iter()
            .flat_map(|(draft, _)| &draft.folders)
            .collect::<BTreeSet<_>>()
            .into_iter();
        let escaped = |folder: &String| {
            folder
                .chars()
                .flat_map(|c| "*?[]{}".contains(c).then_some('\\').into_iter().chain([c]))
                .collect::<String>()
        };
        let paths =
            folders.map(|folder| format!("path:{}/**", escaped(folder).trim_end_matches('/')));
        let _ = writeln!(
            role,
            "write = {}",
            list(["path:**".to_owned()].into_iter().chain(paths).collect())
        );
        role += include_str!("../../../presets/mcp-never.template");
    }
    format!(include_str!("../../../presets/mcp.template"), tools = tools, role = role)
}

/// Returns the `[tools.NAME]` table for one tool. `is_local` says that its server works on this
/// machine's disk.
fn draft_tool(name: &str, definition: &Value, is_local: bool) -> String {
    let text = |pointer| definition.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let words = split_words(text("/name"));
    let has =
        |list: &str| list.split_whitespace().any(|word| words.iter().any(|part| part == word));
    let hint =
        |name: &str| definition.get("annotations").and_then(|hints| hints.get(name)?.as_bool());
    let takes = |argument: &str| {
        definition.pointer(&format!("/inputSchema/properties/{argument}")).is_some()
    };

    let mut resources = Vec::new();
    let required = definition.pointer("/inputSchema/required").and_then(Value::as_array);
    let arguments = definition.pointer("/inputSchema/properties").and_then(Value::as_object);
    let arguments = Vec::from_iter(arguments.into_iter().flatten());
    let is_path = |(name, schema): &(&String, &Value)| {
        let holds_objects = ["/type", "/items/type"]
            .iter()
            .any(|key| schema.pointer(key) == Some(&"object".into()));
        is_local && !holds_objects && PATH_ARGUMENTS.split(' ').any(|known| known == *name)
    };
    // Git resolves the other paths against the repository's folder.
    let is_in_repository =
        takes("repo_path") && arguments.iter().filter(|argument| is_path(argument)).count() > 1;
    for entry @ (argument, _) in &arguments {
        let kind = match argument.as_str() {
            "url" => "url",
            "sql" => "sql",
            "query" if text("/description").contains("SQL") => "sql",
            _ if !is_path(entry) => continue,
            "repo_path" if is_in_repository => "folder",
            _ if has(RECURSIVE_WORDS) => "path",
            // To git, a folder means everything in it that is not ignored.
            _ if is_in_repository => "search",
            _ => "file",
        };
        let optional = if required.is_some_and(|names| names.contains(&argument.as_str().into())) {
            ""
        } else {
            "?"
        };
        resources.push(format!("{argument} = \"{kind}{optional}\""));
    }
    let preview = match text("/name") {
        _ if !is_local || !takes("path") => None,
        "write_file" if takes("content") => Some(r#"{ file = "path", content = "content" }"#),
        "edit_file" if takes("edits/items/properties/oldText") => {
            Some(r#"{ file = "path", edits = "edits", old = "oldText", new = "newText" }"#)
        }
        _ => None,
    };
    let is_git = words.first().is_some_and(|word| word == "git");
    let starts = |list: &str| {
        words
            .get(usize::from(is_git))
            .is_some_and(|word| list.split(' ').any(|known| known == word))
    };
    let reads = starts(READ_VERBS)
        || (is_git && starts(READ_NOUNS))
        || (hint("readOnlyHint") == Some(true) && (has(READ_VERBS) || has(READ_NOUNS)));
    let class = if has(CREDENTIAL_WORDS) {
        Class::Credential
    } else if reads && !has(WRITE_WORDS) && hint("readOnlyHint") != Some(false) {
        Class::Read
    } else if preview.is_some() {
        Class::ReversibleWrite
    } else if hint("openWorldHint") == Some(false) {
        Class::IrreversibleWrite
    } else {
        Class::External
    };

    let summary = text("/description")
        .split(['\n', '.'])
        .find(|sentence| !sentence.trim().is_empty())
        .unwrap_or("Nothing");
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let key = if is_bare { name.to_owned() } else { Value::from(name).to_string() };
    let mut lines = vec![
        format!("\n# It says: {}", escape_hidden(&excerpt(summary.trim()))),
        format!("[tools.{key}]"),
    ];
    let contradicts_hint = class != Class::Read && hint("readOnlyHint") == Some(true);
    lines.push(format!(
        "class = \"{class}\"{}",
        if contradicts_hint { "    # it claims only to read" } else { "" }
    ));
    lines.extend(
        (!resources.is_empty()).then(|| format!("resources = {{ {} }}", resources.join(", "))),
    );
    lines.extend(preview.map(|preview| format!("preview = {preview}")));
    lines.join("\n") + "\n"
}

/// Splits a name such as `get_user`, `get-user` or `getUser` into lowercase words.
fn split_words(name: &str) -> Vec<String> {
    let is_camel = name.contains(char::is_lowercase);
    let spaced: String = name
        .chars()
        .flat_map(|c| (is_camel && c.is_uppercase()).then_some(' ').into_iter().chain([c]))
        .collect();
    spaced.to_lowercase().split(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect()
}
