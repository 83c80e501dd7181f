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
    Wild(Arc<GlobMatcher>),
}

/// Compiles globs, sharing those that many roles repeat.
#[derive(Default)]
pub struct Globs(HashMap<String, Arc<GlobMatcher>>);

impl Globs {
    pub fn compile(&mut self, text: &str) -> Result<Glob, String> {
        if matches!(text, "*" | "**") {
            return Ok(Glob::Any);
        }
        if !text.contains(WILDCARDS) {
            return Ok(Glob::Literal(text.into()));
        }
        if let Some(known) = self.0.get(text) {
            return Ok(Glob::Wild(Arc::clone(known)));
        }
        let glob = GlobBuilder::new(text).backslash_escape(true).empty_alternates(true).build();
        let matcher = Arc::new(glob.map_err(|error| error.kind().to_string())?.compile_matcher());
        self.0.insert(text.to_owned(), Arc::clone(&matcher));
        Ok(Glob::Wild(matcher))
    }
}

impl Glob {
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Literal(literal) => **literal == *name,
            Self::Wild(matcher) => matcher.is_match(name),
        }
    }

    /// Whether this matches every name that `shell` can expand to.
    pub(super) fn covers_expansion(&self, shell: &str) -> bool {
        match self {
            Self::Any => true,
            // Brackets and question marks would match their own text, which proves nothing.
            Self::Wild(matcher) if !matcher.glob().glob().contains(['?', '[', '\\']) => {
                !shell.contains(['?', '[']) && matcher.is_match(shell)
            }
            _ => false,
        }
    }

    /// Whether this may match some name that `shell` expands to. In doubt, it may.
    pub(super) fn meets_expansion(&self, shell: &str) -> bool {
        let (start, end) = fixed_ends(shell);
        // The shell's wildcards pass over names that start with a dot.
        let skips = |text: &str| text.starts_with('.') && start.is_empty();
        match self {
            Self::Any => true,
            Self::Literal(name) => {
                let inner = shell.split('[').next().unwrap_or_default();
                !skips(name)
                    && name.starts_with(start)
                    && name.ends_with(end)
                    && inner.split(SHELL_WILDCARDS).all(|piece| name.contains(piece))
            }
            Self::Wild(matcher) => {
                let (own_start, own_end) = fixed_ends(matcher.glob().glob());
                !skips(own_start)
                    && (start.starts_with(own_start) || own_start.starts_with(start))
                    && (end.ends_with(own_end) || own_end.ends_with(end))
            }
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
