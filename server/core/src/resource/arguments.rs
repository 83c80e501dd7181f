//! Finds the resources that a call names in its arguments.

use countersign_types::Class;
use serde_json::Value;

use super::{
    Access, CallPart, Catalogue, PathContext, PathReach, ResourceKind, TouchedResource, patch,
    shell, sql, url,
};
use crate::diagnostic::closest_match;

const MAX_RESOURCES: usize = 10_000;

/// The reason why a call's arguments cannot be analyzed. The message may be shown to the agent.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidArguments(pub String);

impl InvalidArguments {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

/// One entry of a tool's `resources`: an argument, and the kind of resource that it names.
#[derive(Clone, Debug)]
pub struct ArgumentBinding {
    /// The argument's name, or a JSON pointer to it.
    argument: String,
    /// The keys that lead from the top of the arguments to this one.
    key_path: Vec<String>,
    kind: ArgumentKind,
    is_optional: bool,
}

/// How an argument's value is interpreted.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ArgumentKind {
    /// A path. If it is a folder, it includes everything inside.
    Path,
    /// A path that never includes a folder's contents.
    File,
    /// The folder against which the call's other relative paths resolve.
    WorkingDir,
    /// A path that is searched the way ripgrep searches.
    Search,
    /// A glob that selects the files of a search.
    Filter,
    Patch,
    Url,
    Name,
    Sql,
    Command,
}

/// The name of each argument kind in a policy.
const ARGUMENT_KINDS: [(&str, ArgumentKind); 10] = [
    ("path", ArgumentKind::Path),
    ("file", ArgumentKind::File),
    ("folder", ArgumentKind::WorkingDir),
    ("search", ArgumentKind::Search),
    ("filter", ArgumentKind::Filter),
    ("patch", ArgumentKind::Patch),
    ("url", ArgumentKind::Url),
    ("name", ArgumentKind::Name),
    ("sql", ArgumentKind::Sql),
    ("command", ArgumentKind::Command),
];

impl ArgumentBinding {
    /// Parses one entry of a tool's `resources`. A `kind` that ends in `?` makes the argument
    /// optional. The error suggests a fix.
    pub fn new(argument: &str, kind: &str) -> Result<Self, String> {
        let word = kind.strip_suffix('?').unwrap_or(kind);
        let Some((_, argument_kind)) = ARGUMENT_KINDS.into_iter().find(|(name, _)| *name == word)
        else {
            let names = ARGUMENT_KINDS.map(|(name, _)| name);
            return Err(match closest_match(word, names) {
                Some(name) => format!("did you mean `{name}`?"),
                None => format!("expected one of: {}", names.join(", ")),
            });
        };
        let key_path = match argument.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').map(|key| key.replace("~1", "/").replace("~0", "~")).collect()
            }
            None => vec![argument.to_owned()],
        };
        Ok(Self {
            argument: argument.to_owned(),
            key_path,
            kind: argument_kind,
            is_optional: word != kind,
        })
    }

    /// Returns the argument and its kind, as a policy spells them.
    pub fn to_policy_entry(&self) -> (String, String) {
        let kind =
            ARGUMENT_KINDS.iter().find(|(_, kind)| *kind == self.kind).map_or("", |(name, _)| name);
        (self.argument.clone(), [kind, if self.is_optional { "?" } else { "" }].concat())
    }

    /// Returns whether this argument can name resources of `kind`.
    pub fn can_name(&self, kind: ResourceKind) -> bool {
        match self.kind {
            ArgumentKind::Path
            | ArgumentKind::File
            | ArgumentKind::WorkingDir
            | ArgumentKind::Search
            | ArgumentKind::Filter
            | ArgumentKind::Patch => kind == ResourceKind::Path,
            ArgumentKind::Url => kind == ResourceKind::Url,
            ArgumentKind::Name => kind == ResourceKind::Name,
            ArgumentKind::Sql => kind == ResourceKind::Table,
            ArgumentKind::Command => {
                matches!(kind, ResourceKind::Command | ResourceKind::Path | ResourceKind::Url)
            }
        }
    }

    /// Sets this argument in `args` so that it names the given resource. Returns false if the
    /// argument cannot name it.
    pub fn set_resource(
        &self,
        args: &mut Value,
        kind: ResourceKind,
        text: &str,
        writes: bool,
    ) -> bool {
        let quoted = format!("'{}'", text.replace('\'', r"'\''"));
        let value = match (self.kind, kind) {
            _ if !self.can_name(kind) => return false,
            (ArgumentKind::Filter, _) => return false,
            (ArgumentKind::Patch, _) => {
                format!("*** Begin Patch\n*** Delete File: {text}\n*** End Patch")
            }
            (ArgumentKind::Sql, _) => {
                format!("{} FROM {text}", if writes { "DELETE" } else { "SELECT *" })
            }
            (ArgumentKind::Command, ResourceKind::Path) if text.starts_with("~/") => {
                format!("cat ~/{}", quoted.replacen("~/", "", 1))
            }
            (ArgumentKind::Command, ResourceKind::Path) => format!("cat {quoted}"),
            (ArgumentKind::Command, ResourceKind::Url) => format!("curl {quoted}"),
            _ => text.to_owned(),
        };
        let slot = self.key_path.iter().try_fold(args, |parent, key| {
            if !parent.is_object() {
                *parent = Value::Object(serde_json::Map::new());
            }
            Some(parent.as_object_mut()?.entry(key).or_insert(Value::Null))
        });
        let Some(slot) = slot else { return false };
        *slot = if slot.is_array() { vec![value].into() } else { value.into() };
        true
    }

    /// Adds to `found` every value that `keys` lead to. An array is searched item by item, unless
    /// the next key is an index.
    fn collect_values<'a>(
        &self,
        value: Option<&'a Value>,
        keys: &[String],
        found: &mut Vec<&'a Value>,
    ) -> Result<(), InvalidArguments> {
        match (value, keys.split_first()) {
            (None | Some(Value::Null), _) if self.is_optional => found.push(&Value::Null),
            (None | Some(Value::Null), _) => return Err(self.invalid("is missing")),
            (Some(Value::Array(items)), next) => {
                if let Some((key, rest)) = next
                    && let Ok(index) = key.parse::<usize>()
                {
                    return self.collect_values(items.get(index), rest, found);
                }
                items.iter().try_for_each(|item| self.collect_values(Some(item), keys, found))?;
            }
            (Some(Value::Object(members)), Some((key, rest))) => {
                // Some JSON parsers ignore the letter case of keys, so the tool might use the other
                // key's value.
                if members.keys().any(|other| other != key && other.eq_ignore_ascii_case(key)) {
                    return Err(self.invalid("is also given in another letter case"));
                }
                self.collect_values(members.get(key), rest, found)?;
            }
            (Some(value), None) => found.push(value),
            (Some(_), Some(_)) => {
                return Err(self.invalid("cannot be reached, because its parent is not an object"));
            }
        }
        Ok(())
    }

    fn invalid(&self, problem: &str) -> InvalidArguments {
        InvalidArguments(format!("the argument `{}` {problem}", self.argument))
    }
}

