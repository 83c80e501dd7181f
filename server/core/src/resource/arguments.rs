//! Finds a tool's resources among its arguments.

use countersign_types::Class;
use serde_json::Value;

use super::{Access, Catalogue, Kind, Part, Place, Reach, Touch, patch, shell, sql, url};
use crate::mistake::nearest;

const MAX_RESOURCES: usize = 10_000;

/// Why arguments cannot be judged. An agent may read it.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

/// Says that one argument holds resources.
#[derive(Clone, Debug)]
pub struct Binding {
    /// An argument's name, or a JSON pointer.
    argument: String,
    keys: Vec<String>,
    holds: Holds,
    is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Holds {
    Path,
    /// A path that stands for itself alone, even if it is a folder.
    File,
    /// A folder that the call's other relative paths start from.
    Folder,
    /// A path that is searched as ripgrep does it.
    Search,
    /// A glob that picks files out of a search.
    Filter,
    Patch,
    Url,
    Name,
    Sql,
    Command,
}

const HOLDS: [(&str, Holds); 10] = [
    ("path", Holds::Path),
    ("file", Holds::File),
    ("folder", Holds::Folder),
    ("search", Holds::Search),
    ("filter", Holds::Filter),
    ("patch", Holds::Patch),
    ("url", Holds::Url),
    ("name", Holds::Name),
    ("sql", Holds::Sql),
    ("command", Holds::Command),
];

impl Binding {
    /// Reads one line of a tool's `resources`. The error is the likely fix.
    pub fn new(argument: &str, kind: &str) -> Result<Self, String> {
        let word = kind.strip_suffix('?').unwrap_or(kind);
        let Some((_, holds)) = HOLDS.into_iter().find(|(name, _)| *name == word) else {
            let names = HOLDS.map(|(name, _)| name);
            return Err(match nearest(word, names) {
                Some(name) => format!("did you mean `{name}`?"),
                None => format!("expected one of: {}", names.join(", ")),
            });
        };
        let keys = match argument.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
            }
            None => vec![argument.to_owned()],
        };
        Ok(Self { argument: argument.to_owned(), keys, holds, is_optional: word != kind })
    }

    /// The argument and its kind, as a policy has them.
    pub fn written(&self) -> (String, String) {
        let kind =
            HOLDS.iter().find(|(_, holds)| *holds == self.holds).map_or("", |(name, _)| name);
        (self.argument.clone(), [kind, if self.is_optional { "?" } else { "" }].concat())
    }

    /// Whether a call can touch resources of `kind` through this argument.
    pub fn yields(&self, kind: Kind) -> bool {
        match self.holds {
            Holds::Path
            | Holds::File
            | Holds::Folder
            | Holds::Search
            | Holds::Filter
            | Holds::Patch => kind == Kind::Path,
            Holds::Url => kind == Kind::Url,
            Holds::Name => kind == Kind::Name,
            Holds::Sql => kind == Kind::Table,
            Holds::Command => matches!(kind, Kind::Command | Kind::Path | Kind::Url),
        }
    }

    /// Makes this argument name the resource. False if it cannot.
    pub fn fill(&self, args: &mut Value, (kind, text): (Kind, &str), writes: bool) -> bool {
        let quoted = format!("'{}'", text.replace('\'', r"'\''"));
        let value = match (self.holds, kind) {
            _ if !self.yields(kind) => return false,
            (Holds::Filter, _) => return false,
            (Holds::Patch, _) => format!("*** Begin Patch\n*** Delete File: {text}\n*** End Patch"),
            (Holds::Sql, _) => {
                format!("{} FROM {text}", if writes { "DELETE" } else { "SELECT *" })
            }
            (Holds::Command, Kind::Path) if text.starts_with("~/") => {
                format!("cat ~/{}", quoted.replacen("~/", "", 1))
            }
            (Holds::Command, Kind::Path) => format!("cat {quoted}"),
            (Holds::Command, Kind::Url) => format!("curl {quoted}"),
            _ => text.to_owned(),
        };
        let place = self.keys.iter().try_fold(args, |parent, key| {
            if !parent.is_object() {
                *parent = Value::Object(serde_json::Map::new());
            }
            Some(parent.as_object_mut()?.entry(key).or_insert(Value::Null))
        });
        place
            .map(|place| *place = if place.is_array() { vec![value].into() } else { value.into() })
            .is_some()
    }

    fn collect<'a>(
        &self,
        value: Option<&'a Value>,
        keys: &[String],
        found: &mut Vec<&'a Value>,
    ) -> Result<(), Invalid> {
        match (value, keys.split_first()) {
            (None | Some(Value::Null), _) if self.is_optional => found.push(&Value::Null),
            (None | Some(Value::Null), _) => return Err(self.invalid("is missing")),
            (Some(Value::Array(items)), next) => {
                if let Some((key, rest)) = next
                    && let Ok(index) = key.parse::<usize>()
                {
                    return self.collect(items.get(index), rest, found);
                }
                items.iter().try_for_each(|item| self.collect(Some(item), keys, found))?;
            }
            (Some(Value::Object(members)), Some((key, rest))) => {
                // Some JSON readers match keys in any letter case, and would take the other one.
                if members.keys().any(|other| other != key && other.eq_ignore_ascii_case(key)) {
                    return Err(self.invalid("is given in another letter case"));
                }
                self.collect(members.get(key), rest, found)?;
            }
            (Some(value), None) => found.push(value),
            (Some(_), Some(_)) => return Err(self.invalid("is not where it should be")),
        }
        Ok(())
    }

    fn invalid(&self, what: &str) -> Invalid {
        Invalid(format!("the argument `{}` {what}", self.argument))
    }
}

