use std::sync::Arc;

use super::file::{Otherwise, RoleFile};
use super::load::Loader;
use super::route::Route;
use crate::mistake::Mistake;
use crate::resource::{Access, Glob, Location, Pattern, Stance, Touch};

#[derive(Debug)]
pub(super) struct Role {
    pub root: Option<Location>,
    pub tools: Vec<Glob>,
    pub read: Vec<Pattern>,
    pub write: Vec<Pattern>,
    pub never: Vec<Pattern>,
    /// What is unlisted goes to a person, and is not denied.
    pub asks_otherwise: bool,
    pub read_only: bool,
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
        Ok(Self {
            root: root.transpose()?,
            tools: loader.tool_globs(&file.tools, Stance::Allow)?,
            read: loader.patterns(&file.read, Stance::Allow)?,
            write: loader.patterns(&file.write, Stance::Allow)?,
            never: loader.patterns(&file.never, Stance::Restrict)?,
            asks_otherwise: file.otherwise == Otherwise::Ask,
            read_only: file.read_only,
            routes: Vec::new(),
        })
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.tools.iter().any(|glob| glob.matches(name))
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
