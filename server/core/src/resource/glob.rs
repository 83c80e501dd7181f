//! Globs that match one name, or one segment of a path.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use countersign_types::escape::is_hidden;
use globset::{GlobBuilder, GlobMatcher};
use unicode_normalization::UnicodeNormalization;

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];
const SHELL_WILDCARDS: [char; 3] = ['*', '?', '['];

/// A compiled glob. Common shapes have variants of their own, which match without a regular
/// expression.
#[derive(Clone, Debug)]
pub enum Glob {
    Any,
    Literal(Box<str>),
    /// A glob with a single `*`: the text before it and the text after it.
    PrefixSuffix(Box<str>, Box<str>),
    /// The alternatives of a glob with one pair of braces.
    OneOf(Arc<[Glob]>),
    /// Any other glob.
    General(Arc<GlobMatcher>),
}

/// Compiles globs and caches them, because many roles repeat the same ones.
#[derive(Default)]
pub struct GlobCache(HashMap<String, Glob>);

impl GlobCache {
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
        let glob = match (text.split_once('*'), expand_braces(text)) {
            (Some((start, end)), _) if is_plain(start) && is_plain(end) => {
                Glob::PrefixSuffix(start.into(), end.into())
            }
            (_, Some(choices)) => Glob::OneOf(
                choices.iter().map(|text| self.compile(text)).collect::<Result<_, _>>()?,
            ),
            _ => {
                let glob =
                    GlobBuilder::new(text).backslash_escape(true).empty_alternates(true).build();
                Glob::General(Arc::new(
                    glob.map_err(|error| error.kind().to_string())?.compile_matcher(),
                ))
            }
        };
        self.0.insert(text.to_owned(), glob.clone());
        Ok(glob)
    }
}

/// Expands a single pair of braces, so that each alternative can be compared with a shell glob.
/// Returns `None` if `text` has no braces, or is too complex to expand.
pub(super) fn expand_braces(text: &str) -> Option<Vec<String>> {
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
            Self::PrefixSuffix(start, end) => {
                name.strip_prefix(&**start).is_some_and(|rest| rest.ends_with(&**end))
            }
            Self::OneOf(choices) => choices.iter().any(|choice| choice.matches(name)),
            Self::General(matcher) => matcher.is_match(name),
        }
    }

    /// Returns text that every match starts with. The text may be empty.
    pub fn literal_prefix(&self) -> &str {
        match self {
            Self::Any | Self::OneOf(_) => "",
            Self::Literal(start) | Self::PrefixSuffix(start, _) => start,
            Self::General(matcher) => literal_ends(matcher.glob().glob()).0,
        }
    }

    /// Returns whether `shell_glob` has wildcards, and may expand to `name`.
    pub(super) fn may_expand_to(shell_glob: &str, name: &str) -> bool {
        is_shell_glob(shell_glob) && Self::Literal(name.into()).may_match_expansion(shell_glob)
    }

    /// Returns whether this glob matches every name that `shell_glob` can expand to.
    pub(super) fn covers_expansion(&self, shell_glob: &str) -> bool {
        match self {
            Self::Any => true,
            Self::PrefixSuffix(start, end) => {
                let (fixed_start, fixed_end) = literal_ends(shell_glob);
                fixed_start.starts_with(&**start) && fixed_end.ends_with(&**end)
            }
            Self::OneOf(choices) => {
                choices.iter().any(|choice| choice.covers_expansion(shell_glob))
            }
            Self::Literal(_) | Self::General(_) => false,
        }
    }

    /// Returns whether `shell_glob` would include this glob's names only incidentally, without
    /// aiming at them.
    ///
    /// That is true of `*`, and of `*.json` when this glob is one literal name. Such a shell glob
    /// is treated like a folder: it includes those names only if the files really exist.
    pub(super) fn is_matched_incidentally_by(&self, shell_glob: &str) -> bool {
        let is_by_extension =
            shell_glob.strip_prefix("*.").is_some_and(|extension| !is_shell_glob(extension));
        match self {
            _ if matches!(shell_glob, "*" | "**") => true,
            Self::Literal(_) => is_by_extension,
            Self::OneOf(choices) => {
                choices.iter().all(|choice| choice.is_matched_incidentally_by(shell_glob))
            }
            Self::Any | Self::PrefixSuffix(..) | Self::General(_) => false,
        }
    }

    /// Returns whether this glob may match a name that `shell_glob` expands to. If that is unclear,
    /// the answer is true.
    pub(super) fn may_match_expansion(&self, shell_glob: &str) -> bool {
        let (start, end) = literal_ends(shell_glob);
        // A shell's wildcards do not match a leading dot.
        let is_skipped_dotfile = |text: &str| text.starts_with('.') && start.is_empty();
        let ends_agree = |(own_start, own_end): (&str, &str)| {
            !is_skipped_dotfile(own_start)
                && (start.starts_with(own_start) || own_start.starts_with(start))
                && (end.ends_with(own_end) || own_end.ends_with(end))
        };
        match self {
            Self::Any => true,
            Self::Literal(name) => {
                let inner = shell_glob.split('[').next().unwrap_or_default();
                !is_skipped_dotfile(name)
                    && name.starts_with(start)
                    && name.ends_with(end)
                    && inner.split(SHELL_WILDCARDS).all(|piece| name.contains(piece))
            }
            Self::PrefixSuffix(start, end) => ends_agree((start, end)),
            Self::OneOf(choices) => {
                choices.iter().any(|choice| choice.may_match_expansion(shell_glob))
            }
            Self::General(matcher) => ends_agree(literal_ends(matcher.glob().glob())),
        }
    }
}

pub(super) fn is_shell_glob(text: &str) -> bool {
    text.contains(SHELL_WILDCARDS)
}

/// Returns the text before a glob's first wildcard, and the text after its last.
fn literal_ends(glob: &str) -> (&str, &str) {
    let start = glob.split(WILDCARDS).next().unwrap_or_default();
    let end = glob.rsplit(['*', '?', '[', ']', '}', '\\']).next().unwrap_or_default();
    (start, end)
}

/// Normalizes a name, so that all spellings which some file system treats as equal become the same
/// text.
///
/// This removes differences of letter case, Unicode normal form and invisible characters.
pub(super) fn fold_name(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return text.into();
    }
    if text.is_ascii() {
        return text.to_ascii_lowercase().into();
    }
    let visible = text.nfd().filter(|c| c.is_whitespace() || c.is_ascii() || !is_hidden(*c));
    // Going through upper case merges `ß` with `ss`, and `ſ` with `s`.
    let lower = visible.flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    lower.flat_map(char::to_lowercase).nfc().collect::<String>().into()
}
