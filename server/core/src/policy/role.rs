use std::collections::BTreeMap;
use std::sync::Arc;

use super::file::{Otherwise, RoleFile};
use super::handoff::Acceptance;
use super::load::Loader;
use super::offering::Offering;
use super::route::Route;
use crate::mistake::Mistake;
use crate::resource::{Access, Command, Glob, Kind, Location, Part, Pattern, Stance, Touch};

#[derive(Debug)]
pub(super) struct Role {
    pub root: Option<Location>,
    pub tools: Vec<Glob>,
    pub read: Vec<Pattern>,
    pub write: Vec<Pattern>,
    pub run: Vec<Pattern>,
    pub runs_anything: bool,
    pub never: Vec<Pattern>,
    /// The roles that it may start a child run for, in order.
    pub starts: Vec<String>,
    /// What is unlisted goes to a person, and is not denied.
    pub asks_otherwise: bool,
    pub read_only: bool,
    pub offering: Offering,
    pub accepts: BTreeMap<String, Acceptance>,
    pub routes: Vec<Arc<Route>>,
}

impl Role {
    pub fn new(file: &RoleFile, loader: &mut Loader<'_>) -> Result<Self, Mistake> {
        let root = file.root.as_ref().map(|root| {
            Location::absolute(root.get_ref()).ok_or_else(|| {
                Mistake::new(root.span(), format!("the root `{root}` is not an absolute path"))
                    .help(
                        "write it in full, or leave `root` out to use the caller's project folder",
                    )
            })
        });
        if let Some(text) =
            file.read.iter().chain(&file.write).find(|text| text.get_ref().starts_with("command:"))
        {
            return Err(Mistake::new(text.span(), "a command is neither read nor written")
                .help("list it in `run`"));
        }
        Ok(Self {
            root: root.transpose()?,
            tools: loader.tool_globs(&file.tools, Stance::Allow)?,
            read: loader.patterns(&file.read, Stance::Allow)?,
            write: loader.patterns(&file.write, Stance::Allow)?,
            run: loader.commands(&file.run)?,
            runs_anything: file.run.iter().any(|words| words.get_ref() == "*"),
            starts: loader.roles(&file.starts)?,
            never: loader.patterns(&file.never, Stance::Restrict)?,
            asks_otherwise: file.otherwise == Otherwise::Ask,
            read_only: file.read_only,
            offering: Offering::new(&file.scopes, &file.grant_for)?,
            accepts: file
                .accepts
                .iter()
                .map(|(kind, it)| Ok((kind.clone(), Acceptance::new(it, loader)?)))
                .collect::<Result<_, Mistake>>()?,
            routes: Vec::new(),
        })
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.tools.iter().any(|glob| glob.matches(name))
    }

    pub fn may_run(&self, command: &Command) -> bool {
        command.is_scaffold || self.run.iter().any(|pattern| pattern.covers_command(command))
    }

    /// Whether what cannot be determined goes to a person, and is not denied.
    pub fn asks_when_unsure(&self, part: &Part, kind: Kind) -> bool {
        self.asks_otherwise
            || (self.runs_anything && kind == Kind::Command && part.command.is_some())
    }

    pub fn covers(&self, touch: &Touch, root: &Location) -> bool {
        let listed = |list: &[Pattern]| list.iter().any(|pattern| pattern.covers(touch, root));
        match touch.access {
            Access::Mention => true,
            Access::List | Access::Read => listed(&self.read) || listed(&self.write),
            Access::Write => listed(&self.write),
        }
    }
}
