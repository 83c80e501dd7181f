//! How a pattern meets a path, a URL, a name or a table.

use std::borrow::Cow;

use super::{Hit, Pattern, Step};
use crate::resource::glob::{fold, is_shell_glob};
use crate::resource::{Access, Glob, Kind, Location, Reach, Touch, url};

impl Pattern {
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
        if self.kind != touch.kind || (touch.is_child && !self.may_end_at(&touch.text)) {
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

    fn may_end_at(&self, path: &str) -> bool {
        let name = fold(path.rsplit_once('/').map_or(path, |(_, name)| name));
        let bare = name.trim_end_matches(['.', ' ']);
        self.ways.iter().any(|way| match way.iter().rfind(|step| matches!(step, Step::One(_))) {
            Some(Step::One(glob)) => glob.matches(&name) || (bare != name && glob.matches(bare)),
            _ => true,
        })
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

fn steps_of(kind: Kind, text: &str) -> impl Iterator<Item = Cow<'_, str>> + Clone {
    let steps = text.split(move |c| c == '/' && matches!(kind, Kind::Path | Kind::Url));
    steps.enumerate().filter_map(move |(index, step)| match kind {
        // The host, which is the third piece, is a step even if it is empty.
        Kind::Url if step.is_empty() && index != 2 => None,
        Kind::Url if step.contains('%') => Some(url::decoded(step).into()),
        _ => Some(step.into()),
    })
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
