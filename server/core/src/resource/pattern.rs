//! The patterns of a policy, such as `path:src/**`, and how they meet resources.

use std::borrow::Cow;

use super::glob::{fold, is_shell_glob};
use super::path::is_windows_absolute;
use super::shell::program_name;
use super::{Access, Command, Glob, Globs, Kind, Location, Reach, Touch, url};
use crate::mistake::nearest;

/// A set of positions in a pattern is one machine word.
const MAX_STEPS: usize = 62;

/// What restricts is read broadly, and what allows is read narrowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub source: Box<str>,
    pub kind: Kind,
    /// For a relative path, how many folders above the root it starts.
    above_root: Option<usize>,
    /// Each is a way to match. A restricting `~` has one for each place that homes are kept.
    ways: Vec<Vec<Step>>,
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
        Ok(Self { source: source.into(), kind, above_root, ways, floats })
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
        let text = self.source.split_once(':')?.1;
        match self.kind {
            Kind::Path => root.touches(text, Access::Read, Reach::Itself).ok()?.pop(),
            Kind::Name | Kind::Table => Some(Touch::new(self.kind, text.to_owned(), Access::Read)),
            Kind::Url => url::touches(text, Access::Read).ok()?.pop(),
            Kind::Command => None,
        }
    }

    /// A restriction on exactly this file or folder.
    pub fn protecting(location: &Location) -> Self {
        let literal = |step| Step::One(Glob::Literal(fold(step).into()));
        let ways = vec![location.as_str().split('/').map(literal).collect()];
        let source = format!("path:{}", location.as_str()).into();
        Self { source, kind: Kind::Path, above_root: None, ways, floats: false }
    }

    /// Whether this allowing pattern covers all that `touch` may be.
    pub fn covers(&self, touch: &Touch, root: &Location) -> bool {
        if self.kind != touch.kind {
            return false;
        }
        if with_schema(touch).is_some_and(|touch| self.covers(&touch, root)) {
            return true;
        }
        let mut steps = steps_of(touch.kind, &touch.text);
        if !self.base(root.as_str()).all(|step| steps.next().as_deref() == Some(step)) {
            return false;
        }
        self.ways.iter().any(|way| {
            let mut positions = Positions::start(way);
            for step in steps.clone() {
                if step == ".." && touch.kind == Kind::Path {
                    return false;
                }
                positions.advance(|glob| match touch.is_glob && is_shell_glob(&step) {
                    true => step != "**" && glob.covers_expansion(&step),
                    false => glob.matches(&step),
                });
            }
            // All of a folder is covered only by a pattern that goes on into it.
            let is_folder = touch.reach == Reach::Tree
                && !steps.clone().last().is_some_and(|name| has_extension(&name));
            positions.at_end() && (!is_folder || matches!(way.last(), Some(Step::AnyDepth)))
        })
    }

    /// Whether this restricting pattern meets `touch`, a folder above it, or something inside it.
    pub fn hits(&self, touch: &Touch, whole_root: &Location) -> Hit {
        if self.kind != touch.kind {
            return Hit::No;
        }
        if with_schema(touch).is_some_and(|touch| self.hits(&touch, whole_root) == Hit::Yes) {
            return Hit::Yes;
        }
        let (text, root) = (fold(&touch.text), fold(whole_root.as_str()));
        let meets =
            |expand: bool| self.ways.iter().any(|way| self.meets(way, touch, &text, &root, expand));
        if meets(false) {
            // Listing a folder above it would show only names.
            let is_above = || {
                touch.reach != Reach::Itself
                    && self.hits(&Touch { reach: Reach::Itself, ..touch.clone() }, whole_root)
                        != Hit::Yes
            };
            if touch.access == Access::List && is_above() { Hit::Maybe } else { Hit::Yes }
        } else if touch.is_glob && touch.access != Access::List && meets(true) {
            Hit::Maybe
        } else {
            Hit::No
        }
    }

    fn meets(&self, way: &[Step], touch: &Touch, text: &str, root: &str, expand: bool) -> bool {
        let holds = touch.reach != Reach::Itself && !self.floats;
        let mut steps = steps_of(touch.kind, text);
        for base in self.base(root) {
            match steps.next() {
                None => return holds,
                Some(step) if expand && is_shell_glob(&step) => {
                    if !Glob::may_expand_to(&step, base) {
                        return false;
                    }
                }
                Some(step) if step != base => return false,
                Some(_) => {}
            }
        }
        let mut positions = Positions::start(way);
        let mut is_folder = true;
        for step in steps {
            if positions.at_end() || positions.is_empty() {
                break;
            }
            let expands = expand && is_shell_glob(&step);
            // Some systems drop dots and spaces from the end of a name.
            let bare = step.trim_end_matches(['.', ' ']);
            let mut named = false;
            positions.advance(|glob| {
                let meets = match expands {
                    true => {
                        !(self.floats && glob.is_swept_by(&step)) && glob.meets_expansion(&step)
                    }
                    false => glob.matches(&step) || glob.matches(bare),
                };
                named |= meets && matches!(glob, Glob::Literal(_));
                meets
            });
            if expands && step == "**" && !self.floats && !positions.is_empty() {
                return true;
            }
            is_folder = named || !has_extension(&step);
        }
        positions.at_end()
            || (holds && !positions.is_empty() && (is_folder || touch.reach == Reach::Tree))
    }

    /// Whether `command` starts with this pattern's words.
    pub fn covers_command(&self, command: &Command) -> bool {
        let mut words = command.words.iter();
        self.kind == Kind::Command
            && self.globs().all(|glob| words.next().is_some_and(|word| glob.matches(word)))
    }

    /// Like `covers_command`, but flags may stand anywhere and the program in any folder.
    pub fn hits_command(&self, command: &Command) -> bool {
        if self.kind != Kind::Command {
            return false;
        }
        let mut words = command.words.iter().map(|word| fold(word));
        let program = words.next().unwrap_or_default();
        let (flags, operands): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with('-'));
        let (mut operands, mut globs, mut is_first) = (operands.iter(), self.globs(), true);
        let named = |glob: &Glob| {
            glob.matches(&program) || program.rsplit('/').next().is_some_and(|p| glob.matches(p))
        };
        globs.next().is_some_and(named)
            && globs.all(|glob| match glob {
                Glob::Literal(flag) if flag.starts_with('-') => has_flag(&flags, flag),
                // The subcommand comes first. A flag's value may stand between the later words.
                _ if std::mem::take(&mut is_first) => {
                    operands.next().is_some_and(|word| glob.matches(word))
                }
                _ => operands.any(|word| glob.matches(word)),
            })
    }

    fn globs(&self) -> impl Iterator<Item = &Glob> {
        self.ways.iter().flatten().filter_map(|step| match step {
            Step::One(glob) => Some(glob),
            Step::AnyDepth => None,
        })
    }

    /// The steps that a relative pattern starts from.
    fn base<'a>(&self, root: &'a str) -> impl Iterator<Item = &'a str> {
        let depth = |above| root.split('/').count().saturating_sub(above).max(1);
        root.split('/').take(self.above_root.map_or(0, depth))
    }
}

