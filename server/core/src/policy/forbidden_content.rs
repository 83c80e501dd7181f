//! Finds the content that a denied call tried to write to a path that its role may not touch.
//!
//! Such a path often holds secrets, so the content is treated as a secret too.

use countersign_types::{Class, Reason};
use serde_json::Value;

use super::{Call, Denial, Policy};
use crate::resource::{
    Access, MAX_PATH_BYTES, NormalizedPath, PathContext, ResourceKind, RestrictionMatch,
    TouchedResource,
};
use crate::secret::member_pointer;

/// The longest word that is treated as an option, such as `--recursive`.
const MAX_OPTION_BYTES: usize = 20;

/// What is known about the targets of a denied call, whatever the reason for the denial.
struct DeniedTargets {
    dirs: PathContext,
    /// The paths that the call might write.
    written: Vec<TouchedResource>,
    /// Whether the call was denied because of a path that it writes.
    is_denied_write: bool,
    /// The paths and programs that the call names. These are not secret.
    names: Vec<String>,
}

impl Policy {
    /// Returns JSON pointers to the arguments that hold content for a `never` path, or for the path
    /// that the call was denied for. The list is empty if the call writes no such path.
    pub fn forbidden_content(&self, call: &Call<'_>, denial: &Denial) -> Vec<String> {
        let (Ok(roles), Some(args)) =
            (self.find_roles(call.role, call.limiting_roles), call.args.as_object())
        else {
            return Vec::new();
        };
        let Some(DeniedTargets { dirs, written, is_denied_write, mut names }) =
            self.denied_targets(call, denial)
        else {
            return Vec::new();
        };
        let mut is_forbidden = is_denied_write;
        for touch in written {
            let is_hit = roles.iter().any(|(_, role)| {
                let mut patterns = role.never.iter().chain(&self.platform.protected);
                patterns.any(|pattern| {
                    pattern.match_restriction(&touch, &dirs.root) != RestrictionMatch::No
                })
            });
            is_forbidden |= is_hit;
            names.extend(is_hit.then_some(touch.text));
        }
        let is_name = |word: &str| {
            let word = word.trim_matches(['"', '\'', ';']);
            let is_path = dirs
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
        content.map(|(name, _)| member_pointer(name)).collect()
    }

    /// Finds the targets of a denied call. Returns `None` for a call that only reads.
    fn denied_targets(&self, call: &Call<'_>, denial: &Denial) -> Option<DeniedTargets> {
        let tool = self.tool(call.tool);
        let write = |path: NormalizedPath| {
            TouchedResource::new(ResourceKind::Path, path.as_str().to_owned(), Access::Write)
        };
        let Ok(analysis) = self.analyze_lookup(call) else {
            // The tool is unknown or its arguments are invalid, so any argument might be the path.
            if tool.is_some_and(|tool| tool.class == Some(Class::Read)) {
                return None;
            }
            let fixed = tool.and_then(|tool| tool.root.clone());
            let root = fixed
                .or_else(|| NormalizedPath::absolute(call.root?))
                .unwrap_or_else(NormalizedPath::unknown_root);
            let texts = call.args.as_object()?.values().filter_map(Value::as_str);
            let paths = texts.filter(|text| text.len() <= MAX_PATH_BYTES && !text.contains('\n'));
            let written = paths.filter_map(|text| root.join(text).ok()).map(write).collect();
            return Some(DeniedTargets {
                dirs: PathContext { cwd: root.clone(), root },
                written,
                is_denied_write: false,
                names: Vec::new(),
            });
        };
        if analysis.class() == Class::Read {
            return None;
        }
        let paths = || {
            let touches = analysis.parts.iter().flat_map(|part| &part.touches);
            touches
                .filter(|touch| touch.kind == ResourceKind::Path && touch.access > Access::Mention)
        };
        let (written, read): (Vec<_>, Vec<_>) =
            paths().cloned().partition(|touch| touch.access == Access::Write);
        // The denial may name the target of a link, which is in neither list. So it counts as a
        // denied write unless it names a path that is read.
        let is_denied_read =
            read.iter().any(|touch| denial.resource == Some(touch.name(&analysis.dirs.root)));
        let is_denied_write =
            denial.reason == Reason::ForbiddenPath && !written.is_empty() && !is_denied_read;
        let programs =
            analysis.parts.iter().filter_map(|part| part.command.as_ref()?.words.first());
        Some(DeniedTargets {
            written,
            is_denied_write,
            names: paths().map(|touch| &touch.text).chain(programs).cloned().collect(),
            dirs: analysis.dirs.clone(),
        })
    }
}
