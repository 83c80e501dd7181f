//! Changes to a policy's text. A comment whose key or value goes is moved, and never lost.

use countersign_types::governing::Shape;
use toml_edit::{
    Array, ArrayOfTables, Decor, DocumentMut, InlineTable, Item, RawString, Table, TableLike, Value,
};

/// Marks the heading of a table that has been removed, so that the comments above it stay.
const GONE: &str = "#\u{E000}";

pub struct Draft {
    document: DocumentMut,
}

/// `None` leaves the key out.
pub(super) fn value(typed: &str, shape: Shape) -> Result<Option<Value>, &'static str> {
    let (typed, lines) =
        (typed.trim(), typed.lines().map(str::trim).filter(|line| !line.is_empty()));
    let pair = |line: &str| {
        line.split_once('=').map(|(name, kind)| (name.trim().to_owned(), kind.trim().to_owned()))
    };
    Ok(Some(match shape {
        _ if typed.is_empty() => return Ok(None),
        Shape::Text | Shape::OneOf(_) => typed.into(),
        Shape::Number => typed.parse::<i64>().map_err(|_| "write a whole number")?.into(),
        Shape::Flag => (typed == "true").into(),
        Shape::Lines | Shape::SomeOf(_) => Array::from_iter(lines).into(),
        Shape::Pairs => lines
            .map(pair)
            .collect::<Option<InlineTable>>()
            .ok_or("write each line as `argument = kind`")?
            .into(),
    }))
}

fn comments<'a>(all: impl IntoIterator<Item = Option<&'a RawString>>) -> String {
    let lines =
        all.into_iter().flatten().filter_map(RawString::as_str).flat_map(str::lines).map(str::trim);
    lines.filter(|line| line.starts_with('#')).map(|line| format!("{line}\n")).collect()
}

fn around(decor: &Decor) -> String {
    comments([decor.prefix(), decor.suffix()])
}

fn inside(item: &Item) -> String {
    let of_items = |array: &Array| {
        array.iter().map(|it| around(it.decor())).collect::<String>()
            + &comments([Some(array.trailing())])
    };
    let of_members =
        |table: &dyn TableLike| table.iter().map(|(key, _)| of_member(table, key)).collect();
    item.as_array().map(of_items).or(item.as_table_like().map(of_members)).unwrap_or_default()
}

fn of_member(table: &dyn TableLike, key: &str) -> String {
    let Some((key, item)) = table.get_key_value(key) else { return String::new() };
    let own = item.as_value().map(Value::decor).or(item.as_table().map(Table::decor));
    around(key.leaf_decor()) + &inside(item) + &own.map(around).unwrap_or_default()
}

/// Keeps the items that `stays` picks, each with its own comments, and adds `more`. Returns the comments of those that go.
fn rewrite(array: &mut Array, stays: impl Fn(usize, &Value) -> bool, more: Vec<Value>) -> String {
    let text =
        |raw: Option<&RawString>| raw.and_then(RawString::as_str).unwrap_or_default().to_owned();
    let befores =
        array.iter().map(|it| text(it.decor().prefix())).chain([text(Some(array.trailing()))]);
    let afters =
        [String::new()].into_iter().chain(array.iter().map(|it| text(it.decor().suffix())));
    // Of what lies between two items, the first line is beside the one, and the rest is above the other.
    let split = |(after, before): (String, String)| {
        let mut beside = after + &before;
        let above = beside.split_off(beside.find('\n').unwrap_or(0));
        (beside, above)
    };
    let (mut besides, mut aboves): (Vec<_>, Vec<_>) = afters.zip(befores).map(split).unzip();
    let (mut carried, closing, mut lost) =
        (besides.remove(0), aboves.pop().unwrap_or_default(), String::new());
    let indent = aboves
        .last()
        .and_then(|it| it.rsplit_once('\n'))
        .map_or(" ".to_owned(), |it| format!("\n{}", it.1));
    let old = Vec::from_iter(array.iter().cloned().zip(aboves).zip(besides).enumerate());
    let new = more.into_iter().map(|item| (None, ((item, indent.clone()), String::new())));
    let joined = |beside: &str, above: &str| {
        [beside, if beside.is_empty() || above.starts_with('\n') { "" } else { "\n" }, above]
            .concat()
    };
    array.clear();
    for (place, ((item, above), beside)) in
        old.into_iter().map(|(place, it)| (Some(place), it)).chain(new)
    {
        if place.is_none_or(|place| stays(place, &item)) {
            let prefix = Some(joined(&std::mem::replace(&mut carried, beside), &above))
                .filter(|it| !(array.is_empty() && it == " "));
            array.push_formatted(item.decorated(prefix.unwrap_or_default(), ""));
        } else {
            lost += &comments([Some(&above.into()), Some(&beside.into())]);
        }
    }
    array.set_trailing(joined(&carried, &closing));
    lost
}

impl Draft {
    pub fn new(source: &str) -> Result<Self, String> {
        source
            .parse()
            .map(|document| Self { document })
            .map_err(|_| "mend the text first: a form needs valid TOML".to_owned())
    }

    pub fn text(&self) -> String {
        self.document
            .to_string()
            .split_inclusive('\n')
            .filter(|line| !line.contains(GONE))
            .collect()
    }

