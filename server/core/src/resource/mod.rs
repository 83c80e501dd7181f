//! What a call touches, read from its arguments.

mod arguments;
mod git_settings;
mod glob;
mod patch;
mod path;
mod pattern;
mod shell;
pub mod sql;
mod survey;
mod url;

use countersign_types::{Class, Digest, Reason};

pub use self::arguments::{Binding, Invalid, read};
pub use self::git_settings::GitSettings;
pub use self::glob::{Glob, Globs};
pub use self::patch::{FilePatch, Verb, parse_patch};
pub use self::path::{Location, MAX_PATH_BYTES, Place};
pub use self::pattern::{Hit, Pattern, Stance};
pub use self::shell::{Catalogue, Listing};
pub use self::survey::{Findings, Found, Inside, Sought, Survey};
pub(crate) use self::survey::{survey, take_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Path,
    Url,
    Name,
    Table,
    Command,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Path, Self::Url, Self::Name, Self::Table, Self::Command];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Url => "url",
            Self::Name => "name",
            Self::Table => "table",
            Self::Command => "command",
        }
    }

    pub fn forbidden(self) -> Reason {
        match self {
            Self::Path => Reason::ForbiddenPath,
            Self::Url => Reason::ForbiddenUrl,
            Self::Name => Reason::ForbiddenName,
            Self::Table => Reason::ForbiddenTable,
            Self::Command => Reason::ForbiddenCommand,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// A word that may or may not name it. Only what restricts applies.
    Mention,
    /// Its name and size, and not what is in it.
    List,
    Read,
    Write,
}

/// How much of a folder a path stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Itself,
    /// All that is in it, should it be a folder.
    IfFolder,
    /// The same, less what ignore files name.
    Search,
    Tree,
}

/// One resource, in normal form, and what is done to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Touch {
    pub kind: Kind,
    pub text: String,
    pub access: Access,
    pub reach: Reach,
    /// The text is a shell glob, and stands for whatever it matches.
    pub is_glob: bool,
    /// The call does not name it: it was found inside a folder, or by a glob that only reads.
    pub is_swept: bool,
    /// Its folder is among the touches too, so only its own name can add a restriction.
    pub is_child: bool,
    /// The path as it was spelled, if that has `..`, which after a link leads somewhere else.
    pub climb: Option<String>,
    /// The paths that land here under their own last names, if this one's folder is a folder.
    pub copies: Vec<String>,
}

impl Touch {
    pub fn new(kind: Kind, text: String, access: Access) -> Self {
        Self {
            kind,
            text,
            access,
            reach: Reach::Itself,
            is_glob: false,
            is_swept: false,
            is_child: false,
            climb: None,
            copies: Vec::new(),
        }
    }

    /// As people and the log see it: `path:src/app.py`.
    pub fn name(&self, root: &Location) -> String {
        let text = if self.kind == Kind::Path { root.shorten(&self.text) } else { &self.text };
        [self.kind.as_str(), ":", text].concat()
    }
}

/// A piece of a call that is judged, and asked about, as one.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub class: Class,
    /// Set where the piece is a simple command.
    pub command: Option<Command>,
    pub touches: Vec<Touch>,
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// The program and its subcommands first, then the other words.
    pub words: Vec<String>,
    /// As an approver reads it.
    pub shown: String,
    /// Whether the same words would do the same thing again, so that a grant can name them.
    pub is_repeatable: bool,
    /// A hash of all that the script has done to its variables so far.
    pub environment: Digest,
    /// It only arranges for other commands, as `cd` and `timeout` do, so no list need name it.
    pub is_scaffold: bool,
}

/// Something about a part that cannot be determined.
#[derive(Clone, Debug, PartialEq)]
pub struct Doubt {
    pub kind: Kind,
    pub what: String,
}

impl Part {
    pub fn of(class: Class, touches: Vec<Touch>) -> Self {
        Self { class, command: None, touches, doubt: None }
    }

    /// What cannot be determined is at least an irreversible write.
    pub fn doubt(&mut self, kind: Kind, what: impl FnOnce() -> String) {
        self.class = self.class.max(Class::IrreversibleWrite);
        self.doubt.get_or_insert_with(|| Doubt { kind, what: what() });
    }

    pub fn command_name(&self) -> Option<String> {
        self.command.as_ref().map(|command| format!("command:{}", command.shown))
    }

    /// The command and the resources that are surely touched.
    pub fn names<'a>(&'a self, root: &'a Location) -> impl Iterator<Item = String> + 'a {
        let touched = self.touches.iter().filter(|it| it.access > Access::Mention && !it.is_swept);
        let is_scaffold = self.command.as_ref().is_some_and(|command| command.is_scaffold);
        let command = self.command_name().filter(|_| !is_scaffold || self.doubt.is_some());
        command.into_iter().chain(touched.map(|touch| touch.name(root)))
    }
}