/// Returns where a call's relative paths start, if one of its arguments says.
fn start_of_paths(
    bindings: &[Binding],
    args: &Value,
    place: &Place,
) -> Result<Option<Place>, Invalid> {
    let mut start = None;
    for binding in bindings.iter().filter(|binding| binding.holds == Holds::Folder) {
        let mut values = Vec::new();
        binding.collect(Some(args), &binding.keys, &mut values)?;
        for folder in values.into_iter().filter_map(Value::as_str) {
            if start.replace(Place { cwd: place.cwd.join(folder)?, ..place.clone() }).is_some() {
                return Err(binding.invalid("names a second folder for the paths to start from"));
            }
        }
    }
    Ok(start)
}

/// The parts of a call to a tool of `class`.
pub fn read(
    bindings: &[Binding],
    class: Class,
    args: &Value,
    place: &Place,
    catalogue: &Catalogue,
) -> Result<Vec<Part>, Invalid> {
    let access = if class == Class::Read { Access::Read } else { Access::Write };
    let (mut parts, mut counted, mut touched) = (Vec::new(), 0, 0);
    let start = start_of_paths(bindings, args, place)?;
    for binding in bindings {
        let place = start.as_ref().filter(|_| binding.holds != Holds::Folder).unwrap_or(place);
        let mut values = Vec::new();
        binding.collect(Some(args), &binding.keys, &mut values)?;
        for value in values {
            let number;
            let text = match (value, binding.holds) {
                (Value::String(text), _) => text.as_str(),
                (Value::Number(id), Holds::Name) => {
                    number = id.to_string();
                    &number
                }
                // A tool with no path works where it stands.
                (Value::Null, Holds::Path | Holds::File | Holds::Folder | Holds::Search) => ".",
                (Value::Null, _) => continue,
                _ => return Err(binding.invalid("must be a string")),
            };
            let one = |touches| vec![Part::of(class, touches)];
            parts.extend(match binding.holds {
                Holds::Path => one(place.cwd.touches(text, access, Reach::IfFolder)?),
                Holds::File | Holds::Folder => {
                    one(place.cwd.touches(text, access, Reach::Itself)?)
                }
                Holds::Search => one(place.cwd.touches(text, access, Reach::Search)?),
                Holds::Patch => patch::read(text, class, place)?,
                Holds::Filter => one(place.cwd.filtered(text)?),
                Holds::Url => one(url::touches(text, access)?),
                Holds::Name => one(vec![Touch::new(Kind::Name, text.to_owned(), access)]),
                Holds::Sql => sql::read(text, class)?,
                Holds::Command => shell::read(text, class, place, catalogue)?,
            });
            touched += parts
                .iter()
                .skip(counted)
                .map(|part: &Part| part.touches.len().max(1))
                .sum::<usize>();
            counted = parts.len();
            if touched > MAX_RESOURCES {
                return Err(Invalid::new("a call names at most 10,000 resources"));
            }
        }
    }
    Ok(parts)
}
