//! Finds the words in which a changed line differs from the line that it replaces.

use std::ops::Range;

use countersign_types::{DiffLine, DiffLineKind};

/// Returns the byte range to highlight in each line. Removed and added lines are compared only
/// where there are equally many of each.
pub fn changed_ranges(lines: &[DiffLine<'_>]) -> Vec<Range<usize>> {
    let mut ranges = Vec::with_capacity(lines.len());
    for block in lines.chunk_by(|a, b| {
        a.kind == b.kind && a.kind != DiffLineKind::Unchanged
            || (a.kind, b.kind) == (DiffLineKind::Removed, DiffLineKind::Added)
    }) {
        let (old, new) =
            block.split_at(block.partition_point(|line| line.kind == DiffLineKind::Removed));
        let pairs = old.iter().zip(new).filter(|_| old.len() == new.len());
        let (before, after): (Vec<_>, Vec<_>) =
            pairs.map(|(old, new)| differing_ranges(old.text, new.text)).unzip();
        ranges.extend(
            before.into_iter().chain(after).chain(std::iter::repeat(0..0)).take(block.len()),
        );
    }
    ranges
}

/// Returns the range of each line that remains after removing the whole words that both start with
/// and end with. Both ranges are empty if the lines share no such words.
fn differing_ranges(old: &str, new: &str) -> (Range<usize>, Range<usize>) {
    let common_length = |pairs: &mut dyn Iterator<Item = (char, char)>| -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
    };
    let (head, _) = old.split_at(common_length(&mut old.chars().zip(new.chars())));
    let splits_word = [old, new]
        .iter()
        .any(|line| line.split_at(head.len()).1.starts_with(char::is_alphanumeric));
    let start = head.trim_end_matches(|c: char| splits_word && c.is_alphanumeric()).len();
    let (old_rest, new_rest) = (old.split_at(start).1, new.split_at(start).1);
    let shared = common_length(&mut old_rest.chars().rev().zip(new_rest.chars().rev()));
    let (_, tail) = old_rest.split_at(old_rest.len() - shared);
    let end = tail.trim_start_matches(char::is_alphanumeric).len();
    if start + end == 0 { (0..0, 0..0) } else { (start..old.len() - end, start..new.len() - end) }
}
