//! The web app's forms for a policy's roles, tools, classes and routes. A form edits the policy's
//! text and preserves its comments.
//!
//! An item is identified as `section:name`, such as `roles:coder`. A route is `routes:index:name`,
//! so that a form cannot edit the wrong route after the list has changed.

mod comments;
mod editor;

use std::collections::BTreeMap;

use countersign_types::policy_editor::{FieldType, FormField, PolicyForm};
use toml_edit::{Array, DocumentMut, InlineTable, Item, TableLike, Value};

pub(super) use self::editor::{ItemPath, PolicyEditor};

const CLASSES: &[&str] =
    &["read", "reversible_write", "irreversible_write", "external", "credential"];
const SCOPES: FieldType = FieldType::SomeOf(&["once", "call", "resource", "run", "policy"]);

/// A form field: its TOML key, its label and the type of its value.
type FieldSpec = (&'static str, &'static str, FieldType);

const ROLE_FIELDS: &[FieldSpec] = &[
    ("tools", "Tools", FieldType::Lines),
    ("read", "May read", FieldType::Lines),
    ("write", "May write", FieldType::Lines),
    ("run", "May run", FieldType::Lines),
    ("never", "Never", FieldType::Lines),
    ("starts", "May start", FieldType::Lines),
    ("root", "Root", FieldType::Text),
    ("otherwise", "What is not listed", FieldType::OneOf(&["deny", "ask"])),
    ("read_only", "Read-only", FieldType::Flag),
    ("scopes", "Scopes, at most", SCOPES),
    ("grant_for", "Grants last at most", FieldType::Text),
];
const TOOL_FIELDS: &[FieldSpec] = &[
    ("class", "Class", FieldType::OneOf(CLASSES)),
    ("resources", "Resources, as argument = kind", FieldType::Pairs),
    ("secret", "Secret arguments", FieldType::Lines),
    ("title", "Title", FieldType::Text),
];
const CLASS_FIELDS: &[FieldSpec] =
    &[("scopes", "Scopes", SCOPES), ("grant_for", "Grants last", FieldType::Text)];
const ROUTE_FIELDS: &[FieldSpec] = &[
    ("name", "Name", FieldType::Text),
    ("control", "Control", FieldType::OneOf(&["allow", "approve", "deny"])),
    ("tools", "Tools", FieldType::Lines),
    ("roles", "Roles", FieldType::Lines),
    ("touches", "Touches", FieldType::Lines),
    ("except", "Except", FieldType::Lines),
    ("classes", "Classes", FieldType::SomeOf(CLASSES)),
    ("when", "When", FieldType::Text),
    ("approvers", "Approvers", FieldType::Lines),
    ("escalate_to", "Escalate to", FieldType::Lines),
    ("validators", "Validators", FieldType::Lines),
    ("reviewer", "Machine reviewer", FieldType::Text),
    ("overrule", "People may overrule them", FieldType::Flag),
    ("quorum", "Quorum", FieldType::Number),
    ("four_eyes", "Four eyes", FieldType::Flag),
    ("escalate_after", "Escalate after", FieldType::Text),
    ("answer_within", "Answer within", FieldType::Text),
    ("commit_within", "Commit within", FieldType::Text),
    ("confirm_above", "Type the count above", FieldType::Number),
    ("scopes", "Scopes", SCOPES),
    ("grant_for", "Grants last", FieldType::Text),
];
/// The field for the name of a new role or tool. That name is the table's heading, not one of its
/// keys.
const NAME_FIELD: FieldSpec = ("name", "Name", FieldType::Text);

/// The form for the items of one section of the policy.
#[derive(Clone, Copy)]
struct FormKind {
    section: &'static str,
    /// What one item is called in titles and messages.
    noun: &'static str,
    fields: &'static [FieldSpec],
}

const FORM_KINDS: [FormKind; 4] = [
    FormKind { section: "roles", noun: "role", fields: ROLE_FIELDS },
    FormKind { section: "tools", noun: "tool", fields: TOOL_FIELDS },
    FormKind { section: "classes", noun: "class", fields: CLASS_FIELDS },
    FormKind { section: "routes", noun: "route", fields: ROUTE_FIELDS },
];

/// Parses an item's id into the kind of its form and the item's name.
fn parse_item_id(item: &str) -> Result<(FormKind, &str), String> {
    let (section, name) = item.split_once(':').unwrap_or_default();
    let kind = FORM_KINDS.into_iter().find(|kind| kind.section == section);
    kind.map(|kind| (kind, name)).ok_or("there is no such form".to_owned())
}

/// Returns the item id and the name of each route.
pub fn list_routes(source: &str) -> Vec<(String, String)> {
    let document: DocumentMut = source.parse().unwrap_or_default();
    let all = (0..).map_while(|number| Some((number, document.get("routes")?.get(number)?)));
    let name =
        |route: &Item| route.get("name").and_then(Item::as_str).unwrap_or_default().to_owned();
    all.map(|(number, route)| (format!("routes:{number}:{}", name(route)), name(route))).collect()
}