    fn item(&mut self, section: &str, name: &str) -> Option<&mut Item> {
        let all = self.document.get_mut(section)?;
        match name.split_once(':').filter(|_| section == "routes") {
            Some((number, name)) => all
                .get_mut(number.parse::<usize>().ok()?)
                .filter(|it| it.get("name").and_then(Item::as_str) == Some(name)),
            None => all.as_table_like_mut()?.get_mut(name),
        }
    }

    pub fn find(&mut self, section: &str, name: &str) -> Option<&mut dyn TableLike> {
        self.item(section, name)?.as_table_like_mut()
    }

    pub fn ensure(&mut self, section: &str, name: &str) -> Result<&mut dyn TableLike, String> {
        if section != "routes" && self.item(section, name).is_none() {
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
        self.find(section, name)
            .ok_or("the text has changed under the form; open the form again".to_owned())
    }

    /// Returns what finds it.
    pub fn add_route(&mut self, name: &str) -> Result<String, String> {
        let route = Table::from_iter([("name", name)]);
        let count = match self.document.entry("routes").or_insert(ArrayOfTables::new().into()) {
            Item::ArrayOfTables(all) => (all.push(route), all.len()).1,
            Item::Value(Value::Array(all)) => (all.push(route.into_inline_table()), all.len()).1,
            _ => return Err("`routes` is not a list".to_owned()),
        };
        Ok(format!("{}:{name}", count - 1))
    }

    pub fn set(
        &mut self,
        (section, name): (&str, &str),
        key: &str,
        value: Option<Value>,
    ) -> Result<(), String> {
        let table = self.ensure(section, name)?;
        let mut lost = if value.is_none() { of_member(table, key) } else { String::new() };
        match (table.get_mut(key), value) {
            (_, None) => drop(table.remove(key)),
            (None, Some(new)) => drop(table.insert(key, new.into())),
            (Some(Item::Value(Value::Array(old))), Some(Value::Array(new))) => {
                let is_in = |array: &Array, item: &Value| {
                    array.iter().any(|it| it.as_str() == item.as_str())
                };
                let more = new.iter().filter(|it| !is_in(old, it)).cloned().collect();
                lost = rewrite(old, |_, item| is_in(&new, item), more);
            }
            (Some(old), Some(mut new)) => {
                lost =
                    inside(old) + &old.as_table().map(|it| around(it.decor())).unwrap_or_default();
                old.as_value().inspect(|old| *new.decor_mut() = old.decor().clone());
                *old = new.into();
            }
        }
        // A dotted table is written only as its keys.
        if let Some(table) =
            self.item(section, name).and_then(Item::as_table_mut).filter(|it| it.is_empty())
        {
            table.set_implicit(false);
            table.set_dotted(false);
        }
        self.keep((section, name), &lost);
        Ok(())
    }

    /// Adds `new` to a list.
    pub fn extend(&mut self, item: (&str, &str), key: &str, new: &str) -> Result<(), String> {
        let old = self.ensure(item.0, item.1)?.get(key).and_then(Item::as_array);
        let wanted =
            Array::from_iter(old.into_iter().flatten().filter_map(Value::as_str).chain([new]));
        self.set(item, key, Some(wanted.into()))
    }

    /// Adds a table of `members` to a list of tables, unless the list has it.
    pub fn push_table(
        &mut self,
        (section, name): (&str, &str),
        key: &str,
        members: &[(&str, &str)],
    ) -> Result<(), String> {
        let list = self.ensure(section, name)?.entry(key).or_insert(Array::new().into());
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
                rewrite(tables, |_, _| true, vec![table.into()]);
            }
            _ => return Err(format!("`{key}` is not a list")),
        }
        Ok(())
    }

    /// Above the item's heading or, where it has none, at the end of the file.
    fn keep(&mut self, (section, name): (&str, &str), lost: &str) {
        let after = |text: Option<&RawString>| {
            format!("{}{lost}", text.and_then(RawString::as_str).unwrap_or("\n"))
        };
        match self
            .item(section, name)
            .and_then(Item::as_table_mut)
            .filter(|it| !it.is_dotted() && !it.is_implicit())
        {
            _ if lost.is_empty() => {}
            Some(table) => {
                let prefix = after(table.decor().prefix());
                table.decor_mut().set_prefix(prefix);
            }
            None => self.document.set_trailing(after(Some(self.document.trailing()))),
        }
    }

    /// The comments inside it go with it.
    pub fn remove(&mut self, section: &str, name: &str) {
        match self.item(section, name) {
            None => {}
            Some(Item::Table(table)) if !table.is_dotted() && !table.is_implicit() => {
                table.clear();
                table.decor_mut().set_suffix(GONE);
            }
            Some(_) => {
                let (all, number) = (
                    self.document.get_mut(section),
                    name.split_once(':').and_then(|it| it.0.parse::<usize>().ok()),
                );
                match (all, number.filter(|_| section == "routes")) {
                    (Some(Item::Value(Value::Array(all))), Some(number)) => {
                        let lost = rewrite(all, |place, _| place != number, Vec::new());
                        self.keep((section, ""), &lost);
                    }
                    (all, _) => {
                        let all = all.and_then(Item::as_table_like_mut);
                        let lost = all.map(|all| (of_member(all, name), all.remove(name)).0);
                        self.keep((section, name), &lost.unwrap_or_default());
                    }
                }
            }
        }
    }
}
