//! Finds the comments in a TOML document, and keeps each with its item when a list is edited.

use toml_edit::{Array, Decor, Item, RawString, Table, TableLike, Value};

/// Returns the comment lines in the given pieces of whitespace and comments.
fn comment_lines<'a>(all: impl IntoIterator<Item = Option<&'a RawString>>) -> String {
    let lines =
        all.into_iter().flatten().filter_map(RawString::as_str).flat_map(str::lines).map(str::trim);
    lines.filter(|line| line.starts_with('#')).map(|line| format!("{line}\n")).collect()
}

pub(super) fn comments_around(decor: &Decor) -> String {
    comment_lines([decor.prefix(), decor.suffix()])
}

pub(super) fn comments_inside(item: &Item) -> String {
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
pub(super) fn comments_of_member(table: &dyn TableLike, key: &str) -> String {
    let Some((key, item)) = table.get_key_value(key) else { return String::new() };
    let value_decor = item.as_value().map(Value::decor).or(item.as_table().map(Table::decor));
    comments_around(key.leaf_decor())
        + &comments_inside(item)
        + &value_decor.map(comments_around).unwrap_or_default()
}

/// Keeps the items of `array` for which `should_keep` is true, each with its comments, and appends
/// `additions`. Returns the comments of the removed items.
pub(super) fn rewrite_array(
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
