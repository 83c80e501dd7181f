//! The patterns of a policy, such as `path:src/**`.

mod command;
mod matching;

use std::sync::Arc;

use super::glob::fold;
use super::path::is_windows_absolute;
use super::shell::program_name;
use super::{Access, Glob, Globs, Kind, Location, Reach, Touch, url};
use crate::mistake::nearest;

/// A set of positions in a pattern is one machine word.
const MAX_STEPS: usize = 62;

/// What restricts is read broadly, and what allows is read narrowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stance {
    Allow,
    Restrict,
}

/// Whether a restricting pattern applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hit {
    No,
    /// It depends on what a shell glob expands to, or only names would be seen.
    Maybe,
    Yes,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    /// As the policy spells it.
    pub source: Arc<str>,
    pub kind: Kind,
    /// For a relative path, how many folders above the root it starts.
    above_root: Option<usize>,
    /// Each is a way to match. A restricting `~` has one for each place that homes are kept.
    ways: Arc<[Vec<Step>]>,
    /// It starts with `**/`, so it says nothing of where such files are.
    floats: bool,
}

#[derive(Clone, Debug)]
enum Step {
    One(Glob),
    AnyDepth,
}

impl Pattern {
    pub fn parse(source: &str, stance: Stance, globs: &mut Globs) -> Result<Self, String> {
        let (prefix, text) = source.split_once(':').unwrap_or(("", source));
        let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.as_str() == prefix) else {
            return Err(match nearest(prefix, Kind::ALL.map(Kind::as_str)) {
                Some(kind) => format!("did you mean `{kind}:{text}`?"),
                None if text.starts_with("//") => format!("did you mean `url:{source}`?"),
                None => format!("start it with its kind, as in `path:{source}`"),
            });
        };
        if text.is_empty() || text.trim() != text || text.starts_with('!') {
            return Err("write the pattern right after the colon, with no space and no `!`".into());
        }
        if text
            .split('{')
            .skip(1)
            .any(|inside| inside.split_once('}').is_some_and(|(inside, _)| inside.contains('/')))
            && matches!(kind, Kind::Path | Kind::Url)
        {
            return Err("braces stay within one step; write a pattern for each choice".into());
        }
        let restricts = stance == Stance::Restrict;
        let (above_root, spelled) = match kind {
            Kind::Path => path_ways(text, restricts)?,
            Kind::Url if matches!(text, "*" | "**") => (None, vec![vec!["**".to_owned()]]),
            Kind::Url => (None, vec![url::pattern_steps(text, restricts)?]),
            // A restriction on a table holds under any schema.
            Kind::Table if restricts => (None, vec![vec![text.into()], vec![format!("*.{text}")]]),
            Kind::Table => (None, vec![vec![table_glob(text)]]),
            Kind::Name => (None, vec![vec![text.to_owned()]]),
            Kind::Command => (None, vec![text.split_whitespace().map(str::to_owned).collect()]),
        };
        let mut ways = Vec::new();
        for steps in spelled {
            if steps.len() > MAX_STEPS {
                return Err(format!("a pattern has at most {MAX_STEPS} steps"));
            }
            let compile = |step: &String| match step.as_str() {
                "**" => Ok(Step::AnyDepth),
                _ if restricts => globs.compile(&fold(step).replace('"', "")).map(Step::One),
                _ => globs.compile(step).map(Step::One),
            };
            ways.push(steps.iter().map(compile).collect::<Result<_, _>>()?);
        }
        let floats = text.trim_start_matches(['.', '/']).starts_with("**/");
        Ok(Self { source: source.into(), kind, above_root, ways: ways.into(), floats })
    }

    /// An entry of a role's `run`: the words that a command starts with.
    pub fn command(words: &str, globs: &mut Globs) -> Result<Self, String> {
        let (program, rest) = words.split_once(' ').unwrap_or((words, ""));
        Self::parse(
            format!("command:{} {rest}", program_name(program)).trim_end(),
            Stance::Allow,
            globs,
        )
    }

    /// Some resource that this pattern is about, with its wildcards taken as names.
    pub fn example(&self, root: &Location) -> Option<Touch> {
        Self::example_of(self.kind, self.source.split_once(':')?.1, root)
    }

    pub fn example_of(kind: Kind, text: &str, root: &Location) -> Option<Touch> {
        match kind {
            Kind::Path => root.touches(text, Access::Read, Reach::Itself).ok()?.pop(),
            Kind::Name | Kind::Table => Some(Touch::new(kind, text.to_owned(), Access::Read)),
            Kind::Url => url::touches(text, Access::Read).ok()?.pop(),
            Kind::Command => None,
        }
    }

    /// A restriction on exactly this file or folder.
    pub fn protecting(location: &Location) -> Self {
        let literal = |step| Step::One(Glob::Literal(fold(step).into()));
        let ways = [location.as_str().split('/').map(literal).collect()].into();
        let source = format!("path:{}", location.as_str()).into();
        Self { source, kind: Kind::Path, above_root: None, ways, floats: false }
    }
}

/// As in SQL, letter case counts only between double quotes.
fn table_glob(text: &str) -> String {
    let spell = |(index, piece): (usize, &str)| match index % 2 {
        0 => piece.to_lowercase(),
        _ => piece.to_owned(),
    };
    text.split('"').enumerate().map(spell).collect()
}

fn path_ways(text: &str, restricts: bool) -> Result<(Option<usize>, Vec<Vec<String>>), String> {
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
    let location = Location::unnamed().join(&from).map_err(|invalid| invalid.0)?;
    let mut steps: Vec<_> = location.as_str().split('/').map(str::to_owned).collect();
    let rest = steps.split_off(1);
    let above = rest.iter().take_while(|step| *step == "..").count();
    let starts: &[&[&str]] = match location.anchor() {
        "." => return Ok((Some(above), vec![rest.into_iter().skip(above).collect()])),
        "" if rest.first().is_some_and(|step| step == "**") => &[&["*"]],
        "~" if restricts => &[&["~*"], &["", "root"], &["", "home", "*"], &["*", "Users", "*"]],
        anchor => &[&[&anchor.replace('\\', r"\\")]],
    };
    let way =
        |start: &&[&str]| start.iter().map(|step| (*step).to_owned()).chain(rest.clone()).collect();
    Ok((None, starts.iter().map(way).collect()))
}
