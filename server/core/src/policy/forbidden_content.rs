//! Finds the content that a denied call meant to write to a path that its role may not touch.
//!
//! Such a path often holds secrets, so the content is treated as one.

use countersign_types::{Class, Reason};
use serde_json::Value;

use super::{Call, Denial, Policy};
use crate::resource::{Access, Hit, Kind, Location, MAX_PATH_BYTES, Place, Touch};
use crate::secret::pointer;

/// No longer word is taken for an option, such as `--recursive`.
const MAX_OPTION_BYTES: usize = 20;

/// What is known about a call's targets, whatever it was denied for.
struct Targets {
    place: Place,
    /// The paths that it may write.
    written: Vec<Touch>,
    /// Whether it was denied because of a path that it writes.
    is_denied_write: bool,
    /// The paths and programs that it names, which are no secret.
    names: Vec<String>,
}

impl Policy {
    /// Returns pointers to the arguments that hold content for a `never` path, or for the path that
    /// the call was denied for. There are none if it writes no such path.
    pub fn forbidden_content(&self, call: &Call<'_>, denial: &Denial) -> Vec<String> {
        let (Ok(roles), Some(args)) =
            (self.roles_of(call.role, call.limits), call.args.as_object())
        else {
            return Vec::new();
        };
        let Some(Targets { place, written, is_denied_write, mut names }) =
            self.targets(call, denial)
        else {
            return Vec::new();
        };
        let mut is_forbidden = is_denied_write;
        for touch in written {
            let is_hit = roles.iter().any(|(_, role)| {
                let mut patterns = role.never.iter().chain(&self.platform.protected);
                patterns.any(|pattern| pattern.hits(&touch, &place.root) != Hit::No)
            });
            is_forbidden |= is_hit;
            names.extend(is_hit.then_some(touch.text));
        }
        let is_name = |word: &str| {
            let word = word.trim_matches(['"', '\'', ';']);
            let is_path = place
                .cwd
                .join(word)
                .is_ok_and(|path| names.iter().any(|name| name == path.as_str()));
            let is_option =
                word.starts_with('-') && word.len() <= MAX_OPTION_BYTES && !word.contains('=');
            is_path
                || is_option
                || names.iter().any(|name| name == word)
                || word.chars().all(|c| "<>|&".contains(c))
        };
        let is_content = |value: &Value| match value {
            Value::String(text) => {
                text.len() > MAX_PATH_BYTES
                    || !(is_name(text) || text.split_whitespace().all(is_name))
            }
            Value::Array(_) | Value::Object(_) => true,
            Value::Null | Value::Bool(_) | Value::Number(_) => false,
        };
        let content = args.iter().filter(|(_, value)| is_forbidden && is_content(value));
        content.map(|(name, _)| pointer(name)).collect()
    }

    /// Returns `None` for a call that only reads.
    fn targets(&self, call: &Call<'_>, denial: &Denial) -> Option<Targets> {
        let tool = self.tool(call.tool);
        let write =
            |path: Location| Touch::new(Kind::Path, path.as_str().to_owned(), Access::Write);
        let Ok(reading) = self.read_lookup(call) else {
            // The tool is unknown or its arguments are wrong, so any of them may be the path.
            if tool.is_some_and(|tool| tool.class == Some(Class::Read)) {
                return None;
            }
            let fixed = tool.and_then(|tool| tool.root.clone());
            let root =
                fixed.or_else(|| Location::absolute(call.root?)).unwrap_or_else(Location::unnamed);
            let texts = call.args.as_object()?.values().filter_map(Value::as_str);
            let paths = texts.filter(|text| text.len() <= MAX_PATH_BYTES && !text.contains('\n'));
            let written = paths.filter_map(|text| root.join(text).ok()).map(write).collect();
            return Some(Targets {
                place: Place { cwd: root.clone(), root },
                written,
                is_denied_write: false,
                names: Vec::new(),
            });
        };
        if reading.class() == Class::Read {
            return None;
        }
        let paths = || {
            let touches = reading.parts.iter().flat_map(|part| &part.touches);
            touches.filter(|touch| touch.kind == Kind::Path && touch.access > Access::Mention)
        };
        let (written, read): (Vec<_>, Vec<_>) =
            paths().cloned().partition(|touch| touch.access == Access::Write);
        // The denial may name where a link led, which is neither.
        let is_denied_read =
            read.iter().any(|touch| denial.resource == Some(touch.name(&reading.place.root)));
        let is_denied_write =
            denial.reason == Reason::ForbiddenPath && !written.is_empty() && !is_denied_read;
        let programs = reading.parts.iter().filter_map(|part| part.command.as_ref()?.words.first());
        Some(Targets {
            written,
            is_denied_write,
            names: paths().map(|touch| &touch.text).chain(programs).cloned().collect(),
            place: reading.place.clone(),
        })
    }
}
