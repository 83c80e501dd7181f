//! The built-in SQL functions that are safe to call. The list is in `catalogue/sql-functions.txt`.

use std::collections::HashSet;
use std::sync::LazyLock;

static PURE_FUNCTIONS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    let lines = include_str!("../../../catalogue/sql-functions.txt").lines();
    lines.filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect()
});

/// Returns whether the built-in function `name` reads no table or file, and changes nothing.
pub(super) fn is_pure(name: &str) -> bool {
    PURE_FUNCTIONS.contains(name)
}
