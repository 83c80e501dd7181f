//! What everyday programs do with their operands and flags. The facts are in `catalogue/*.toml`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use countersign_types::Class;
use serde::Deserialize;

use crate::mistake::nearest;
use crate::resource::{Glob, Globs};

const PROGRAMS: [&str; 4] = [
    include_str!("../../../catalogue/coreutils.toml"),
    include_str!("../../../catalogue/git.toml"),
    include_str!("../../../catalogue/build.toml"),
    include_str!("../../../catalogue/network.toml"),
];

#[expect(
    clippy::expect_used,
    reason = "the files are compiled in, and every shell test reads them"
)]
static BUILT_IN: LazyLock<(Catalogue, Variables)> = LazyLock::new(|| {
    let mut catalogue = Catalogue::default();
    for file in PROGRAMS {
        let listings: BTreeMap<String, Listing> =
            toml::from_str(file).expect("the catalogue is TOML");
        for (names, listing) in listings {
            names
                .split(',')
                .try_for_each(|name| catalogue.describe(name, &listing))
                .expect("the catalogue is sound");
        }
    }
    let lists: BTreeMap<String, String> =
        toml::from_str(include_str!("../../../catalogue/variables.toml")).expect("it is TOML");
    let list = |name: &str| {
        let names: Vec<_> = lists.get(name).expect("it has this list").split_whitespace().collect();
        Globs::default().compile(&format!("{{{}}}", names.join(","))).expect("they are globs")
    };
    (
        catalogue,
        Variables {
            harmless: list("harmless"),
            steering: list("steering"),
            secret: list("secret"),
        },
    )
});

struct Variables {
    harmless: Glob,
    steering: Glob,
    secret: Glob,
}

/// A program or subcommand as a file describes it. docs/commands.md explains each word.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    is: String,
    operands: String,
    flags: BTreeMap<String, String>,
}

/// What an operand, or a flag's value, is to a program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Text,
    /// Text with no `=`, such as a target of `make`.
    Name,
    /// Text that starts with `+`, as for `date`.
    Format,
    /// May be a path.
    Mention,
    /// May be a path, or `revision:path`.
    Revision,
    /// Read, as git finds it.
    Pathspec,
    /// Options of `ps` with no dash, where `e` shows environments.
    Ps,
    List,
    Read,
    Write,
    /// Moved away, with all that is in it.
    Source,
    /// Where the other operands are copied or moved to. It is the last operand.
    Destination,
    Url,
    /// Text to send, or `@file`.
    Data,
    /// The folder that the program works in.
    Folder,
    /// A glob that picks files out of a search.
    Filter,
    /// A kind of object in a cluster.
    Object,
    /// Text that `xargs` replaces.
    Placeholder,
    Sed,
    Awk,
    Jq,
    /// The start of a command that this program runs.
    Command,
    Unsure,
}

const ROLES: [(&str, Role); 22] = [
    ("text", Role::Text),
    ("name", Role::Name),
    ("format", Role::Format),
    ("mention", Role::Mention),
    ("revision", Role::Revision),
    ("pathspec", Role::Pathspec),
    ("ps", Role::Ps),
    ("listed", Role::List),
    ("input", Role::Read),
    ("output", Role::Write),
    ("source", Role::Source),
    ("destination", Role::Destination),
    ("url", Role::Url),
    ("data", Role::Data),
    ("folder", Role::Folder),
    ("filter", Role::Filter),
    ("object", Role::Object),
    ("placeholder", Role::Placeholder),
    ("sed", Role::Sed),
    ("awk", Role::Awk),
    ("jq", Role::Jq),
    ("command", Role::Command),
];

/// What is true of a program, or becomes true with a flag.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Traits {
    pub class: Option<Class>,
    /// It runs, or touches, what the gate cannot see.
    pub is_unsure: bool,
    /// Its paths stand for all that is in them.
    pub is_recursive: bool,
    /// With no path, it works on the present folder.
    pub works_here: bool,
    /// But not if it has standard input.
    pub prefers_input: bool,
    /// Its inputs are written too.
    pub is_in_place: bool,
    /// The first operand has been given by a flag.
    pub skips_first: bool,
    /// A flag that is not listed is undetermined.
    pub is_strict: bool,
    /// Flags end at the first operand.
    pub is_ordered: bool,
    /// With operands it writes; without, it lists.
    pub writes_with_operands: bool,
    /// It gives its command more operands, from standard input.
    pub appends: bool,
    /// Of a flag: it has a value only if that is joined to it.
    pub is_joined: bool,
}

