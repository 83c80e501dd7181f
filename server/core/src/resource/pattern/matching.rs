//! Matches a pattern against a path, a URL, a name or a table.

use std::borrow::Cow;

use super::{Pattern, RestrictionMatch, Segment};
use crate::resource::glob::{fold_name, is_shell_glob};
use crate::resource::{
    Access, Glob, NormalizedPath, PathReach, ResourceKind, TouchedResource, url,
};

impl Pattern {
    /// Returns whether this allowing pattern covers everything that `touch` may stand for.
    pub fn covers(&self, touch: &TouchedResource, root: &NormalizedPath) -> bool {
        if self.kind != touch.kind {
            return false;
        }
        if in_public_schema(touch).is_some_and(|touch| self.covers(&touch, root)) {
            return true;
        }
        let mut segments = segments_of(touch.kind, &touch.text);
        if !self
            .base_segments(root.as_str())
            .all(|segment| segments.next().as_deref() == Some(segment))
        {
            return false;
        }
        self.alternatives.iter().any(|alternative| {
            let mut state = MatchState::start(alternative);
            for segment in segments.clone() {
                if segment == ".." && touch.kind == ResourceKind::Path {
                    return false;
                }
                state.advance(|glob| {
                    if touch.is_glob && is_shell_glob(&segment) {
                        segment != "**" && glob.covers_expansion(&segment)
                    } else {
                        glob.matches(&segment)
                    }
                });
            }
            // A whole folder is covered only by a pattern that ends in `**`.
            let is_folder = touch.reach == PathReach::Tree
                && !segments.clone().last().is_some_and(|name| has_extension(&name));
            state.is_at_end()
                && (!is_folder || matches!(alternative.last(), Some(Segment::AnyDepth)))
        })
    }

    /// Returns whether this restricting pattern matches `touch`, a folder above it, or something
    /// inside it.
    pub fn match_restriction(
        &self,
        touch: &TouchedResource,
        root_path: &NormalizedPath,
    ) -> RestrictionMatch {
        if self.kind != touch.kind
            || (touch.is_parent_touched && !self.may_match_last_segment(&touch.text))
        {
            return RestrictionMatch::No;
        }
        if in_public_schema(touch)
            .is_some_and(|touch| self.match_restriction(&touch, root_path) == RestrictionMatch::Yes)
        {
            return RestrictionMatch::Yes;
        }
        let text = fold_name(&touch.text);
        let root = fold_name(root_path.as_str());
        let any_matches = |expand: bool| {
            self.alternatives.iter().any(|alternative| {
                self.alternative_restricts(alternative, touch, &text, &root, expand)
            })
        };
        if any_matches(false) {
            // Listing a folder above the restricted path would reveal only names.
            let is_above = || {
                touch.reach != PathReach::Itself
                    && self.match_restriction(
                        &TouchedResource { reach: PathReach::Itself, ..touch.clone() },
                        root_path,
                    ) != RestrictionMatch::Yes
            };
            if touch.access == Access::List && is_above() {
                RestrictionMatch::Maybe
            } else {
                RestrictionMatch::Yes
            }
        } else if touch.is_glob && touch.access != Access::List && any_matches(true) {
            RestrictionMatch::Maybe
        } else {
            RestrictionMatch::No
        }
    }

    /// Returns whether the last segment of `path` could match the last glob of this pattern.
    fn may_match_last_segment(&self, path: &str) -> bool {
        let name = fold_name(path.rsplit_once('/').map_or(path, |(_, name)| name));
        let trimmed = name.trim_end_matches(['.', ' ']);
        self.alternatives.iter().any(|alternative| {
            match alternative.iter().rfind(|segment| matches!(segment, Segment::One(_))) {
                Some(Segment::One(glob)) => {
                    glob.matches(&name) || (trimmed != name && glob.matches(trimmed))
                }
                _ => true,
            }
        })
    }

