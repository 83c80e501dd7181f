//! Works out which resources a call touches, from its arguments alone.
//!
//! `analyze_arguments` splits a call into `CallPart`s, and each part lists its `TouchedResource`s.
//! The policy then matches those against its `Pattern`s. Nothing here reads a disk or runs
//! anything.

mod arguments;
mod git_settings;
mod glob;
mod inspection;
mod patch;
mod path;
mod pattern;
mod shell;
pub mod sql;
mod url;

pub use countersign_types::ResourceKind;
use countersign_types::{Class, Digest, ResourceName};

pub use self::arguments::{ArgumentBinding, InvalidArguments, analyze_arguments};
pub use self::git_settings::PrintedGitSettings;
pub use self::glob::{Glob, GlobCache};
pub use self::inspection::{Findings, FolderContents, InspectionPlan, PathFindings, PathQuery};
pub(crate) use self::inspection::{apply_findings, plan_inspection};
pub use self::patch::{FilePatch, PatchOperation, parse_patch};
pub use self::path::{MAX_PATH_BYTES, NormalizedPath, PathContext};
pub use self::pattern::{Pattern, PatternMode, RestrictionMatch};
pub use self::shell::{Catalogue, CatalogueEntry};

/// What a call does to a resource, from the weakest access to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// A word of the call may or may not name the resource. Only restricting patterns apply.
    Mention,
    /// The call sees the resource's name and size, but not its contents.
    List,
    Read,
    Write,
}

/// How much of a folder's contents a path includes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathReach {
    /// Only the path itself.
    Itself,
    /// Everything inside the path, if it turns out to be a folder.
    TreeIfFolder,
    /// Like `TreeIfFolder`, but without the files that ignore files exclude.
    Search,
    /// Everything inside the path, as for a recursive command.
    Tree,
}

/// One resource that a call touches, and what the call does to it.
#[derive(Clone, Debug, PartialEq)]
pub struct TouchedResource {
    pub kind: ResourceKind,
    /// The resource in normal form, without the prefix of its kind.
    pub text: String,
    pub access: Access,
    pub reach: PathReach,
    /// `text` is a shell glob, and stands for every path that it matches.
    pub is_glob: bool,
    /// The call does not name this resource. It was found inside a folder, or matched by a glob
    /// that is only read.
    pub is_swept: bool,
    /// The call also touches the parent folder, so only this path's last segment can match a
    /// further restriction.
    pub is_parent_touched: bool,
    /// The path as the call spelled it, if it contains `..`. After a symbolic link, `..` leads
    /// somewhere other than the normal form says.
    pub dot_dot_spelling: Option<String>,
    /// The paths that are copied or moved here under their own file names, if this path's parent
    /// turns out to be a folder.
    pub copy_sources: Vec<String>,
}

impl TouchedResource {
    pub fn new(kind: ResourceKind, text: String, access: Access) -> Self {
        Self {
            kind,
            text,
            access,
            reach: PathReach::Itself,
            is_glob: false,
            is_swept: false,
            is_parent_touched: false,
            dot_dot_spelling: None,
            copy_sources: Vec::new(),
        }
    }

    /// Returns the name that people and the audit log see, such as `path:src/app.py`.
    pub fn name(&self, root: &NormalizedPath) -> ResourceName {
        let text =
            if self.kind == ResourceKind::Path { root.shorten(&self.text) } else { &self.text };
        ResourceName::new(self.kind, text)
    }
}

/// A piece of a call that is authorized and approved as a unit: a path, an SQL statement or a
/// simple command.
#[derive(Clone, Debug, PartialEq)]
pub struct CallPart {
    pub class: Class,
    /// Set if this part is a simple shell command.
    pub command: Option<ShellCommand>,
    pub touches: Vec<TouchedResource>,
    /// Set if the part's effect cannot be fully determined.
    pub undetermined: Option<Undetermined>,
}

/// One simple command of a shell script.
#[derive(Clone, Debug, PartialEq)]
pub struct ShellCommand {
    /// The program and its subcommands, followed by the other words.
    pub words: Vec<String>,
    /// The command as an approver sees it.
    pub display: String,
    /// The same words would do the same thing again, so a grant can name them.
    pub is_repeatable: bool,
    /// A hash of every change that the script has made to its variables before this command.
    pub environment_hash: Digest,
    /// The command only sets things up for other commands, as `cd` and `timeout` do. A role's `run`
    /// list does not need to name it.
    pub is_auxiliary: bool,
}

/// The reason why a part's effect cannot be determined.
#[derive(Clone, Debug, PartialEq)]
pub struct Undetermined {
    /// The kind of resource that the part may touch unseen.
    pub kind: ResourceKind,
    pub reason: String,
}

impl CallPart {
    pub fn new(class: Class, touches: Vec<TouchedResource>) -> Self {
        Self { class, command: None, touches, undetermined: None }
    }

    /// Marks this part as undetermined, which makes it at least an irreversible write. Only the
    /// first reason is kept.
    pub fn mark_undetermined(&mut self, kind: ResourceKind, reason: impl FnOnce() -> String) {
        self.class = self.class.max(Class::IrreversibleWrite);
        self.undetermined.get_or_insert_with(|| Undetermined { kind, reason: reason() });
    }

    /// Returns the command's resource name, such as `command:git status`, if this part is a
    /// command.
    pub fn command_name(&self) -> Option<ResourceName> {
        let command = self.command.as_ref()?;
        Some(ResourceName::new(ResourceKind::Command, &command.display))
    }

    /// Returns the resource names of the command, and of everything that the part names and
    /// certainly touches.
    pub fn resource_names<'a>(
        &'a self,
        root: &'a NormalizedPath,
    ) -> impl Iterator<Item = ResourceName> + 'a {
        let touched =
            self.touches.iter().filter(|touch| touch.access > Access::Mention && !touch.is_swept);
        let is_auxiliary = self.command.as_ref().is_some_and(|command| command.is_auxiliary);
        let command = self.command_name().filter(|_| !is_auxiliary || self.undetermined.is_some());
        command.into_iter().chain(touched.map(|touch| touch.name(root)))
    }
}
