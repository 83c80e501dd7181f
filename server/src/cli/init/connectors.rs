//! Drafts a connector for a client's server. Its secrets go to files of their own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::client_file::Server;

pub const SECRETS: &str = "secrets";
const SECRET_WORDS: [&str; 9] =
    ["key", "token", "secret", "pass", "pwd", "auth", "bearer", "credential", "cookie"];
/// After these comes where the server's own code is, and not what it works on.
const OWN_FOLDER_FLAGS: [&str; 5] = ["--directory", "--project", "--prefix", "--from", "-C"];

pub struct Draft {
    pub name: String,
    pub server: Server,
    pub table: String,
    /// The folders among its arguments. The first is its root.
    pub folders: Vec<String>,
    pub secrets: BTreeMap<PathBuf, String>,
}

/// `taken` has the names of the other connectors. The error says why there can be no draft.
pub fn draft(server: Server, taken: &[&str]) -> Result<Draft, String> {
    let plain: Vec<_> = server
        .name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|it| !it.is_empty())
        .collect();
    let plain = if plain.is_empty() { "server".to_owned() } else { plain.join("-") };
    let mut names =
        [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}-{number}")));
    let name = names.find(|name| !taken.contains(&name.as_str())).unwrap_or_default();
    let mut draft =
        Draft { name, server, table: String::new(), folders: Vec::new(), secrets: BTreeMap::new() };
    let lines = match draft.server.url.clone().filter(|_| draft.server.words().is_empty()) {
        Some(url) => {
            let url = draft.value("url", &url, looks_secret(&url))?;
            [vec![format!("url = {url}")], draft.map("headers", draft.server.headers())?].concat()
        }
        None => draft.command()?,
    };
    draft.table = format!("\n[connectors.{}]\nkind = \"mcp\"\n{}\n", draft.name, lines.join("\n"));
    Ok(draft)
}

fn is_secret_name(text: &str) -> bool {
    let text = text.to_lowercase();
    SECRET_WORDS.iter().any(|word| text.contains(word)) || text.ends_with("-pat")
}

/// It names a secret and gives its value, is a URL with more than a place in it, or has a long random run.
fn looks_secret(text: &str) -> bool {
    let is_random = |run: &str| run.len() >= 20 && run.contains(|c: char| c.is_ascii_digit());
    (is_secret_name(text) && text.contains(['=', ':']))
        || (text.contains("://") && text.contains(['@', '?']))
        || text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).any(is_random)
}

impl Draft {
    fn command(&mut self) -> Result<Vec<String>, String> {
        let cwd = self.server.cwd.as_ref().map(|cwd| self.server.folder.join(self.placed(cwd)));
        let (mut words, mut previous) = (Vec::new(), String::new());
        for (index, word) in self.server.words().iter().enumerate() {
            let mut word = self.placed(word);
            // The gate starts it from another folder than the client does.
            let place = cwd.as_ref().unwrap_or(&self.server.folder).join(&word);
            if word.contains(['/', '.']) && !Path::new(&word).is_absolute() && place.exists() {
                word = place.components().collect::<PathBuf>().to_string_lossy().into_owned();
            }
            if Path::new(&word).is_absolute()
                && place.is_dir()
                && !OWN_FOLDER_FLAGS.contains(&previous.as_str())
            {
                self.folders.push(word.clone());
            }
            let follows_flag =
                previous.starts_with('-') && !previous.contains('=') && is_secret_name(&previous);
            let is_secret = follows_flag || (!place.exists() && looks_secret(&word));
            words.push(self.value(&format!("argument-{index}"), &word, is_secret)?);
            previous = word;
        }
        let root =
            cwd.map(|cwd| cwd.to_string_lossy().into_owned()).or(self.folders.first().cloned());
        let mut lines = vec![format!("command = {}", Value::from(words))];
        lines.extend(root.map(|root| format!("root = {}", Value::from(root))));
        let mut env = self.server.env();
        // Launchers keep their packages there.
        if std::env::var_os("HOME").is_some() {
            env.entry("HOME".to_owned()).or_insert("${HOME}".to_owned());
        }
        lines.extend(self.map("env", env)?);
        Ok(lines)
    }

    fn map(&mut self, key: &str, values: BTreeMap<String, String>) -> Result<Vec<String>, String> {
        let line = |(name, text): (String, String)| {
            let is_secret = text.len() >= 8 || is_secret_name(&name);
            let value = self.value(&format!("{key}-{name}"), &self.placed(&text), is_secret)?;
            let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            Ok(format!(
                "{key}.{} = {value}",
                if is_bare { name } else { Value::from(name).to_string() }
            ))
        };
        values.into_iter().map(line).collect()
    }

    /// With the folders that clients fill in themselves.
    fn placed(&self, text: &str) -> String {
        let home = std::env::home_dir().unwrap_or_default().to_string_lossy().into_owned();
        let text = text.strip_prefix("~/").map_or(text.to_owned(), |rest| format!("{home}/{rest}"));
        text.replace("${workspaceFolder}", &self.server.folder.to_string_lossy())
            .replace("${userHome}", &home)
    }

    /// A variable at the end stays one. Any other is filled in now.
    fn value(&mut self, label: &str, text: &str, mut is_secret: bool) -> Result<Value, String> {
        let (mut done, mut rest) = (String::new(), text);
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
                        "its {label} has `{reference}`, which only its client can fill in"
                    ));
                }
            };
            let value = std::env::var(&name).ok();
            if after.is_empty() && done.is_empty() && (value.is_some() || default.is_none()) {
                let prefix =
                    Some(("prefix".to_owned(), before.into())).filter(|_| !before.is_empty());
                return Ok(Table::from_iter(
                    [("env".to_owned(), name.into())].into_iter().chain(prefix),
                )
                .into());
            }
            is_secret |= is_secret_name(&name);
            let unset =
                || format!("its {label} needs the variable `{name}`; set it, and run this again");
            done += &[before, &value.or(default.map(str::to_owned)).ok_or_else(unset)?].concat();
            rest = after;
        }
        done += rest;
        if !is_secret {
            return Ok(done.into());
        }
        let name = format!("{}-{label}", self.name)
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let mut file = Path::new(SECRETS).join(name);
        while self.secrets.contains_key(&file) {
            file.as_mut_os_string().push("-");
        }
        let table = Table::from_iter([("file".to_owned(), file.to_string_lossy().as_ref().into())]);
        self.secrets.insert(file, done);
        Ok(table.into())
    }
}

/// What comes before, in and after the first `${…}` or `{env:…}`, or a text that is all `$NAME`.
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
