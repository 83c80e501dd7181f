//! Forms for the policy's roles, tools, classes and routes. They change its text, and keep its comments.

mod editing;

use std::collections::BTreeMap;

use countersign_types::governing::{Form, FormField, Shape};
use toml_edit::{DocumentMut, Item, TableLike};

pub(super) use self::editing::Draft;

const CLASSES: &[&str] =
    &["read", "reversible_write", "irreversible_write", "external", "credential"];
const SCOPES: Shape = Shape::SomeOf(&["once", "call", "resource", "run", "policy"]);

type Key = (&'static str, &'static str, Shape);

const ROLE: &[Key] = &[
    ("tools", "Tools", Shape::Lines),
    ("read", "May read", Shape::Lines),
    ("write", "May write", Shape::Lines),
    ("run", "May run", Shape::Lines),
    ("never", "Never", Shape::Lines),
    ("starts", "May start", Shape::Lines),
    ("root", "Root", Shape::Text),
    ("otherwise", "What is not listed", Shape::OneOf(&["deny", "ask"])),
    ("read_only", "Read-only", Shape::Flag),
    ("scopes", "Scopes, at most", SCOPES),
    ("grant_for", "Grants last at most", Shape::Text),
];
const TOOL: &[Key] = &[
    ("class", "Class", Shape::OneOf(CLASSES)),
    ("resources", "Resources, as argument = kind", Shape::Pairs),
    ("secret", "Secret arguments", Shape::Lines),
    ("title", "Title", Shape::Text),
];
const CLASS: &[Key] = &[("scopes", "Scopes", SCOPES), ("grant_for", "Grants last", Shape::Text)];
const ROUTE: &[Key] = &[
    ("name", "Name", Shape::Text),
    ("control", "Control", Shape::OneOf(&["allow", "approve", "deny"])),
    ("tools", "Tools", Shape::Lines),
    ("roles", "Roles", Shape::Lines),
    ("touches", "Touches", Shape::Lines),
    ("except", "Except", Shape::Lines),
    ("classes", "Classes", Shape::SomeOf(CLASSES)),
    ("when", "When", Shape::Text),
    ("approvers", "Approvers", Shape::Lines),
    ("escalate_to", "Escalate to", Shape::Lines),
    ("validators", "Validators", Shape::Lines),
    ("reviewer", "Machine reviewer", Shape::Text),
    ("overrule", "People may overrule them", Shape::Flag),
    ("quorum", "Quorum", Shape::Number),
    ("four_eyes", "Four eyes", Shape::Flag),
    ("escalate_after", "Escalate after", Shape::Text),
    ("answer_within", "Answer within", Shape::Text),
    ("commit_within", "Commit within", Shape::Text),
    ("confirm_above", "Type the count above", Shape::Number),
    ("scopes", "Scopes", SCOPES),
    ("grant_for", "Grants last", Shape::Text),
];
/// The field of a new role or tool that is no key of it.
const NAME: Key = ("name", "Name", Shape::Text);

/// A route is named by its number and name, so that a form never lands on another.
fn parts(item: &str) -> Result<(&'static str, &'static str, &'static [Key], &str), String> {
    let kinds = [
        ("roles", "role", ROLE),
        ("tools", "tool", TOOL),
        ("classes", "class", CLASS),
        ("routes", "route", ROUTE),
    ];
    let (section, name) = item.split_once(':').unwrap_or_default();
    let kind = kinds.into_iter().find(|(known, ..)| *known == section);
    kind.map(|(section, noun, keys)| (section, noun, keys, name))
        .ok_or("there is no such form".to_owned())
}

/// Each route's item and name.
pub fn routes(source: &str) -> Vec<(String, String)> {
    let document: DocumentMut = source.parse().unwrap_or_default();
    let all = (0..).map_while(|number| Some((number, document.get("routes")?.get(number)?)));
    let name =
        |route: &Item| route.get("name").and_then(Item::as_str).unwrap_or_default().to_owned();
    all.map(|(number, route)| (format!("routes:{number}:{}", name(route)), name(route))).collect()
}

pub fn open(source: &str, item: &str) -> Result<Form, String> {
    let ((section, noun, keys, name), mut draft) = (parts(item)?, Draft::new(source)?);
    let table = draft.find(section, name).map(|it| &*it);
    let field = |&(key, label, shape): &Key| FormField {
        key,
        label,
        shape,
        value: text(table.and_then(|it| it.get(key))),
    };
    let naming = (name.is_empty() && section != "routes").then_some(&NAME);
    let title =
        match name.split_once(':').filter(|_| section == "routes").map_or(name, |(_, name)| name) {
            "" => format!("A new {noun}"),
            name => format!("The {noun} {name}"),
        };
    Ok(Form {
        item: item.to_owned(),
        title,
        fields: naming.into_iter().chain(keys).map(field).collect(),
        can_remove: table.is_some(),
    })
}

fn text(item: Option<&Item>) -> String {
    let plain = |value: &toml_edit::Value| {
        value.as_str().map_or_else(|| value.clone().decorated("", "").to_string(), str::to_owned)
    };
    let pairs = |table: &dyn TableLike| {
        table
            .iter()
            .map(|(name, kind)| format!("{name} = {}", text(Some(kind))))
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

/// Sets the keys in `changed`, and no others. Returns the new text, and the item as it is named now.
pub fn apply(
    source: &str,
    item: &str,
    changed: &BTreeMap<String, String>,
) -> Result<(String, String), String> {
    let ((section, noun, keys, name), mut draft) = (parts(item)?, Draft::new(source)?);
    let given = changed.get(NAME.0).map(|name| name.trim()).filter(|it| !it.is_empty());
    let name = match (section, name, given) {
        (_, "", None) => return Err(format!("give the {noun} a name")),
        ("routes", "", Some(given)) => draft.add_route(given)?,
        (_, "", Some(given)) if draft.find(section, given).is_some() => {
            return Err(format!("there is a {noun} `{given}` already"));
        }
        (_, "", Some(given)) => given.to_owned(),
        (_, name, _) => name.to_owned(),
    };
    // The name finds a route, so it changes last.
    for (key, label, shape) in keys.iter().rev() {
        let value = changed.get(*key).map(|typed| editing::value(typed, *shape)).transpose();
        if let Some(value) = value.map_err(|why| format!("{label}: {why}"))? {
            draft.set((section, &name), key, value)?;
        }
    }
    let name = match (section, name.split_once(':'), given) {
        ("routes", Some((number, _)), Some(given)) => format!("{number}:{given}"),
        _ => draft.ensure(section, &name).map(|_| name)?,
    };
    Ok((draft.text(), format!("{section}:{name}")))
}

pub fn remove(source: &str, item: &str) -> Result<String, String> {
    let ((section, _, _, name), mut draft) = (parts(item)?, Draft::new(source)?);
    draft.remove(section, name);
    Ok(draft.text())
}
