//! Computes the lines that differ between two texts.

use std::time::{Duration, Instant};

use countersign_types::{DiffLineKind, FileChange, Hunk};
use similar::{Algorithm, DiffOp, DiffTag};

const CONTEXT_LINES: usize = 3;
/// How long to search for the shortest diff. After this time the diff is still correct, but may be
/// longer than necessary.
const SEARCH_TIMEOUT: Duration = Duration::from_millis(500);

/// Returns the diff from `old` to `new`, labelled with `path`.
pub fn between(path: &str, old: &str, new: &str) -> FileChange {
    // Only a line feed ends a line. A carriage return is therefore content, and shows in the diff.
    let [old_lines, new_lines] =
        [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let deadline = Some(Instant::now() + SEARCH_TIMEOUT);
    let ops =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old_lines, &new_lines, deadline);

    let mut change = FileChange {
        path: path.to_owned(),
        notes: Vec::new(),
        added: 0,
        removed: 0,
        hunks: Vec::new(),
        is_unshown: false,
        moves_to: None,
    };
    for group in similar::group_diff_ops(ops, CONTEXT_LINES) {
        let Some((_, old_range, new_range)) = group.first().map(DiffOp::as_tag_tuple) else {
            continue;
        };
        let (old_start, new_start) = (old_range.start as u64 + 1, new_range.start as u64 + 1);
        let mut hunk = Hunk { old_start, new_start, text: String::new() };
        let mut push = |mark, lines: Option<&[&str]>| {
            lines.into_iter().flatten().map(|line| hunk.push(mark, line)).count() as u64
        };
        for (tag, old_range, new_range) in group.iter().map(DiffOp::as_tag_tuple) {
            if tag == DiffTag::Equal {
                push(DiffLineKind::Unchanged, old_lines.get(old_range));
            } else {
                change.removed += push(DiffLineKind::Removed, old_lines.get(old_range));
                change.added += push(DiffLineKind::Added, new_lines.get(new_range));
            }
        }
        change.hunks.push(hunk);
    }
    if let (Some(before), Some(after)) = (line_endings(old), line_endings(new))
        && before != after
    {
        change.notes.push(format!("Line endings change from {before} to {after}"));
    }
    change
}

/// Returns the name of the line endings that `text` uses, or `None` if it has no line break.
fn line_endings(text: &str) -> Option<&'static str> {
    match (text.matches("\r\n").count(), text.matches('\n').count()) {
        (_, 0) => None,
        (0, _) => Some("LF"),
        (crlf, all) if crlf == all => Some("CRLF"),
        _ => Some("mixed"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Applies the hunks to `old` as a reader would understand them, and checks their line numbers.
    fn patched(old: &str, change: &FileChange) -> String {
        let mut old_lines = (1..).zip(old.split_inclusive('\n')).peekable();
        let mut text = String::new();
        for hunk in &change.hunks {
            while let Some((_, line)) = old_lines.next_if(|(number, _)| *number < hunk.old_start) {
                text.push_str(line);
            }
            let mut previous = DiffLineKind::Unchanged;
            for line in hunk.lines() {
                if let Some(number) = line.old_number {
                    let (actual_number, actual) = old_lines.next().unwrap();
                    assert_eq!((number, line.text), (actual_number, actual.trim_end_matches('\n')));
                }
                if let Some(number) = line.new_number {
                    assert_eq!(number, text.matches('\n').count() as u64 + 1);
                    text.extend([line.text, "\n"]);
                }
                if line.kind == DiffLineKind::NoNewline && previous != DiffLineKind::Removed {
                    text.pop();
                }
                previous = line.kind;
            }
        }
        text + &old_lines.map(|(_, line)| line).collect::<String>()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 2000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_hunks_turn_the_old_text_into_the_new(old in "[ab\r\n\n+\\\\]{0,60}", new in "[ab\r\n\n+\\\\]{0,60}") {
            prop_assert_eq!(patched(&old, &between("f", &old, &new)), new);
        }
    }

    #[test]
    fn a_change_of_line_endings_is_counted_and_named() {
        let change = between("f", "a\r\nb\r\n", "a\nb\n");
        assert_eq!((change.added, change.removed), (2, 2));
        assert_eq!(change.notes, ["Line endings change from CRLF to LF"]);
    }
}
