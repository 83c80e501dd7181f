//! Drafts a connector for one of an MCP client's servers. Each secret goes into a separate file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::client_file::ServerEntry;

pub const SECRETS_FOLDER: &str = "secrets";
const SECRET_WORDS: [&str; 9] =
    ["key", "token", "secret", "pass", "pwd", "auth", "bearer", "credential", "cookie"];
/// Flags whose value is the folder of the server's own code, not a folder that the server works on.
const CODE_FOLDER_FLAGS: [&str; 5] = ["--directory", "--project", "--prefix", "--from", "-C"];

/// A connector that has been drafted, and not yet written to the configuration.
pub struct ConnectorDraft {
    pub name: String,
    pub server: ServerEntry,
    /// The connector's table, as TOML.
    pub table: String,
    /// The folders among the server's arguments. Unless the server has a `cwd`, the first is the
    /// connector's root.
    pub folders: Vec<String>,
    /// The secret files to write, with their contents.
    pub secrets: BTreeMap<PathBuf, String>,
}

/// Drafts a connector for `server`, under a name that is not in `taken`. The error says why the
/// server must be left out.
pub fn draft_connector(server: ServerEntry, taken: &[&str]) -> Result<ConnectorDraft, String> {
    let plain: Vec<_> = server
        .name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let plain = if plain.is_empty() { "server".to_owned() } else { plain.join("-") };
    let mut names =
        [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}-{number}")));
    let name = names.find(|name| !taken.contains(&name.as_str())).unwrap_or_default();
    let mut draft = ConnectorDraft {
        name,
        server,
        table: String::new(),
        folders: Vec::new(),
        secrets: BTreeMap::new(),
    };
    let lines = match draft.server.url.clone().filter(|_| draft.server.command_line().is_empty()) {
        Some(url) => {
            let url = draft.config_value("url", &url, looks_secret(&url))?;
            [vec![format!("url = {url}")], draft.table_lines("headers", draft.server.headers())?]
                .concat()
        }
        None => draft.command_lines()?,
    };
    draft.table = format!("\n[connectors.{}]\nkind = \"mcp\"\n{}\n", draft.name, lines.join("\n"));
    Ok(draft)
}

fn is_secret_name(text: &str) -> bool {
    let text = text.to_lowercase();
    SECRET_WORDS.iter().any(|word| text.contains(word)) || text.ends_with("-pat")
}

/// Returns whether `text` names a secret and gives a value, is a URL with a user or a query, or
/// contains a long random-looking word.
fn looks_secret(text: &str) -> bool {
    let is_random = |run: &str| run.len() >= 20 && run.contains(|c: char| c.is_ascii_digit());
    (is_secret_name(text) && text.contains(['=', ':']))
        || (text.contains("://") && text.contains(['@', '?']))
        || text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).any(is_random)
}

impl ConnectorDraft {
    /// Returns the TOML lines for a server that is started by a command.
    fn command_lines(&mut self) -> Result<Vec<String>, String> {
        let cwd =
            self.server.cwd.as_ref().map(|cwd| self.server.folder.join(self.expand_folders(cwd)));
        let mut words = Vec::new();
        let mut previous = String::new();
        for (index, word) in self.server.command_line().iter().enumerate() {
            let mut word = self.expand_folders(word);
            // The gate starts the server in a different folder than the client does, so make paths
            // absolute.
            let path = cwd.as_ref().unwrap_or(&self.server.folder).join(&word);
            if word.contains(['/', '.']) && !Path::new(&word).is_absolute() && path.exists() {
                word = path.components().collect::<PathBuf>().to_string_lossy().into_owned();
            }
            if Path::new(&word).is_absolute()
                && path.is_dir()
                && !CODE_FOLDER_FLAGS.contains(&previous.as_str())
            {
                self.folders.push(word.clone());
            }
            let follows_flag =
                previous.starts_with('-') && !previous.contains('=') && is_secret_name(&previous);
            let is_secret = follows_flag || (!path.exists() && looks_secret(&word));
            words.push(self.config_value(&format!("argument-{index}"), &word, is_secret)?);
            previous = word;
        }
        let root =
            cwd.map(|cwd| cwd.to_string_lossy().into_owned()).or(self.folders.first().cloned());
        let mut lines = vec![format!("command = {}", Value::from(words))];
        lines.extend(root.map(|root| format!("root = {}", Value::from(root))));
        let mut env = self.server.env();
        // Launchers such as `npx` keep their packages in the home folder.
        if std::env::var_os("HOME").is_some() {
            env.entry("HOME".to_owned()).or_insert("${HOME}".to_owned());
        }
        lines.extend(self.table_lines("env", env)?);
        Ok(lines)
    }

