//! Describes one program of the catalogue: its traits, its operands and its flags.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use countersign_types::Class;
use serde::Deserialize;

use crate::diagnostic::closest_match;

/// A program or subcommand, as a catalogue file or a policy describes it. `docs/commands.md`
/// explains the keywords.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CatalogueEntry {
    is: String,
    operands: String,
    flags: BTreeMap<String, String>,
}

/// What a program does with an operand, or with a flag's value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OperandRole {
    /// Text that names no resource.
    Text,
    /// Text with no `=` or `/`, such as a target of `make`.
    Name,
    /// Text that starts with `+`, as for `date`.
    Format,
    /// A word that may be a path.
    Mention,
    /// A word that may be a path, or `revision:path`.
    Revision,
    /// A path or pattern that git matches itself, and then reads.
    Pathspec,
    /// Options of `ps` without a dash, among which `e` prints the environment of processes.
    Ps,
    List,
    Read,
    Write,
    /// A path that is moved away, with everything inside it.
    Source,
    /// The path to which the other operands are copied or moved. This is the last operand.
    Destination,
    Url,
    /// Text to send, or `@file`.
    Data,
    /// The program's working directory.
    Folder,
    /// A glob that selects the files of a search.
    Filter,
    /// A kind of object in a Kubernetes cluster.
    Object,
    /// Text that `xargs` replaces.
    Placeholder,
    Sed,
    Awk,
    Jq,
    /// The start of a command that this program runs.
    Command,
    /// A word whose effect cannot be determined.
    Undetermined,
}

/// The keyword for each operand role in the catalogue.
const ROLE_KEYWORDS: [(&str, OperandRole); 22] = [
    ("text", OperandRole::Text),
    ("name", OperandRole::Name),
    ("format", OperandRole::Format),
    ("mention", OperandRole::Mention),
    ("revision", OperandRole::Revision),
    ("pathspec", OperandRole::Pathspec),
    ("ps", OperandRole::Ps),
    ("listed", OperandRole::List),
    ("input", OperandRole::Read),
    ("output", OperandRole::Write),
    ("source", OperandRole::Source),
    ("destination", OperandRole::Destination),
    ("url", OperandRole::Url),
    ("data", OperandRole::Data),
    ("folder", OperandRole::Folder),
    ("filter", OperandRole::Filter),
    ("object", OperandRole::Object),
    ("placeholder", OperandRole::Placeholder),
    ("sed", OperandRole::Sed),
    ("awk", OperandRole::Awk),
    ("jq", OperandRole::Jq),
    ("command", OperandRole::Command),
];

/// How a program behaves, either always or when it is given a certain flag.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct ProgramTraits {
    /// The lowest class that the command can have.
    pub class: Option<Class>,
    /// The program runs or touches things that the gate cannot see.
    pub is_undetermined: bool,
    /// The program's paths include everything inside them.
    pub is_recursive: bool,
    /// If it is given no path, the program works on its working directory.
    pub defaults_to_cwd: bool,
    /// The program reads standard input, if it has any, instead of defaulting to its working
    /// directory.
    pub prefers_stdin: bool,
    /// The program also writes its input files.
    pub is_in_place: bool,
    /// A flag has taken the place of the first operand.
    pub skips_first_operand: bool,
    /// Any flag that is not listed makes the command undetermined.
    pub is_strict: bool,
    /// Every word after the first operand is an operand too, even if it starts with `-`.
    pub flags_end_at_operand: bool,
    /// The program writes if it has operands, and only lists if it has none.
    pub writes_with_operands: bool,
    /// The program appends operands from standard input to the command that it runs, as `xargs`
    /// does.
    pub appends_stdin: bool,
    /// The flag takes a value only if the value is in the same word, as in `-j4`.
    pub needs_joined_value: bool,
}

/// A keyword of the catalogue, and a function that selects the field which it sets.
type TraitKeyword = (&'static str, fn(&mut ProgramTraits) -> &mut bool);

const TRAIT_KEYWORDS: [TraitKeyword; 11] = [
    ("unsure", |traits| &mut traits.is_undetermined),
    ("recursive", |traits| &mut traits.is_recursive),
    ("here", |traits| &mut traits.defaults_to_cwd),
    ("piped", |traits| &mut traits.prefers_stdin),
    ("in_place", |traits| &mut traits.is_in_place),
    ("first", |traits| &mut traits.skips_first_operand),
    ("strict", |traits| &mut traits.is_strict),
    ("ordered", |traits| &mut traits.flags_end_at_operand),
    ("creates", |traits| &mut traits.writes_with_operands),
    ("appends", |traits| &mut traits.appends_stdin),
    ("joined", |traits| &mut traits.needs_joined_value),
];

impl ProgramTraits {
    /// Adds the traits of `other` to these, and keeps the higher class.
    pub fn merge(&mut self, mut other: Self) {
        self.class = self.class.max(other.class);
        TRAIT_KEYWORDS.iter().for_each(|(_, field)| *field(self) |= *field(&mut other));
    }
}

/// What the catalogue knows about one flag.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct FlagSpec {
    /// The role of each value that the flag takes.
    pub values: Vec<OperandRole>,
    pub traits: ProgramTraits,
}

