//! A role: the tools and resources that an agent may use.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::file::{Otherwise, RoleFile, SpannedText};
use super::handoff::HandoffRule;
use super::load::PolicyLoader;
use super::route::Route;
use super::scopes::ScopeSettings;
use crate::diagnostic::Diagnostic;
use crate::resource::{
    Access, CallPart, Glob, NormalizedPath, Pattern, PatternMode, ResourceKind, ShellCommand,
    TouchedResource,
};

/// A compiled `[roles.NAME]` table.
#[derive(Debug)]
pub(super) struct Role {
    pub root: Option<NormalizedPath>,
    pub tools: Vec<Glob>,
    pub read: Vec<Pattern>,
    pub write: Vec<Pattern>,
    pub run: Vec<Pattern>,
    /// Whether `run` has the entry `"*"`.
    pub runs_anything: bool,
    pub never: Vec<Pattern>,
    /// The roles that this role may start a child run for, sorted.
    pub starts: Vec<String>,
    /// Whether an unlisted resource needs approval. Otherwise it is denied.
    pub asks_about_unlisted: bool,
    pub read_only: bool,
    pub scope_settings: ScopeSettings,
    /// The handoffs that the role accepts, keyed by the type of the artifact.
    pub accepts: BTreeMap<String, HandoffRule>,
    /// The routes that name this role.
    pub routes: Vec<Arc<Route>>,
}

impl Role {
    pub fn new(file: &RoleFile, loader: &mut PolicyLoader<'_>) -> Result<Self, Diagnostic> {
        let root = file.root.as_ref().map(|root| {
            NormalizedPath::absolute(root.get_ref()).ok_or_else(|| {
                Diagnostic::new(root.span(), format!("the root `{root}` is not an absolute path"))
                    .with_help(
                        "write the full path, or leave `root` out to use the caller's project folder",
                    )
            })
        });
        let is_command = |text: &&SpannedText| {
            matches!(ResourceKind::split(text.get_ref()), Some((ResourceKind::Command, _)))
        };
        if let Some(text) = file.read.iter().chain(&file.write).find(is_command) {
            return Err(Diagnostic::new(
                text.span(),
                "a command cannot be listed in `read` or `write`",
            )
            .with_help("list the command in `run`"));
        }
        Ok(Self {
            root: root.transpose()?,
            tools: loader.compile_tool_globs(&file.tools, PatternMode::Allow)?,
            read: loader.compile_patterns(&file.read, PatternMode::Allow)?,
            write: loader.compile_patterns(&file.write, PatternMode::Allow)?,
            run: loader.compile_commands(&file.run)?,
            runs_anything: file.run.iter().any(|words| words.get_ref() == "*"),
            starts: loader.resolve_roles(&file.starts)?,
            never: loader.compile_patterns(&file.never, PatternMode::Restrict)?,
            asks_about_unlisted: file.otherwise == Otherwise::Ask,
            read_only: file.read_only,
            scope_settings: ScopeSettings::new(&file.scopes, &file.grant_for)?,
            accepts: file
                .accepts
                .iter()
                .map(|(kind, rule)| Ok((kind.clone(), HandoffRule::new(rule, loader)?)))
                .collect::<Result<_, Diagnostic>>()?,
            routes: Vec::new(),
        })
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.tools.iter().any(|glob| glob.matches(name))
    }

    pub fn may_run(&self, command: &ShellCommand) -> bool {
        command.is_auxiliary || self.run.iter().any(|pattern| pattern.covers_command(command))
    }

    /// Returns whether a part whose effect on resources of `kind` cannot be determined needs
    /// approval. Otherwise the part is denied.
    pub fn asks_when_unsure(&self, part: &CallPart, kind: ResourceKind) -> bool {
        self.asks_about_unlisted
            || (self.runs_anything && kind == ResourceKind::Command && part.command.is_some())
    }

    /// Returns whether the `read` and `write` lists allow `touch`. Permission to write includes
    /// permission to read.
    pub fn covers(&self, touch: &TouchedResource, root: &NormalizedPath) -> bool {
        let listed = |list: &[Pattern]| list.iter().any(|pattern| pattern.covers(touch, root));
        match touch.access {
            Access::Mention => true,
            Access::List | Access::Read => listed(&self.read) || listed(&self.write),
            Access::Write => listed(&self.write),
        }
    }
}