    /// Returns a TOML line `key.NAME = …` for each of `values`.
    fn table_lines(
        &mut self,
        key: &str,
        values: BTreeMap<String, String>,
    ) -> Result<Vec<String>, String> {
        let line = |(name, text): (String, String)| {
            let is_secret = text.len() >= 8 || is_secret_name(&name);
            let value = self.config_value(
                &format!("{key}-{name}"),
                &self.expand_folders(&text),
                is_secret,
            )?;
            let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            Ok(format!(
                "{key}.{} = {value}",
                if is_bare { name } else { Value::from(name).to_string() }
            ))
        };
        values.into_iter().map(line).collect()
    }

    /// Expands `~/` and the folder variables that clients fill in themselves.
    fn expand_folders(&self, text: &str) -> String {
        let home = std::env::home_dir().unwrap_or_default().to_string_lossy().into_owned();
        let text = text.strip_prefix("~/").map_or(text.to_owned(), |rest| format!("{home}/{rest}"));
        text.replace("${workspaceFolder}", &self.server.folder.to_string_lossy())
            .replace("${userHome}", &home)
    }

    /// Converts `text` to a configuration value: a string, `{ env = … }` or, for a secret, `{ file
    /// = … }`.
    ///
    /// A single variable at the end of the text stays a reference. Any other variable is expanded
    /// now.
    fn config_value(
        &mut self,
        label: &str,
        text: &str,
        mut is_secret: bool,
    ) -> Result<Value, String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, reference, after)) = next_variable(rest) {
            let (name, default) =
                reference.split_once(":-").map_or((reference, None), |(a, b)| (a, Some(b)));
            let name = match name.split_once(':') {
                None => name.to_owned(),
                Some(("env", name)) => name.to_owned(),
                Some(("input", id)) => {
                    id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
                }
                Some(_) => {
                    return Err(format!(
                        "the server's {label} has `{reference}`, which only its client can fill in"
                    ));
                }
            };
            let value = std::env::var(&name).ok();
            if after.is_empty() && expanded.is_empty() && (value.is_some() || default.is_none()) {
                let prefix =
                    Some(("prefix".to_owned(), before.into())).filter(|_| !before.is_empty());
                return Ok(Table::from_iter(
                    [("env".to_owned(), name.into())].into_iter().chain(prefix),
                )
                .into());
            }
            is_secret |= is_secret_name(&name);
            let unset = || {
                format!(
                    "the server's {label} needs the variable `{name}`; set it, and run this again"
                )
            };
            expanded +=
                &[before, &value.or(default.map(str::to_owned)).ok_or_else(unset)?].concat();
            rest = after;
        }
        expanded += rest;
        if !is_secret {
            return Ok(expanded.into());
        }
        let name = format!("{}-{label}", self.name)
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let mut file = Path::new(SECRETS_FOLDER).join(name);
        while self.secrets.contains_key(&file) {
            file.as_mut_os_string().push("-");
        }
        let table = Table::from_iter([("file".to_owned(), file.to_string_lossy().as_ref().into())]);
        self.secrets.insert(file, expanded);
        Ok(table.into())
    }
}

/// Finds the first `${…}` or `{env:…}`, or a `$NAME` that ends the text. Returns the text before
/// it, the reference and the text after it.
fn next_variable(text: &str) -> Option<(&str, &str, &str)> {
    let is_name = |name: &&str| {
        !name.is_empty()
            && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    if let Some((before, name)) = text
        .split_once('$')
        .filter(|(before, name)| is_name(name) && (before.is_empty() || before.ends_with(' ')))
    {
        return Some((before, name, ""));
    }
    let (before, rest) = text.split_once("${").or_else(|| text.split_once("{env:"))?;
    rest.split_once('}').map(|(name, after)| (before, name, after))
}