/// What the catalogue knows about one program or subcommand.
#[derive(Debug)]
pub(super) struct ProgramSpec {
    pub traits: ProgramTraits,
    /// The role of each operand. The last role repeats, unless it is `Destination`, in which case
    /// the one before it repeats.
    pub operands: Vec<OperandRole>,
    pub flags: BTreeMap<String, FlagSpec>,
}

/// The description of any program that is not in the catalogue.
pub(super) static UNKNOWN_PROGRAM: LazyLock<ProgramSpec> = LazyLock::new(|| ProgramSpec {
    traits: ProgramTraits { is_undetermined: true, ..ProgramTraits::default() },
    operands: vec![OperandRole::Mention],
    flags: BTreeMap::new(),
});

impl FlagSpec {
    /// Returns whether the flag changes nothing about what the command touches.
    pub fn is_harmless(&self) -> bool {
        self.traits == ProgramTraits::default()
            && self.values.iter().all(|role| *role == OperandRole::Text)
    }
}

impl ProgramSpec {
    /// Parses the keywords of `entry`. The error suggests a fix.
    pub fn parse(entry: &CatalogueEntry) -> Result<Self, String> {
        let FlagSpec { values, traits } = parse_keywords(&entry.is)?;
        if !values.is_empty() {
            return Err(
                "`is` cannot describe operands; put those keywords in `operands`".to_owned()
            );
        }
        let operand = |word| {
            if word == "unsure" {
                Ok(OperandRole::Undetermined)
            } else {
                parse_role(word).ok_or_else(|| unknown_keyword_message(word))
            }
        };
        let mut operands =
            entry.operands.split_whitespace().map(operand).collect::<Result<Vec<_>, _>>()?;
        if operands.is_empty() {
            operands.push(OperandRole::Mention);
        }
        let mut flags = BTreeMap::new();
        for (names, words) in &entry.flags {
            let flag = parse_keywords(words)?;
            for name in names.split_whitespace() {
                if !name.starts_with('-') || flags.insert(name.to_owned(), flag.clone()).is_some() {
                    return Err(format!(
                        "the flag `{name}` must start with `-`, and be listed only once"
                    ));
                }
            }
        }
        Ok(Self { traits, operands, flags })
    }

    /// Returns the role of any further operands. Returns `None` for a wrapper, whose operands are a
    /// command.
    pub fn repeated_role(&self) -> Option<OperandRole> {
        let mut roles =
            self.operands.iter().copied().filter(|role| *role != OperandRole::Destination);
        roles.next_back().filter(|role| *role != OperandRole::Command)
    }
}

fn parse_role(word: &str) -> Option<OperandRole> {
    ROLE_KEYWORDS.iter().find(|(name, _)| *name == word).map(|(_, role)| *role)
}

/// Parses a list of keywords, which may be classes, operand roles and traits.
fn parse_keywords(words: &str) -> Result<FlagSpec, String> {
    let mut flag = FlagSpec::default();
    for word in words.split_whitespace() {
        match (
            word.parse(),
            parse_role(word),
            TRAIT_KEYWORDS.iter().find(|(name, _)| *name == word),
        ) {
            (Ok(class), ..) => flag.traits.class = Some(class),
            (_, Some(role), _) => flag.values.push(role),
            (.., Some((_, field))) => *field(&mut flag.traits) = true,
            _ => return Err(unknown_keyword_message(word)),
        }
    }
    Ok(flag)
}

fn unknown_keyword_message(word: &str) -> String {
    let classes = Class::ALL.iter().map(|class| class.as_str());
    let known = ROLE_KEYWORDS
        .iter()
        .map(|(name, _)| *name)
        .chain(TRAIT_KEYWORDS.iter().map(|(name, _)| *name))
        .chain(classes);
    let hint = closest_match(word, known)
        .map(|near| format!("; did you mean `{near}`?"))
        .unwrap_or_default();
    format!("the keyword `{word}` is not valid here{hint}")
}