/// Returns the context in which the call's relative paths resolve, if one of its arguments sets a
/// working directory.
fn context_from_arguments(
    bindings: &[ArgumentBinding],
    args: &Value,
    context: &PathContext,
) -> Result<Option<PathContext>, InvalidArguments> {
    let mut overridden = None;
    for binding in bindings.iter().filter(|binding| binding.kind == ArgumentKind::WorkingDir) {
        let mut values = Vec::new();
        binding.collect_values(Some(args), &binding.key_path, &mut values)?;
        for folder in values.into_iter().filter_map(Value::as_str) {
            if overridden
                .replace(PathContext { cwd: context.cwd.join(folder)?, ..context.clone() })
                .is_some()
            {
                return Err(binding
                    .invalid("names a second working directory, and a call can have only one"));
            }
        }
    }
    Ok(overridden)
}

/// Splits a call into its parts. `class` is the class of the tool, and no part gets a lower one.
pub fn analyze_arguments(
    bindings: &[ArgumentBinding],
    class: Class,
    args: &Value,
    context: &PathContext,
    catalogue: &Catalogue,
) -> Result<Vec<CallPart>, InvalidArguments> {
    let access = if class == Class::Read { Access::Read } else { Access::Write };
    let mut parts = Vec::new();
    let mut counted_parts = 0;
    let mut resource_count = 0;
    let overridden = context_from_arguments(bindings, args, context)?;
    for binding in bindings {
        let context = overridden
            .as_ref()
            .filter(|_| binding.kind != ArgumentKind::WorkingDir)
            .unwrap_or(context);
        let mut values = Vec::new();
        binding.collect_values(Some(args), &binding.key_path, &mut values)?;
        for value in values {
            let number;
            let text = match (value, binding.kind) {
                (Value::String(text), _) => text.as_str(),
                (Value::Number(id), ArgumentKind::Name) => {
                    number = id.to_string();
                    &number
                }
                // A tool that is given no path works in its working directory.
                (
                    Value::Null,
                    ArgumentKind::Path
                    | ArgumentKind::File
                    | ArgumentKind::WorkingDir
                    | ArgumentKind::Search,
                ) => ".",
                (Value::Null, _) => continue,
                _ => return Err(binding.invalid("must be a string")),
            };
            let single_part = |touches| vec![CallPart::new(class, touches)];
            parts.extend(match binding.kind {
                ArgumentKind::Path => {
                    single_part(context.cwd.touches(text, access, PathReach::TreeIfFolder)?)
                }
                ArgumentKind::File | ArgumentKind::WorkingDir => {
                    single_part(context.cwd.touches(text, access, PathReach::Itself)?)
                }
                ArgumentKind::Search => {
                    single_part(context.cwd.touches(text, access, PathReach::Search)?)
                }
                ArgumentKind::Patch => patch::analyze(text, class, context)?,
                ArgumentKind::Filter => single_part(context.cwd.filter_touches(text)?),
                ArgumentKind::Url => single_part(url::touches(text, access)?),
                ArgumentKind::Name => single_part(vec![TouchedResource::new(
                    ResourceKind::Name,
                    text.to_owned(),
                    access,
                )]),
                ArgumentKind::Sql => sql::analyze(text, class)?,
                ArgumentKind::Command => shell::analyze(text, class, context, catalogue)?,
            });
            resource_count += parts
                .iter()
                .skip(counted_parts)
                .map(|part: &CallPart| part.touches.len().max(1))
                .sum::<usize>();
            counted_parts = parts.len();
            if resource_count > MAX_RESOURCES {
                return Err(InvalidArguments::new("the call names more than 10,000 resources"));
            }
        }
    }
    Ok(parts)
}
