//! Edits to a policy's text that preserve its comments. If a key or a value is removed, its comment
//! is moved elsewhere.

use toml_edit::{
    Array, ArrayOfTables, DocumentMut, InlineTable, Item, RawString, Table, TableLike, Value,
};

use super::comments::{comments_around, comments_inside, comments_of_member, rewrite_array};

/// Marks the heading of a removed table. The heading stays in the document until it is rendered, so
/// that the comments above it are kept.
const REMOVED_MARKER: &str = "#\u{E000}";

/// The address of one role, tool, class or route in a policy.
#[derive(Clone, Copy)]
pub struct ItemPath<'a> {
    /// The top-level key, such as `roles`.
    pub section: &'a str,
    /// The item's name. A route's name has its index in front, as in `0:keys`.
    pub name: &'a str,
}

impl<'a> ItemPath<'a> {
    pub fn role(name: &'a str) -> Self {
        Self { section: "roles", name }
    }

    pub fn route(name: &'a str) -> Self {
        Self { section: "routes", name }
    }
}

/// A policy's text while it is being edited.
pub struct PolicyEditor {
    document: DocumentMut,
}

impl PolicyEditor {
    pub fn new(source: &str) -> Result<Self, String> {
        source.parse().map(|document| Self { document }).map_err(|_| {
            "the policy is not valid TOML; fix its text before you use a form".to_owned()
        })
    }

    /// Returns the edited policy.
    pub fn text(&self) -> String {
        self.document
            .to_string()
            .split_inclusive('\n')
            .filter(|line| !line.contains(REMOVED_MARKER))
            .collect()
    }

    fn find_item(&mut self, item: ItemPath<'_>) -> Option<&mut Item> {
        let ItemPath { section, name } = item;
        let all = self.document.get_mut(section)?;
        match name.split_once(':').filter(|_| section == "routes") {
            Some((number, name)) => all
                .get_mut(number.parse::<usize>().ok()?)
                .filter(|route| route.get("name").and_then(Item::as_str) == Some(name)),
            None => all.as_table_like_mut()?.get_mut(name),
        }
    }

    pub fn find_table(&mut self, item: ItemPath<'_>) -> Option<&mut dyn TableLike> {
        self.find_item(item)?.as_table_like_mut()
    }

    /// Returns the item's table, and creates it if it is missing. A route must exist already.
    pub fn ensure_table(&mut self, item: ItemPath<'_>) -> Result<&mut dyn TableLike, String> {
        let ItemPath { section, name } = item;
        if section != "routes" && self.find_item(item).is_none() {
            let mut parent = Table::new();
            parent.set_implicit(true);
            let all = self.document.entry(section).or_insert(parent.into());
            let new = if all.is_inline_table() {
                Item::Value(InlineTable::new().into())
            } else {
                Table::new().into()
            };
            all.as_table_like_mut().map(|all| all.insert(name, new));
        }
        self.find_table(item).ok_or(
            "the policy's text has changed since the form was opened; open the form again"
                .to_owned(),
        )
    }

    /// Appends a route, and returns the name that addresses it: `index:name`.
    pub fn add_route(&mut self, name: &str) -> Result<String, String> {
        let route = Table::from_iter([("name", name)]);
        let count = match self.document.entry("routes").or_insert(ArrayOfTables::new().into()) {
            Item::ArrayOfTables(all) => {
                all.push(route);
                all.len()
            }
            Item::Value(Value::Array(all)) => {
                all.push(route.into_inline_table());
                all.len()
            }
            _ => return Err("`routes` is not a list".to_owned()),
        };
        Ok(format!("{}:{name}", count - 1))
    }

