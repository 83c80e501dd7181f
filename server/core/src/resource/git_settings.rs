//! Finds the commands that print git's settings, where a remote's URL may hold a token.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, Kind, Part, Place};

/// The settings of git that a command prints.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GitSettings {
    /// The remotes' URLs, and the rules that rewrite them.
    Remotes,
    Key(String),
    All,
}

impl GitSettings {
    /// Whether the setting `key` is among these.
    pub fn include(&self, key: &str) -> bool {
        match self {
            Self::Remotes => key.starts_with("remote.") || key.starts_with("url."),
            Self::Key(own) => own.eq_ignore_ascii_case(key),
            Self::All => true,
        }
    }
}

/// Returns the settings that `part` prints, if it is such a command.
pub(super) fn printed_by(part: &Part) -> Vec<GitSettings> {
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
            Vec::from_iter(rest.iter().any(shows_urls).then_some(GitSettings::Remotes))
        }
        [_, "ls-remote", ..] => vec![GitSettings::Remotes],
        [_, "config", ..] if part.doubt.is_some() => vec![GitSettings::All],
        [_, "config", rest @ ..] => {
            let keys = rest.iter().filter(|word| word.contains('.'));
            keys.map(|key| GitSettings::Key((*key).to_owned())).collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the folders in which the git command of `part` may run.
pub(super) fn folders<'a>(part: &'a Part, place: &'a Place) -> impl Iterator<Item = &'a str> {
    // The catalogue has git list its folder, unless that is the root.
    let listed = part
        .touches
        .iter()
        .filter(|touch| (touch.kind, touch.access) == (Kind::Path, Access::List));
    let listed = Vec::from_iter(listed.map(|touch| touch.text.as_str()));
    let root = listed.is_empty().then(|| place.root.as_str());
    listed.into_iter().chain(root)
}