/// Returns the form for `item`, filled in with its values in the policy text `source`.
pub fn open(source: &str, item: &str) -> Result<PolicyForm, String> {
    let (FormKind { section, noun, fields }, name) = parse_item_id(item)?;
    let mut editor = PolicyEditor::new(source)?;
    let table = editor.find_table(ItemPath { section, name }).map(|table| &*table);
    let field = |&(key, label, field_type): &FieldSpec| FormField {
        key,
        label,
        field_type,
        value: field_text(table.and_then(|table| table.get(key))),
    };
    let name_field = (name.is_empty() && section != "routes").then_some(&NAME_FIELD);
    let title =
        match name.split_once(':').filter(|_| section == "routes").map_or(name, |(_, name)| name) {
            "" => format!("A new {noun}"),
            name => format!("The {noun} {name}"),
        };
    Ok(PolicyForm {
        item: item.to_owned(),
        title,
        fields: name_field.into_iter().chain(fields).map(field).collect(),
        can_remove: table.is_some(),
    })
}

/// Parses what was typed into a form field. Returns `None` for an empty field, whose key is left
/// out.
fn parse_field(typed: &str, field_type: FieldType) -> Result<Option<Value>, &'static str> {
    let lines = typed.lines().map(str::trim).filter(|line| !line.is_empty());
    let typed = typed.trim();
    let pair = |line: &str| {
        line.split_once('=').map(|(name, kind)| (name.trim().to_owned(), kind.trim().to_owned()))
    };
    Ok(Some(match field_type {
        _ if typed.is_empty() => return Ok(None),
        FieldType::Text | FieldType::OneOf(_) => typed.into(),
        FieldType::Number => typed.parse::<i64>().map_err(|_| "write a whole number")?.into(),
        FieldType::Flag => (typed == "true").into(),
        FieldType::Lines | FieldType::SomeOf(_) => Array::from_iter(lines).into(),
        FieldType::Pairs => lines
            .map(pair)
            .collect::<Option<InlineTable>>()
            .ok_or("write each line as `argument = kind`")?
            .into(),
    }))
}

/// Formats a TOML value for a form field. A list or a table gets one line for each item.
fn field_text(item: Option<&Item>) -> String {
    let plain = |value: &Value| {
        value.as_str().map_or_else(|| value.clone().decorated("", "").to_string(), str::to_owned)
    };
    let pairs = |table: &dyn TableLike| {
        table
            .iter()
            .map(|(name, kind)| format!("{name} = {}", field_text(Some(kind))))
            .collect::<Vec<_>>()
    };
    match (
        item.and_then(Item::as_array),
        item.and_then(Item::as_table_like),
        item.and_then(Item::as_value),
    ) {
        (Some(items), ..) => items.iter().map(plain).collect::<Vec<_>>().join("\n"),
        (_, Some(table), _) => pairs(table).join("\n"),
        (.., value) => value.map(plain).unwrap_or_default(),
    }
}

/// Sets the keys in `changed`, and no others. Returns the new policy text and the item's id, which
/// changes if the item is new or renamed.
pub fn apply(
    source: &str,
    item: &str,
    changed: &BTreeMap<String, String>,
) -> Result<(String, String), String> {
    let (FormKind { section, noun, fields }, name) = parse_item_id(item)?;
    let mut editor = PolicyEditor::new(source)?;
    let given = changed.get(NAME_FIELD.0).map(|name| name.trim()).filter(|name| !name.is_empty());
    let name = match (section, name, given) {
        (_, "", None) => return Err(format!("give the {noun} a name")),
        ("routes", "", Some(given)) => editor.add_route(given)?,
        (_, "", Some(given)) if editor.find_table(ItemPath { section, name: given }).is_some() => {
            return Err(format!("a {noun} named `{given}` already exists"));
        }
        (_, "", Some(given)) => given.to_owned(),
        (_, name, _) => name.to_owned(),
    };
    // A route is found by its name, which is the first field. Going in reverse changes the name
    // last.
    for (key, label, field_type) in fields.iter().rev() {
        let value = changed.get(*key).map(|typed| parse_field(typed, *field_type)).transpose();
        if let Some(value) = value.map_err(|why| format!("{label}: {why}"))? {
            editor.set(ItemPath { section, name: &name }, key, value)?;
        }
    }
    let name = match (section, name.split_once(':'), given) {
        ("routes", Some((number, _)), Some(given)) => format!("{number}:{given}"),
        _ => editor.ensure_table(ItemPath { section, name: &name }).map(|_| name)?,
    };
    Ok((editor.text(), format!("{section}:{name}")))
}

/// Returns the policy text `source` without `item`.
pub fn remove(source: &str, item: &str) -> Result<String, String> {
    let (FormKind { section, .. }, name) = parse_item_id(item)?;
    let mut editor = PolicyEditor::new(source)?;
    editor.remove(ItemPath { section, name });
    Ok(editor.text())
}