    /// Sets `key` in an item, or removes the key if `value` is `None`.
    pub fn set(
        &mut self,
        item: ItemPath<'_>,
        key: &str,
        value: Option<Value>,
    ) -> Result<(), String> {
        let table = self.ensure_table(item)?;
        let mut orphaned =
            if value.is_none() { comments_of_member(table, key) } else { String::new() };
        match (table.get_mut(key), value) {
            (_, None) => drop(table.remove(key)),
            (None, Some(new)) => drop(table.insert(key, new.into())),
            (Some(Item::Value(Value::Array(old))), Some(Value::Array(new))) => {
                let is_in = |array: &Array, value: &Value| {
                    array.iter().any(|other| other.as_str() == value.as_str())
                };
                let additions = new.iter().filter(|value| !is_in(old, value)).cloned().collect();
                orphaned = rewrite_array(old, |_, value| is_in(&new, value), additions);
            }
            (Some(old), Some(mut new)) => {
                orphaned = comments_inside(old)
                    + &old
                        .as_table()
                        .map(|old_table| comments_around(old_table.decor()))
                        .unwrap_or_default();
                if let Some(old) = old.as_value() {
                    *new.decor_mut() = old.decor().clone();
                }
                *old = new.into();
            }
        }
        // A dotted or implicit table is written only through its keys, so an empty one needs a
        // heading.
        if let Some(table) =
            self.find_item(item).and_then(Item::as_table_mut).filter(|table| table.is_empty())
        {
            table.set_implicit(false);
            table.set_dotted(false);
        }
        self.preserve_comments(item, &orphaned);
        Ok(())
    }

    /// Adds `new` to the list `key` of an item.
    pub fn add_to_list(&mut self, item: ItemPath<'_>, key: &str, new: &str) -> Result<(), String> {
        let old = self.ensure_table(item)?.get(key).and_then(Item::as_array);
        let wanted =
            Array::from_iter(old.into_iter().flatten().filter_map(Value::as_str).chain([new]));
        self.set(item, key, Some(wanted.into()))
    }

    /// Adds a table of `members` to the list of tables `key`, unless the list has such a table
    /// already.
    pub fn push_table(
        &mut self,
        item: ItemPath<'_>,
        key: &str,
        members: &[(&str, &str)],
    ) -> Result<(), String> {
        let list = self.ensure_table(item)?.entry(key).or_insert(Array::new().into());
        let is_same = |table: &Item| {
            members.iter().all(|(key, value)| table.get(key).and_then(Item::as_str) == Some(value))
        };
        if (0..).map_while(|index| list.get(index)).any(is_same) {
            return Ok(());
        }
        match list {
            Item::ArrayOfTables(tables) => tables.push(members.iter().copied().collect()),
            Item::Value(Value::Array(tables)) => {
                let table: InlineTable = members.iter().copied().collect();
                rewrite_array(tables, |_, _| true, vec![table.into()]);
            }
            _ => return Err(format!("`{key}` is not a list")),
        }
        Ok(())
    }

    /// Puts `comments` above the item's heading, or at the end of the file if the item has no
    /// heading.
    fn preserve_comments(&mut self, item: ItemPath<'_>, comments: &str) {
        let after = |text: Option<&RawString>| {
            format!("{}{comments}", text.and_then(RawString::as_str).unwrap_or("\n"))
        };
        match self
            .find_item(item)
            .and_then(Item::as_table_mut)
            .filter(|table| !table.is_dotted() && !table.is_implicit())
        {
            _ if comments.is_empty() => {}
            Some(table) => {
                let prefix = after(table.decor().prefix());
                table.decor_mut().set_prefix(prefix);
            }
            None => self.document.set_trailing(after(Some(self.document.trailing()))),
        }
    }

    /// Removes an item. A table with its own heading loses the comments inside it; all other
    /// comments are preserved.
    pub fn remove(&mut self, item: ItemPath<'_>) {
        match self.find_item(item) {
            None => {}
            Some(Item::Table(table)) if !table.is_dotted() && !table.is_implicit() => {
                table.clear();
                table.decor_mut().set_suffix(REMOVED_MARKER);
            }
            Some(_) => {
                let ItemPath { section, name } = item;
                let all = self.document.get_mut(section);
                let number =
                    name.split_once(':').and_then(|(index, _)| index.parse::<usize>().ok());
                match (all, number.filter(|_| section == "routes")) {
                    (Some(Item::Value(Value::Array(all))), Some(number)) => {
                        let orphaned = rewrite_array(all, |index, _| index != number, Vec::new());
                        self.preserve_comments(ItemPath::route(""), &orphaned);
                    }
                    (all, _) => {
                        let mut orphaned = String::new();
                        if let Some(all) = all.and_then(Item::as_table_like_mut) {
                            orphaned = comments_of_member(all, name);
                            all.remove(name);
                        }
                        self.preserve_comments(item, &orphaned);
                    }
                }
            }
        }
    }
}
