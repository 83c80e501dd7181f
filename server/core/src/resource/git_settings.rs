//! Recognises commands that print git's configuration, in which a remote's URL may contain a token.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, CallPart, PathContext, ResourceKind};

/// The git settings that a command prints.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "GitSettings")]
pub enum PrintedGitSettings {
    /// The remotes' URLs, and the rules that rewrite them.
    Remotes,
    /// The one setting with this key.
    Key(String),
    All,
}

impl PrintedGitSettings {
    /// Returns whether the setting `key` is among those printed.
    pub fn includes(&self, key: &str) -> bool {
        match self {
            Self::Remotes => key.starts_with("remote.") || key.starts_with("url."),
            Self::Key(printed) => printed.eq_ignore_ascii_case(key),
            Self::All => true,
        }
    }
}

/// Returns the git settings that `part` prints. The list is empty for any other command.
pub(super) fn printed_by(part: &CallPart) -> Vec<PrintedGitSettings> {
    let words = part.command.iter().flat_map(|command| &command.words).map(String::as_str);
    if words.clone().next() != Some("git") {
        return Vec::new();
    }
    // `-C` and its folder may come between the subcommand and its operands.
    match Vec::from_iter(words).as_slice() {
        [_, "remote", rest @ ..] => {
            let shows_urls = |word: &&str| {
                ["get-url", "show"].contains(word)
                    || word.starts_with("-v")
                    || word.starts_with("--v")
            };
            Vec::from_iter(rest.iter().any(shows_urls).then_some(PrintedGitSettings::Remotes))
        }
        [_, "ls-remote", ..] => vec![PrintedGitSettings::Remotes],
        [_, "config", ..] if part.undetermined.is_some() => vec![PrintedGitSettings::All],
        [_, "config", rest @ ..] => {
            let keys = rest.iter().filter(|word| word.contains('.'));
            keys.map(|key| PrintedGitSettings::Key((*key).to_owned())).collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the folders in which the git command of `part` may run.
pub(super) fn working_dirs<'a>(
    part: &'a CallPart,
    context: &'a PathContext,
) -> impl Iterator<Item = &'a str> {
    // The analysis records git's working directory as a listed path, unless that directory is the
    // root.
    let listed = part
        .touches
        .iter()
        .filter(|touch| (touch.kind, touch.access) == (ResourceKind::Path, Access::List));
    let listed = Vec::from_iter(listed.map(|touch| touch.text.as_str()));
    let root = listed.is_empty().then(|| context.root.as_str());
    listed.into_iter().chain(root)
}