type Mark = (&'static str, fn(&mut Traits) -> &mut bool);

const MARKS: [Mark; 11] = [
    ("unsure", |traits| &mut traits.is_unsure),
    ("recursive", |traits| &mut traits.is_recursive),
    ("here", |traits| &mut traits.works_here),
    ("piped", |traits| &mut traits.prefers_input),
    ("in_place", |traits| &mut traits.is_in_place),
    ("first", |traits| &mut traits.skips_first),
    ("strict", |traits| &mut traits.is_strict),
    ("ordered", |traits| &mut traits.is_ordered),
    ("creates", |traits| &mut traits.writes_with_operands),
    ("appends", |traits| &mut traits.appends),
    ("joined", |traits| &mut traits.is_joined),
];

impl Traits {
    pub fn add(&mut self, mut other: Self) {
        self.class = self.class.max(other.class);
        MARKS.iter().for_each(|(_, mark)| *mark(self) |= *mark(&mut other));
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Flag {
    /// One for each value that it takes.
    pub values: Vec<Role>,
    pub traits: Traits,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub traits: Traits,
    /// The last one repeats, unless it is a destination: then the one before it does.
    pub operands: Vec<Role>,
    pub flags: BTreeMap<String, Flag>,
}

pub(super) static UNKNOWN: LazyLock<Entry> = LazyLock::new(|| Entry {
    traits: Traits { is_unsure: true, ..Traits::default() },
    operands: vec![Role::Mention],
    flags: BTreeMap::new(),
});

/// A policy's additions. Whatever it does not know, the built-in catalogue is asked.
#[derive(Debug, Default)]
pub struct Catalogue {
    /// By the program's name and its subcommands, joined by spaces.
    entries: HashMap<String, Entry>,
    /// The names that longer ones start with.
    parents: HashSet<String>,
    /// The class of whatever starts with these words, by the first of them.
    classes: HashMap<String, Vec<(Vec<String>, Class)>>,
}

impl Catalogue {
    /// Adds or replaces an entry. The error is the likely fix.
    pub fn describe(&mut self, name: &str, listing: &Listing) -> Result<(), String> {
        let Flag { values, traits } = meaning(&listing.is)?;
        if !values.is_empty() {
            return Err("what the operands are belongs in `operands`".to_owned());
        }
        let operand = |word| {
            if word == "unsure" {
                Ok(Role::Unsure)
            } else {
                role(word).ok_or_else(|| unknown_word(word))
            }
        };
        let mut operands =
            listing.operands.split_whitespace().map(operand).collect::<Result<Vec<_>, _>>()?;
        if operands.is_empty() {
            operands.push(Role::Mention);
        }
        let mut flags = BTreeMap::new();
        for (names, words) in &listing.flags {
            let flag = meaning(words)?;
            for name in names.split_whitespace() {
                if !name.starts_with('-') || flags.insert(name.to_owned(), flag.clone()).is_some() {
                    return Err(format!("`{name}` must start with `-`, and be listed once"));
                }
            }
        }
        let words: Vec<_> = name.split_whitespace().collect();
        self.parents
            .extend((1..words.len()).filter_map(|length| Some(words.get(..length)?.join(" "))));
        match self.entries.insert(words.join(" "), Entry { traits, operands, flags }) {
            None => Ok(()),
            Some(_) => Err(format!("`{name}` is listed twice")),
        }
    }

    /// Vouches for the class of each command that starts with the words of `name`.
    pub fn classify(&mut self, name: &str, class: Class) {
        let words: Vec<_> = name.split_whitespace().map(str::to_owned).collect();
        self.classes
            .entry(words.first().cloned().unwrap_or_default())
            .or_default()
            .push((words, class));
    }

    pub(super) fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name).or_else(|| BUILT_IN.0.entries.get(name))
    }

    pub(super) fn is_parent(&self, name: &str) -> bool {
        self.parents.contains(name) || BUILT_IN.0.parents.contains(name)
    }

    /// The policy's class for the longest start of `words` that it names, and that length.
    pub(super) fn class_of(&self, words: &[String]) -> Option<(usize, Class)> {
        let starts =
            self.classes.get(words.first()?)?.iter().filter(|(start, _)| words.starts_with(start));
        starts.map(|(start, class)| (start.len(), *class)).max()
    }

    pub(super) fn may_set(&self, name: &str, is_exported: bool) -> bool {
        let Variables { harmless, steering, .. } = &BUILT_IN.1;
        harmless.matches(name) || !(is_exported || steering.matches(name))
    }

    pub(super) fn is_secret(&self, name: &str) -> bool {
        BUILT_IN.1.secret.matches(name)
    }
}

fn role(word: &str) -> Option<Role> {
    ROLES.iter().find(|(name, _)| *name == word).map(|(_, role)| *role)
}

fn meaning(words: &str) -> Result<Flag, String> {
    let mut flag = Flag::default();
    for word in words.split_whitespace() {
        match (word.parse(), role(word), MARKS.iter().find(|(name, _)| *name == word)) {
            (Ok(class), ..) => flag.traits.class = Some(class),
            (_, Some(role), _) => flag.values.push(role),
            (.., Some((_, mark))) => *mark(&mut flag.traits) = true,
            _ => return Err(unknown_word(word)),
        }
    }
    Ok(flag)
}

fn unknown_word(word: &str) -> String {
    let classes = Class::ALL.iter().map(|class| class.as_str());
    let known = ROLES
        .iter()
        .map(|(name, _)| *name)
        .chain(MARKS.iter().map(|(name, _)| *name))
        .chain(classes);
    let hint =
        nearest(word, known).map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
    format!("`{word}` means nothing there{hint}")
}
