//! Drafts a policy for upstreams' tools, for a person to review.
//!
//! A server's hints can make a tool stricter. They never, by themselves, make it run unasked.

use std::collections::BTreeSet;
use std::fmt::Write;

use countersign_core::mistake::excerpt;
use countersign_core::policy::Definitions;
use countersign_types::Class;
use countersign_types::escape::visible;
use serde_json::Value;

use super::connectors::Draft;

/// A name that starts with one of these reads.
const VERBS: &str = "describe fetch find get list lookup read search show view";
/// These do after `git`, or where the server says so too.
const NOUNS: &str = "diff info log status tree";
const WRITING: &str = "add and apply archive change mark modify publish submit \
 cancel checkout clear commit create delete drop edit exec execute insert merge move \
    post purge push put remove rename replace reset run send set toggle trigger update upload write";
const SECRET: &str =
    "credential credentials env key keys password passwords secret secrets token tokens";
/// These reach all that is in a folder.
const DEEP: &str = "archive copy delete grep move remove rename";
const PATHS: &str = "destination destination_path dir dir_path directory file file_path file_paths filename filenames \
    filepath files folder new_path old_path path paths repo_path source source_path target_path";

pub fn policy(connectors: &[(&Draft, Definitions)]) -> String {
    let mut tools = String::new();
    for (draft, definitions) in connectors {
        for (name, definition) in definitions {
            if definition
                .get("name")
                .and_then(Value::as_str)
                .is_some_and(|it| draft.server.allows(it))
            {
                tools += &tool(name, definition, !draft.folders.is_empty());
            }
        }
    }
    let list = |items: Vec<String>| toml::Value::from(items).to_string();
    let listed = connectors.iter().filter(|(_, tools)| !tools.is_empty());
    let mut role =
        format!("tools = {}\n", list(listed.map(|(it, _)| format!("{}_*", it.name)).collect()));
    if tools.contains("= \"file") || tools.contains("= \"path") {
        let others = connectors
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
            others.map(|folder| format!("path:{}/**", escaped(folder).trim_end_matches('/')));
        let _ = writeln!(
            role,
            "write = {}",
            list(["path:**".to_owned()].into_iter().chain(paths).collect())
        );
        role += include_str!("../../../presets/mcp-never.template");
    }
    format!(include_str!("../../../presets/mcp.template"), tools = tools, role = role)
}

fn tool(name: &str, definition: &Value, is_local: bool) -> String {
    let text = |pointer| definition.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let words = words(text("/name"));
    let has = |list: &str| list.split_whitespace().any(|word| words.iter().any(|own| own == word));
    let hint = |name: &str| definition.get("annotations").and_then(|it| it.get(name)?.as_bool());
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
        is_local && !holds_objects && PATHS.split(' ').any(|known| known == *name)
    };
    // Git takes the other paths from the repository's folder.
    let is_in_repository =
        takes("repo_path") && arguments.iter().filter(|argument| is_path(argument)).count() > 1;
    for entry @ (argument, _) in &arguments {
        let kind = match argument.as_str() {
            "url" => "url",
            "sql" => "sql",
            "query" if text("/description").contains("SQL") => "sql",
            _ if !is_path(entry) => continue,
            "repo_path" if is_in_repository => "folder",
            _ if has(DEEP) => "path",
            // Git takes a folder for all that is in it and is not ignored.
            _ if is_in_repository => "search",
            _ => "file",
        };
        let optional = if required.is_some_and(|it| it.contains(&argument.as_str().into())) {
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
        words.get(usize::from(is_git)).is_some_and(|word| list.split(' ').any(|it| it == word))
    };
    let reads = starts(VERBS)
        || (is_git && starts(NOUNS))
        || (hint("readOnlyHint") == Some(true) && (has(VERBS) || has(NOUNS)));
    let class = match () {
        () if has(SECRET) => Class::Credential,
        () if reads && !has(WRITING) && hint("readOnlyHint") != Some(false) => Class::Read,
        () if preview.is_some() => Class::ReversibleWrite,
        () if hint("openWorldHint") == Some(false) => Class::IrreversibleWrite,
        () => Class::External,
    };

    let says = text("/description")
        .split(['\n', '.'])
        .find(|it| !it.trim().is_empty())
        .unwrap_or("Nothing");
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let key = if is_bare { name.to_owned() } else { Value::from(name).to_string() };
    let mut lines =
        vec![format!("\n# It says: {}", visible(&excerpt(says.trim()))), format!("[tools.{key}]")];
    let doubt = class != Class::Read && hint("readOnlyHint") == Some(true);
    lines.push(format!(
        "class = \"{class}\"{}",
        if doubt { "    # it claims only to read" } else { "" }
    ));
    lines.extend(
        (!resources.is_empty()).then(|| format!("resources = {{ {} }}", resources.join(", "))),
    );
    lines.extend(preview.map(|preview| format!("preview = {preview}")));
    lines.join("\n") + "\n"
}

/// The words of `get_user`, `get-user` or `getUser`.
fn words(name: &str) -> Vec<String> {
    let is_camel = name.contains(char::is_lowercase);
    let spaced: String = name
        .chars()
        .flat_map(|c| (is_camel && c.is_uppercase()).then_some(' ').into_iter().chain([c]))
        .collect();
    spaced.to_lowercase().split(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect()
}
