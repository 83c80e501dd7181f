//! Parses the patterns of a policy, such as `path:src/**`.

mod command;
mod matching;

use std::sync::Arc;

use countersign_types::ResourceName;

use super::glob::fold_name;
use super::path::is_windows_absolute;
use super::shell::program_name;
use super::{
    Access, Glob, GlobCache, NormalizedPath, PathReach, ResourceKind, TouchedResource, url,
};
use crate::diagnostic::closest_match;

/// The matcher keeps its positions in a pattern as the bits of a `u64`.
const MAX_SEGMENTS: usize = 62;

/// Whether a pattern allows or restricts. A restricting pattern matches broadly, and an allowing
/// pattern matches narrowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PatternMode {
    Allow,
    Restrict,
}

/// Whether a restricting pattern applies to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RestrictionMatch {
    No,
    /// The answer depends on what a shell glob expands to, or the call would reveal only names.
    Maybe,
    Yes,
}

/// A compiled pattern of a policy, which matches resources of one kind.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// The pattern as the policy spells it.
    pub source: Arc<str>,
    pub kind: ResourceKind,
    /// For a relative path pattern, the number of folders above the root at which it starts.
    levels_above_root: Option<usize>,
    /// The pattern matches if any of these does. For example, a restricting `~` has one for each
    /// location of home folders.
    alternatives: Arc<[Vec<Segment>]>,
    /// The pattern starts with `**/`, so it does not say where the matching files are.
    matches_anywhere: bool,
}

/// One segment of a pattern.
#[derive(Clone, Debug)]
enum Segment {
    One(Glob),
    /// `**`, which matches any number of segments, or none.
    AnyDepth,
}

impl Pattern {
    /// Compiles a pattern such as `path:src/**`. The error suggests a fix.
    pub fn parse(source: &str, mode: PatternMode, globs: &mut GlobCache) -> Result<Self, String> {
        let (prefix, text) = source.split_once(':').unwrap_or(("", source));
        let Some(kind) = ResourceKind::ALL.into_iter().find(|kind| kind.as_str() == prefix) else {
            return Err(match closest_match(prefix, ResourceKind::ALL.map(ResourceKind::as_str)) {
                Some(kind) => format!("did you mean `{kind}:{text}`?"),
                None if text.starts_with("//") => format!("did you mean `url:{source}`?"),
                None => format!(
                    "start the pattern with its kind, as in `path:{source}`. Kinds: {}",
                    ResourceKind::ALL.map(ResourceKind::as_str).join(", ")
                ),
            });
        };
        if text.is_empty() || text.trim() != text || text.starts_with('!') {
            return Err("write the pattern right after the colon, with no space and no `!`".into());
        }
        if text
            .split('{')
            .skip(1)
            .any(|inside| inside.split_once('}').is_some_and(|(inside, _)| inside.contains('/')))
            && matches!(kind, ResourceKind::Path | ResourceKind::Url)
        {
            return Err("braces cannot contain `/`; write one pattern for each alternative".into());
        }
        let restricts = mode == PatternMode::Restrict;
        let (levels_above_root, spelled) = match kind {
            ResourceKind::Path => path_alternatives(text, restricts)?,
            ResourceKind::Url if matches!(text, "*" | "**") => (None, vec![vec!["**".to_owned()]]),
            ResourceKind::Url => (None, vec![url::pattern_segments(text, restricts)?]),
            // A restriction on a table applies in every schema.
            ResourceKind::Table if restricts => {
                (None, vec![vec![text.into()], vec![format!("*.{text}")]])
            }
            ResourceKind::Table => (None, vec![vec![table_glob(text)]]),
            ResourceKind::Name => (None, vec![vec![text.to_owned()]]),
            ResourceKind::Command => {
                (None, vec![text.split_whitespace().map(str::to_owned).collect()])
            }
        };
        let mut alternatives = Vec::new();
        for segments in spelled {
            if segments.len() > MAX_SEGMENTS {
                return Err(format!("a pattern can have at most {MAX_SEGMENTS} segments"));
            }
            let compile = |segment: &String| match segment.as_str() {
                "**" => Ok(Segment::AnyDepth),
                _ if restricts => {
                    globs.compile(&fold_name(segment).replace('"', "")).map(Segment::One)
                }
                _ => globs.compile(segment).map(Segment::One),
            };
            alternatives.push(segments.iter().map(compile).collect::<Result<_, _>>()?);
        }
        let matches_anywhere = text.trim_start_matches(['.', '/']).starts_with("**/");
        Ok(Self {
            source: source.into(),
            kind,
            levels_above_root,
            alternatives: alternatives.into(),
            matches_anywhere,
        })
    }