    /// Returns whether one alternative of a restricting pattern applies to `touch`.
    ///
    /// `text` and `root` are already folded. If `expand` is set, wildcards in `text` are treated as
    /// a shell glob.
    fn alternative_restricts(
        &self,
        alternative: &[Segment],
        touch: &TouchedResource,
        text: &str,
        root: &str,
        expand: bool,
    ) -> bool {
        let includes_contents = touch.reach != PathReach::Itself && !self.matches_anywhere;
        let mut segments = segments_of(touch.kind, text);
        for base in self.base_segments(root) {
            match segments.next() {
                None => return includes_contents,
                Some(segment) if expand && is_shell_glob(&segment) => {
                    if !Glob::may_expand_to(&segment, base) {
                        return false;
                    }
                }
                Some(segment) if segment != base => return false,
                Some(_) => {}
            }
        }
        let mut state = MatchState::start(alternative);
        let mut is_folder = true;
        for segment in segments {
            if state.is_at_end() || state.is_empty() {
                break;
            }
            let expands = expand && is_shell_glob(&segment);
            // Some file systems ignore dots and spaces at the end of a name.
            let trimmed = segment.trim_end_matches(['.', ' ']);
            let mut matched_literal = false;
            state.advance(|glob| {
                let is_match = if expands {
                    !(self.matches_anywhere && glob.is_matched_incidentally_by(&segment))
                        && glob.may_match_expansion(&segment)
                } else {
                    glob.matches(&segment) || glob.matches(trimmed)
                };
                matched_literal |= is_match && matches!(glob, Glob::Literal(_));
                is_match
            });
            if expands && segment == "**" && !self.matches_anywhere && !state.is_empty() {
                return true;
            }
            is_folder = matched_literal || !has_extension(&segment);
        }
        state.is_at_end()
            || (includes_contents
                && !state.is_empty()
                && (is_folder || touch.reach == PathReach::Tree))
    }

    /// Returns the segments of the folder at which a relative pattern starts. An absolute pattern
    /// has none.
    fn base_segments<'a>(&self, root: &'a str) -> impl Iterator<Item = &'a str> {
        let depth = |above| root.split('/').count().saturating_sub(above).max(1);
        root.split('/').take(self.levels_above_root.map_or(0, depth))
    }
}

/// Returns the same table in the schema `public`, if `touch` is a table with no schema.
fn in_public_schema(touch: &TouchedResource) -> Option<TouchedResource> {
    (touch.kind == ResourceKind::Table && !touch.text.contains('.'))
        .then(|| TouchedResource { text: format!("public.{}", touch.text), ..touch.clone() })
}

/// Returns whether `name` has an extension. The disk is not read here, so such a name is assumed to
/// be a file.
fn has_extension(name: &str) -> bool {
    name.trim_start_matches('.').contains('.')
}

/// Splits a path or a URL into segments. Any other resource is a single segment.
fn segments_of(kind: ResourceKind, text: &str) -> impl Iterator<Item = Cow<'_, str>> + Clone {
    let segments =
        text.split(move |c| c == '/' && matches!(kind, ResourceKind::Path | ResourceKind::Url));
    segments.enumerate().filter_map(move |(index, segment)| match kind {
        // The third piece is the host, which counts as a segment even if it is empty.
        ResourceKind::Url if segment.is_empty() && index != 2 => None,
        ResourceKind::Url if segment.contains('%') => Some(url::decode_segment(segment).into()),
        _ => Some(segment.into()),
    })
}

/// The positions in a pattern that the segments read so far can lead to.
///
/// Tracking all of them at once avoids backtracking, so matching takes time linear in the number of
/// segments.
struct MatchState<'a> {
    segments: &'a [Segment],
    /// Bit `n` is set if the first `n` segments of the pattern can have been matched.
    bits: u64,
}

impl<'a> MatchState<'a> {
    fn start(segments: &'a [Segment]) -> Self {
        let mut state = Self { segments, bits: 1 };
        state.skip_any_depth();
        state
    }

    /// Consumes one segment of the resource. `matches` says whether a glob matches that segment.
    fn advance(&mut self, mut matches: impl FnMut(&Glob) -> bool) {
        let before = std::mem::take(&mut self.bits);
        for (index, segment) in
            self.segments.iter().enumerate().filter(|(i, _)| before >> i & 1 == 1)
        {
            match segment {
                Segment::AnyDepth => self.bits |= 1 << index,
                Segment::One(glob) if matches(glob) => self.bits |= 2 << index,
                Segment::One(_) => {}
            }
        }
        self.skip_any_depth();
    }

    /// Adds the position after each active `**`, because `**` may match no segment at all.
    fn skip_any_depth(&mut self) {
        for (index, segment) in self.segments.iter().enumerate() {
            if matches!(segment, Segment::AnyDepth) {
                self.bits |= (self.bits & 1 << index) << 1;
            }
        }
    }

    fn is_at_end(&self) -> bool {
        self.bits >> self.segments.len() & 1 == 1
    }

    fn is_empty(&self) -> bool {
        self.bits == 0
    }
}
