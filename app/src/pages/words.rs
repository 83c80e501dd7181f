//! Which words of a changed line differ from the line that it replaces.

use std::ops::Range;

use countersign_types::{Line, Mark};

/// For each line, the bytes to mark. Lines are paired only where as many are added as removed.
pub fn changed(lines: &[Line<'_>]) -> Vec<Range<usize>> {
    let mut marks = Vec::with_capacity(lines.len());
    for run in lines.chunk_by(|a, b| {
        a.mark == b.mark && a.mark != Mark::Same || (a.mark, b.mark) == (Mark::Removed, Mark::Added)
    }) {
        let (old, new) = run.split_at(run.partition_point(|line| line.mark == Mark::Removed));
        let pairs = old.iter().zip(new).filter(|_| old.len() == new.len());
        let (before, after): (Vec<_>, Vec<_>) =
            pairs.map(|(old, new)| between(old.text, new.text)).unzip();
        marks
            .extend(before.into_iter().chain(after).chain(std::iter::repeat(0..0)).take(run.len()));
    }
    marks
}

/// What is left of each without the whole words that both start and end with.
fn between(old: &str, new: &str) -> (Range<usize>, Range<usize>) {
    let same = |pairs: &mut dyn Iterator<Item = (char, char)>| -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
    };
    let (head, _) = old.split_at(same(&mut old.chars().zip(new.chars())));
    let goes_on =
        [old, new].iter().any(|it| it.split_at(head.len()).1.starts_with(char::is_alphanumeric));
    let start = head.trim_end_matches(|c: char| goes_on && c.is_alphanumeric()).len();
    let (old_rest, new_rest) = (old.split_at(start).1, new.split_at(start).1);
    let shared = same(&mut old_rest.chars().rev().zip(new_rest.chars().rev()));
    let (_, tail) = old_rest.split_at(old_rest.len() - shared);
    let end = tail.trim_start_matches(char::is_alphanumeric).len();
    if start + end == 0 { (0..0, 0..0) } else { (start..old.len() - end, start..new.len() - end) }
}
