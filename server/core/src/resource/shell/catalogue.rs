//! The catalogue, which says what common programs do with their operands and flags. Its data is in
//! `catalogue/*.toml`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use countersign_types::Class;

use super::program_spec::{CatalogueEntry, ProgramSpec};
use crate::resource::{Glob, GlobCache};

const CATALOGUE_FILES: [&str; 4] = [
    include_str!("../../../catalogue/coreutils.toml"),
    include_str!("../../../catalogue/git.toml"),
    include_str!("../../../catalogue/build.toml"),
    include_str!("../../../catalogue/network.toml"),
];

/// The catalogue and the variable lists that are compiled into the binary.
#[expect(
    clippy::expect_used,
    reason = "the files are compiled in, and every shell test reads them"
)]
static BUILT_IN: LazyLock<(Catalogue, VariableLists)> = LazyLock::new(|| {
    let mut catalogue = Catalogue::default();
    for file in CATALOGUE_FILES {
        let entries: BTreeMap<String, CatalogueEntry> =
            toml::from_str(file).expect("the catalogue is TOML");
        for (names, entry) in entries {
            names
                .split(',')
                .try_for_each(|name| catalogue.add_program(name, &entry))
                .expect("the built-in catalogue is valid");
        }
    }
    let lists: BTreeMap<String, String> =
        toml::from_str(include_str!("../../../catalogue/variables.toml"))
            .expect("variables.toml is valid TOML");
    let list = |name: &str| {
        let names: Vec<_> =
            lists.get(name).expect("variables.toml has this list").split_whitespace().collect();
        GlobCache::default()
            .compile(&format!("{{{}}}", names.join(",")))
            .expect("the variable names are valid globs")
    };
    (
        catalogue,
        VariableLists {
            harmless: list("harmless"),
            influential: list("steering"),
            secret: list("secret"),
        },
    )
});

/// The lists of shell variables in `catalogue/variables.toml`.
struct VariableLists {
    /// Variables that are safe to pass to any program.
    harmless: Glob,
    /// Variables that can change what the shell or a program does, even if the script does not
    /// export them.
    influential: Glob,
    /// Variables that may hold a secret.
    secret: Glob,
}

/// The programs that a policy describes. Lookups fall back to the built-in catalogue.
#[derive(Debug, Default)]
pub struct Catalogue {
    /// The programs, keyed by their name and subcommands, joined by spaces.
    entries: HashMap<String, ProgramSpec>,
    /// The names that have subcommands, such as `git` and `git stash`.
    parents: HashSet<String>,
    /// The classes that the policy gives to command prefixes, keyed by the first word of the
    /// prefix.
    classes: HashMap<String, Vec<(Vec<String>, Class)>>,
}

impl Catalogue {
    /// Adds a program, which takes precedence over any built-in entry of that name. The error
    /// suggests a fix.
    pub fn add_program(&mut self, name: &str, entry: &CatalogueEntry) -> Result<(), String> {
        let spec = ProgramSpec::parse(entry)?;
        let words: Vec<_> = name.split_whitespace().collect();
        self.parents
            .extend((1..words.len()).filter_map(|length| Some(words.get(..length)?.join(" "))));
        match self.entries.insert(words.join(" "), spec) {
            None => Ok(()),
            Some(_) => Err(format!("the command `{name}` is listed twice")),
        }
    }

    /// Sets the class of every command that starts with the words of `name`. This is how a policy
    /// vouches for a command.
    pub fn set_class(&mut self, name: &str, class: Class) {
        let words: Vec<_> = name.split_whitespace().map(str::to_owned).collect();
        self.classes
            .entry(words.first().cloned().unwrap_or_default())
            .or_default()
            .push((words, class));
    }

    pub(super) fn program(&self, name: &str) -> Option<&ProgramSpec> {
        self.entries.get(name).or_else(|| BUILT_IN.0.entries.get(name))
    }

    pub(super) fn has_subcommands(&self, name: &str) -> bool {
        self.parents.contains(name) || BUILT_IN.0.parents.contains(name)
    }

    /// Finds the longest prefix of `words` to which the policy gives a class. Returns the prefix's
    /// length in words, and the class.
    pub(super) fn class_of(&self, words: &[String]) -> Option<(usize, Class)> {
        let starts =
            self.classes.get(words.first()?)?.iter().filter(|(start, _)| words.starts_with(start));
        starts.map(|(start, class)| (start.len(), *class)).max()
    }

    /// Returns whether a script can set the variable `name` without changing what programs do.
    pub(super) fn is_safe_to_set(&self, name: &str, is_exported: bool) -> bool {
        let VariableLists { harmless, influential, .. } = &BUILT_IN.1;
        harmless.matches(name) || !(is_exported || influential.matches(name))
    }

    pub(super) fn is_secret_variable(&self, name: &str) -> bool {
        BUILT_IN.1.secret.matches(name)
    }
}