/// A table with no schema is also `public`'s.
fn with_schema(touch: &Touch) -> Option<Touch> {
    (touch.kind == Kind::Table && !touch.text.contains('.'))
        .then(|| Touch { text: format!("public.{}", touch.text), ..touch.clone() })
}

/// Without a disk to look at, a name with an extension passes for a file.
fn has_extension(name: &str) -> bool {
    name.trim_start_matches('.').contains('.')
}

/// `-rf` is also `-fr` and `-r -f`. A long flag goes by its first letter or any start of it too.
fn has_flag(flags: &[Cow<'_, str>], wanted: &str) -> bool {
    let long =
        || flags.iter().filter_map(|flag| flag.strip_prefix("--")).filter(|name| !name.is_empty());
    let is_short =
        |letter| flags.iter().any(|flag| !flag.starts_with("--") && flag.contains(letter));
    match wanted.strip_prefix("--") {
        Some(name) => {
            long().any(|given| name.starts_with(given.split('=').next().unwrap_or(given)))
                || name.chars().next().is_some_and(is_short)
        }
        None => wanted
            .chars()
            .skip(1)
            .all(|letter| is_short(letter) || long().any(|name| name.starts_with(letter))),
    }
}

fn steps_of(kind: Kind, text: &str) -> impl Iterator<Item = Cow<'_, str>> + Clone {
    let steps = text.split(move |c| c == '/' && matches!(kind, Kind::Path | Kind::Url));
    steps.enumerate().filter_map(move |(index, step)| match kind {
        // The host, which is the third piece, is a step even if it is empty.
        Kind::Url if step.is_empty() && index != 2 => None,
        Kind::Url if step.contains('%') => Some(url::decoded(step).into()),
        _ => Some(step.into()),
    })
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

/// Where in a pattern the steps read so far may have led. Time is linear in the steps.
struct Positions<'a> {
    way: &'a [Step],
    set: u64,
}

impl<'a> Positions<'a> {
    fn start(way: &'a [Step]) -> Self {
        let mut positions = Self { way, set: 1 };
        positions.skip_any_depth();
        positions
    }

    fn advance(&mut self, mut matches: impl FnMut(&Glob) -> bool) {
        let before = std::mem::take(&mut self.set);
        for (index, step) in self.way.iter().enumerate().filter(|(i, _)| before >> i & 1 == 1) {
            match step {
                Step::AnyDepth => self.set |= 1 << index,
                Step::One(glob) if matches(glob) => self.set |= 2 << index,
                Step::One(_) => {}
            }
        }
        self.skip_any_depth();
    }

    fn skip_any_depth(&mut self) {
        for (index, step) in self.way.iter().enumerate() {
            if matches!(step, Step::AnyDepth) {
                self.set |= (self.set & 1 << index) << 1;
            }
        }
    }

    fn at_end(&self) -> bool {
        self.set >> self.way.len() & 1 == 1
    }

    fn is_empty(&self) -> bool {
        self.set == 0
    }
}