    /// Compiles an entry of a role's `run` list, which gives the words that a command must start
    /// with.
    pub fn parse_run_entry(words: &str, globs: &mut GlobCache) -> Result<Self, String> {
        let (program, rest) = words.split_once(' ').unwrap_or((words, ""));
        let words = format!("{} {rest}", program_name(program));
        Self::parse(
            ResourceName::new(ResourceKind::Command, &words).trim_end(),
            PatternMode::Allow,
            globs,
        )
    }

    /// Returns the pattern as the policy spells it, without the prefix of its kind.
    pub fn text(&self) -> &str {
        ResourceKind::split(&self.source).map_or(&self.source, |(_, text)| text)
    }

    /// Returns a resource that this pattern matches, by treating its wildcards as literal names.
    /// Returns `None` for a command pattern.
    pub fn example(&self, root: &NormalizedPath) -> Option<TouchedResource> {
        Self::example_of(self.kind, self.text(), root)
    }

    /// Returns a read of the resource that `text` names. Returns `None` for a command, or if `text`
    /// is invalid.
    pub fn example_of(
        kind: ResourceKind,
        text: &str,
        root: &NormalizedPath,
    ) -> Option<TouchedResource> {
        match kind {
            ResourceKind::Path => root.touches(text, Access::Read, PathReach::Itself).ok()?.pop(),
            ResourceKind::Name | ResourceKind::Table => {
                Some(TouchedResource::new(kind, text.to_owned(), Access::Read))
            }
            ResourceKind::Url => url::touches(text, Access::Read).ok()?.pop(),
            ResourceKind::Command => None,
        }
    }

    /// Returns a pattern that restricts exactly this file or folder.
    pub fn protecting(location: &NormalizedPath) -> Self {
        let literal = |segment| Segment::One(Glob::Literal(fold_name(segment).into()));
        let alternatives = [location.as_str().split('/').map(literal).collect()].into();
        let source = ResourceName::new(ResourceKind::Path, location.as_str()).as_str().into();
        Self {
            source,
            kind: ResourceKind::Path,
            levels_above_root: None,
            alternatives,
            matches_anywhere: false,
        }
    }
}

/// Converts a table pattern to lower case, except between double quotes, as SQL does with names.
fn table_glob(text: &str) -> String {
    let spell = |(index, piece): (usize, &str)| match index % 2 {
        0 => piece.to_lowercase(),
        _ => piece.to_owned(),
    };
    text.split('"').enumerate().map(spell).collect()
}

/// Splits a path pattern into segments. Returns how many folders above the root a relative pattern
/// starts, and the segments of each alternative.
fn path_alternatives(
    text: &str,
    restricts: bool,
) -> Result<(Option<usize>, Vec<Vec<String>>), String> {
    // A backslash separates folders, unless it escapes a wildcard in a Unix pattern.
    let escapes = text.contains('/') && !is_windows_absolute(text);
    let mut text = if escapes { text.to_owned() } else { text.replace('\\', "/") };
    if text.ends_with('/') {
        text.push_str("**");
    }
    if text.starts_with('$') || text.starts_with('%') {
        return Err("variables are not expanded here; write `~` or the whole path".to_owned());
    }
    let from = if text.starts_with("//") { text.replace('/', "\\") } else { text };
    let location = NormalizedPath::unknown_root().join(&from).map_err(|invalid| invalid.0)?;
    let mut segments: Vec<_> = location.as_str().split('/').map(str::to_owned).collect();
    let rest = segments.split_off(1);
    let above = rest.iter().take_while(|segment| *segment == "..").count();
    let starts: &[&[&str]] = match location.anchor() {
        "." => return Ok((Some(above), vec![rest.into_iter().skip(above).collect()])),
        "" if rest.first().is_some_and(|segment| segment == "**") => &[&["*"]],
        "~" if restricts => &[&["~*"], &["", "root"], &["", "home", "*"], &["*", "Users", "*"]],
        anchor => &[&[&anchor.replace('\\', r"\\")]],
    };
    let alternative = |start: &&[&str]| {
        start.iter().map(|segment| (*segment).to_owned()).chain(rest.clone()).collect()
    };
    Ok((None, starts.iter().map(alternative).collect()))
}
