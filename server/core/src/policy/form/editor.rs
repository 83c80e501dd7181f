//! Edits to a policy's text that preserve its comments. If a key or a value is removed, its comment
//! is moved elsewhere.

use countersign_types::policy_editor::FieldType;
use toml_edit::{
    Array, ArrayOfTables, Decor, DocumentMut, InlineTable, Item, RawString, Table, TableLike, Value,
};

/// Marks the heading of a removed table. The heading stays in the document until it is rendered, so
/// that the comments above it are kept.
const REMOVED_MARKER: &str = "#\u{E000}";

/// A policy's text while it is being edited.
///
/// An item is addressed by its section and name, such as `("roles", "coder")`. A route's name has
/// its index in front, as in `0:keys`.
pub struct PolicyEditor {
    document: DocumentMut,
}

/// Parses what was typed into a form field. Returns `None` for an empty field, whose key is left
/// out.
pub(super) fn parse_field(typed: &str, shape: FieldType) -> Result<Option<Value>, &'static str> {
    let lines = typed.lines().map(str::trim).filter(|line| !line.is_empty());
    let typed = typed.trim();
    let pair = |line: &str| {
        line.split_once('=').map(|(name, kind)| (name.trim().to_owned(), kind.trim().to_owned()))
    };
    Ok(Some(match shape {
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

/// Returns the comment lines in the given pieces of whitespace and comments.
fn comment_lines<'a>(all: impl IntoIterator<Item = Option<&'a RawString>>) -> String {
    let lines =
        all.into_iter().flatten().filter_map(RawString::as_str).flat_map(str::lines).map(str::trim);
    lines.filter(|line| line.starts_with('#')).map(|line| format!("{line}\n")).collect()
}

fn comments_around(decor: &Decor) -> String {
    comment_lines([decor.prefix(), decor.suffix()])
}

fn comments_inside(item: &Item) -> String {
    let of_items = |array: &Array| {
        array.iter().map(|value| comments_around(value.decor())).collect::<String>()
            + &comment_lines([Some(array.trailing())])
    };
    let of_members = |table: &dyn TableLike| {
        table.iter().map(|(key, _)| comments_of_member(table, key)).collect()
    };
    item.as_array().map(of_items).or(item.as_table_like().map(of_members)).unwrap_or_default()
}

/// Returns every comment that belongs to `key` and its value.
fn comments_of_member(table: &dyn TableLike, key: &str) -> String {
    let Some((key, item)) = table.get_key_value(key) else { return String::new() };
    let value_decor = item.as_value().map(Value::decor).or(item.as_table().map(Table::decor));
    comments_around(key.leaf_decor())
        + &comments_inside(item)
        + &value_decor.map(comments_around).unwrap_or_default()
}

/// Keeps the items of `array` for which `should_keep` is true, each with its comments, and appends
/// `additions`. Returns the comments of the removed items.
fn rewrite_array(
    array: &mut Array,
    should_keep: impl Fn(usize, &Value) -> bool,
    additions: Vec<Value>,
) -> String {
    let text =
        |raw: Option<&RawString>| raw.and_then(RawString::as_str).unwrap_or_default().to_owned();
    let prefixes = array
        .iter()
        .map(|value| text(value.decor().prefix()))
        .chain([text(Some(array.trailing()))]);
    let suffixes =
        [String::new()].into_iter().chain(array.iter().map(|value| text(value.decor().suffix())));
    // In the text between two items, the first line is beside the earlier item, and the other lines
    // are above the later one.
    let split = |(after, before): (String, String)| {
        let mut beside = after + &before;
        let above = beside.split_off(beside.find('\n').unwrap_or(0));
        (beside, above)
    };
    let (mut besides, mut aboves): (Vec<_>, Vec<_>) = suffixes.zip(prefixes).map(split).unzip();
    let mut carried = besides.remove(0);
    let closing = aboves.pop().unwrap_or_default();
    let mut orphaned = String::new();
    let indent = aboves
        .last()
        .and_then(|above| above.rsplit_once('\n'))
        .map_or(" ".to_owned(), |(_, last_line)| format!("\n{last_line}"));
    let old = Vec::from_iter(array.iter().cloned().zip(aboves).zip(besides).enumerate());
    let new = additions.into_iter().map(|item| (None, ((item, indent.clone()), String::new())));
    let joined = |beside: &str, above: &str| {
        [beside, if beside.is_empty() || above.starts_with('\n') { "" } else { "\n" }, above]
            .concat()
    };
    array.clear();
    for (position, ((item, above), beside)) in
        old.into_iter().map(|(position, entry)| (Some(position), entry)).chain(new)
    {
        if position.is_none_or(|position| should_keep(position, &item)) {
            let prefix = Some(joined(&std::mem::replace(&mut carried, beside), &above))
                .filter(|prefix| !(array.is_empty() && prefix == " "));
            array.push_formatted(item.decorated(prefix.unwrap_or_default(), ""));
        } else {
            orphaned += &comment_lines([Some(&above.into()), Some(&beside.into())]);
        }
    }
    array.set_trailing(joined(&carried, &closing));
    orphaned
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

    fn find_item(&mut self, section: &str, name: &str) -> Option<&mut Item> {
        let all = self.document.get_mut(section)?;
        match name.split_once(':').filter(|_| section == "routes") {
            Some((number, name)) => all
                .get_mut(number.parse::<usize>().ok()?)
                .filter(|route| route.get("name").and_then(Item::as_str) == Some(name)),
            None => all.as_table_like_mut()?.get_mut(name),
        }
    }

    pub fn find_table(&mut self, section: &str, name: &str) -> Option<&mut dyn TableLike> {
        self.find_item(section, name)?.as_table_like_mut()
    }

    /// Returns the item's table, and creates it if it is missing. A route must exist already.
    pub fn ensure_table(
        &mut self,
        section: &str,
        name: &str,
    ) -> Result<&mut dyn TableLike, String> {
        if section != "routes" && self.find_item(section, name).is_none() {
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
        self.find_table(section, name).ok_or(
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
        (section, name): (&str, &str),
        key: &str,
        value: Option<Value>,
    ) -> Result<(), String> {
        let table = self.ensure_table(section, name)?;
        let mut orphaned =
            if value.is_none() { comments_of_member(table, key) } else { String::new() };
        match (table.get_mut(key), value) {
            (_, None) => drop(table.remove(key)),
            (None, Some(new)) => drop(table.insert(key, new.into())),
            (Some(Item::Value(Value::Array(old))), Some(Value::Array(new))) => {
                let is_in = |array: &Array, item: &Value| {
                    array.iter().any(|other| other.as_str() == item.as_str())
                };
                let more = new.iter().filter(|item| !is_in(old, item)).cloned().collect();
                orphaned = rewrite_array(old, |_, item| is_in(&new, item), more);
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
        if let Some(table) = self
            .find_item(section, name)
            .and_then(Item::as_table_mut)
            .filter(|table| table.is_empty())
        {
            table.set_implicit(false);
            table.set_dotted(false);
        }
        self.preserve_comments((section, name), &orphaned);
        Ok(())
    }

    /// Adds `new` to the list `key` of an item.
    pub fn add_to_list(&mut self, item: (&str, &str), key: &str, new: &str) -> Result<(), String> {
        let old = self.ensure_table(item.0, item.1)?.get(key).and_then(Item::as_array);
        let wanted =
            Array::from_iter(old.into_iter().flatten().filter_map(Value::as_str).chain([new]));
        self.set(item, key, Some(wanted.into()))
    }

    /// Adds a table of `members` to the list of tables `key`, unless the list has such a table
    /// already.
    pub fn push_table(
        &mut self,
        (section, name): (&str, &str),
        key: &str,
        members: &[(&str, &str)],
    ) -> Result<(), String> {
        let list = self.ensure_table(section, name)?.entry(key).or_insert(Array::new().into());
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
    fn preserve_comments(&mut self, (section, name): (&str, &str), comments: &str) {
        let after = |text: Option<&RawString>| {
            format!("{}{comments}", text.and_then(RawString::as_str).unwrap_or("\n"))
        };
        match self
            .find_item(section, name)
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
    pub fn remove(&mut self, section: &str, name: &str) {
        match self.find_item(section, name) {
            None => {}
            Some(Item::Table(table)) if !table.is_dotted() && !table.is_implicit() => {
                table.clear();
                table.decor_mut().set_suffix(REMOVED_MARKER);
            }
            Some(_) => {
                let all = self.document.get_mut(section);
                let number =
                    name.split_once(':').and_then(|(index, _)| index.parse::<usize>().ok());
                match (all, number.filter(|_| section == "routes")) {
                    (Some(Item::Value(Value::Array(all))), Some(number)) => {
                        let orphaned = rewrite_array(all, |index, _| index != number, Vec::new());
                        self.preserve_comments((section, ""), &orphaned);
                    }
                    (all, _) => {
                        let mut orphaned = String::new();
                        if let Some(all) = all.and_then(Item::as_table_like_mut) {
                            orphaned = comments_of_member(all, name);
                            all.remove(name);
                        }
                        self.preserve_comments((section, name), &orphaned);
                    }
                }
            }
        }
    }
}
