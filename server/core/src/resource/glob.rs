//! Wildcards within one name or one step of a path.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use countersign_types::escape::is_hidden;
use globset::{GlobBuilder, GlobMatcher};
use unicode_normalization::UnicodeNormalization;

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];
const SHELL_WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Clone, Debug)]
pub enum Glob {
    Any,
    Literal(Box<str>),
    /// What comes before and after its one `*`.
    Ends(Box<str>, Box<str>),
    /// The choices that its braces give.
    OneOf(Arc<[Glob]>),
    Wild(Arc<GlobMatcher>),
}

/// Compiles globs, sharing those that many roles repeat.
#[derive(Default)]
pub struct Globs(HashMap<String, Glob>);

impl Globs {
    pub fn compile(&mut self, text: &str) -> Result<Glob, String> {
        if matches!(text, "*" | "**") {
            return Ok(Glob::Any);
        }
        if !text.contains(WILDCARDS) {
            return Ok(Glob::Literal(text.into()));
        }
        if let Some(known) = self.0.get(text) {
            return Ok(known.clone());
        }
        let is_plain = |text: &str| !text.contains(WILDCARDS);
        let glob = match (text.split_once('*'), choices(text)) {
            (Some((start, end)), _) if is_plain(start) && is_plain(end) => {
                Glob::Ends(start.into(), end.into())
            }
            (_, Some(choices)) => Glob::OneOf(
                choices.iter().map(|text| self.compile(text)).collect::<Result<_, _>>()?,
            ),
            _ => {
                let glob =
                    GlobBuilder::new(text).backslash_escape(true).empty_alternates(true).build();
                Glob::Wild(Arc::new(
                    glob.map_err(|error| error.kind().to_string())?.compile_matcher(),
                ))
            }
        };
        self.0.insert(text.to_owned(), glob.clone());
        Ok(glob)
    }
}

/// Spells out a single pair of braces, so that each choice can be compared with a shell's glob.
pub(super) fn choices(text: &str) -> Option<Vec<String>> {
    let (start, rest) = text.split_once('{')?;
    let (inside, end) = rest.split_once('}')?;
    let is_simple = !rest.contains('{')
        && !text.contains('\\')
        && [start, inside]
            .iter()
            .all(|part| part.matches('[').count() == part.matches(']').count());
    is_simple.then(|| inside.split(',').map(|choice| [start, choice, end].concat()).collect())
}

impl Glob {
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Literal(literal) => **literal == *name,
            Self::Ends(start, end) => {
                name.strip_prefix(&**start).is_some_and(|rest| rest.ends_with(&**end))
            }
            Self::OneOf(choices) => choices.iter().any(|choice| choice.matches(name)),
            Self::Wild(matcher) => matcher.is_match(name),
        }
    }

    /// The text that every match starts with.
    pub fn start(&self) -> &str {
        match self {
            Self::Any | Self::OneOf(_) => "",
            Self::Literal(start) | Self::Ends(start, _) => start,
            Self::Wild(matcher) => fixed_ends(matcher.glob().glob()).0,
        }
    }

    pub(super) fn may_expand_to(shell: &str, name: &str) -> bool {
        is_shell_glob(shell) && Self::Literal(name.into()).meets_expansion(shell)
    }

    /// Whether this matches every name that `shell` can expand to.
    pub(super) fn covers_expansion(&self, shell: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Ends(start, end) => {
                let (fixed_start, fixed_end) = fixed_ends(shell);
                fixed_start.starts_with(&**start) && fixed_end.ends_with(&**end)
            }
            Self::OneOf(choices) => choices.iter().any(|choice| choice.covers_expansion(shell)),
            Self::Literal(_) | Self::Wild(_) => false,
        }
    }

    /// Whether `shell` takes in such names only as it takes in any: as `*` does, or `*.json` does
    /// one whole name. Like a folder, it then holds them only if they are really there.
    pub(super) fn is_swept_by(&self, shell: &str) -> bool {
        let is_by_extension =
            shell.strip_prefix("*.").is_some_and(|extension| !is_shell_glob(extension));
        match self {
            _ if matches!(shell, "*" | "**") => true,
            Self::Literal(_) => is_by_extension,
            Self::OneOf(choices) => choices.iter().all(|choice| choice.is_swept_by(shell)),
            Self::Any | Self::Ends(..) | Self::Wild(_) => false,
        }
    }

    /// Whether this may match some name that `shell` expands to. In doubt, it may.
    pub(super) fn meets_expansion(&self, shell: &str) -> bool {
        let (start, end) = fixed_ends(shell);
        // The shell's wildcards pass over names that start with a dot.
        let skips = |text: &str| text.starts_with('.') && start.is_empty();
        let ends_agree = |(own_start, own_end): (&str, &str)| {
            !skips(own_start)
                && (start.starts_with(own_start) || own_start.starts_with(start))
                && (end.ends_with(own_end) || own_end.ends_with(end))
        };
        match self {
            Self::Any => true,
            Self::Literal(name) => {
                let inner = shell.split('[').next().unwrap_or_default();
                !skips(name)
                    && name.starts_with(start)
                    && name.ends_with(end)
                    && inner.split(SHELL_WILDCARDS).all(|piece| name.contains(piece))
            }
            Self::Ends(start, end) => ends_agree((start, end)),
            Self::OneOf(choices) => choices.iter().any(|choice| choice.meets_expansion(shell)),
            Self::Wild(matcher) => ends_agree(fixed_ends(matcher.glob().glob())),
        }
    }
}

pub(super) fn is_shell_glob(text: &str) -> bool {
    text.contains(SHELL_WILDCARDS)
}

/// The text before a glob's first wildcard and after its last.
fn fixed_ends(glob: &str) -> (&str, &str) {
    let start = glob.split(WILDCARDS).next().unwrap_or_default();
    let end = glob.rsplit(['*', '?', '[', ']', '}', '\\']).next().unwrap_or_default();
    (start, end)
}

/// One spelling for all those that some file system takes as the same name.
pub(super) fn fold(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return text.into();
    }
    if text.is_ascii() {
        return text.to_ascii_lowercase().into();
    }
    let seen = text.nfd().filter(|c| c.is_whitespace() || c.is_ascii() || !is_hidden(*c));
    // Going through upper case merges `ß` with `ss`, and `ſ` with `s`.
    let lower = seen.flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    lower.flat_map(char::to_lowercase).nfc().collect::<String>().into()
}
