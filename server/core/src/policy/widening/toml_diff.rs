//! Reads and compares the TOML values of two policies.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use toml::{Table, Value};

use crate::diagnostic::excerpt;

/// Stands for an item that one of the two policies does not have.
pub(super) static EMPTY_TABLE: LazyLock<Value> = LazyLock::new(|| Table::new().into());

/// One TOML value, such as a role or a route, before and after the change.
#[derive(Clone, Copy)]
pub(super) struct BeforeAfter<'a> {
    pub before: &'a Value,
    pub after: &'a Value,
}

pub(super) fn array_at<'a>(table: &'a Value, key: &str) -> Vec<&'a Value> {
    table.get(key).and_then(Value::as_array).into_iter().flatten().collect()
}

pub(super) fn strings_at(table: &Value, key: &str) -> Option<BTreeSet<String>> {
    Some(table.get(key)?.as_array()?.iter().filter_map(Value::as_str).map(str::to_owned).collect())
}

pub(super) fn duration_at(table: &Value, key: &str) -> Option<Duration> {
    humantime::parse_duration(table.get(key)?.as_str()?).ok()
}

/// Returns the string at `key`, or an empty string if there is none.
pub(super) fn string_at<'a>(table: &'a Value, key: &str) -> &'a str {
    table.get(key).and_then(Value::as_str).unwrap_or_default()
}

/// Returns the items that are in `items` and not in `other`, quoted and joined with commas. Returns
/// `None` if there are none.
pub(super) fn describe_difference(
    items: &BTreeSet<String>,
    other: &BTreeSet<String>,
) -> Option<String> {
    let more: Vec<_> = items.difference(other).map(|item| format!("`{}`", excerpt(item))).collect();
    (!more.is_empty()).then(|| more.join(", "))
}

impl<'a> BeforeAfter<'a> {
    /// Applies `read` to both values, and returns `[before, after]`.
    pub(super) fn map_both<T>(self, read: impl Fn(&'a Value) -> T) -> [T; 2] {
        [read(self.before), read(self.after)]
    }

    pub(super) fn differs(self, key: &str) -> bool {
        self.before.get(key) != self.after.get(key)
    }

    /// Describes the items that were added to the list `key`.
    pub(super) fn added(self, key: &str) -> Option<String> {
        let [before, after] = self.map_both(|table| strings_at(table, key).unwrap_or_default());
        describe_difference(&after, &before)
    }

    /// Describes the items that were removed from the list `key`.
    pub(super) fn removed(self, key: &str) -> Option<String> {
        Self { before: self.after, after: self.before }.added(key)
    }

    /// Returns whether a limit may have risen.
    ///
    /// A limit that was not set before is compared with `default`. A limit that is removed always
    /// counts, because a higher one from elsewhere may then apply.
    pub(super) fn limit_rose<T: PartialOrd>(
        self,
        read: impl Fn(&Value) -> Option<T>,
        default: Option<T>,
    ) -> bool {
        match self.map_both(read) {
            [Some(_), None] => true,
            [before, Some(after)] => before.or(default).is_some_and(|before| after > before),
            [None, None] => false,
        }
    }

    /// Pairs up, by name, the members of the table `key`.
    pub(super) fn members(self, key: &str) -> impl Iterator<Item = (&'a str, Self)> {
        let [before, after] = self.map_both(|table| table.get(key).unwrap_or(&EMPTY_TABLE));
        let names: BTreeSet<_> =
            [before, after].into_iter().filter_map(Value::as_table).flat_map(Table::keys).collect();
        names.into_iter().map(move |name| {
            let [before, after] =
                [before, after].map(|table| table.get(name).unwrap_or(&EMPTY_TABLE));
            (name.as_str(), Self { before, after })
        })
    }

    /// Pairs up, by name, the items of the array `key` that have changed. A budget with no name is
    /// named by its tools.
    pub(super) fn changed_items(self, key: &str) -> Vec<(String, Self)> {
        let [mut before, mut after] = self.map_both(|table| array_at(table, key));
        before.retain(|old| {
            after.iter().position(|new| new == old).map(|same| after.remove(same)).is_none()
        });
        let name = |item: &Value| match item.get("name") {
            Some(_) => string_at(item, "name").to_owned(),
            None => Vec::from_iter(strings_at(item, "tools").unwrap_or_default()).join(", "),
        };
        let mut pairs = Vec::new();
        for old in before {
            let new =
                after.iter().position(|new| name(new) == name(old)).map(|same| after.remove(same));
            pairs.push((name(old), Self { before: old, after: new.unwrap_or(&EMPTY_TABLE) }));
        }
        pairs.extend(
            after.into_iter().map(|new| (name(new), Self { before: &EMPTY_TABLE, after: new })),
        );
        pairs
    }
}
