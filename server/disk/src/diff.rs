//! The lines that differ between two texts.

use std::time::{Duration, Instant};

use countersign_types::{Change, Hunk, Mark};
use similar::{Algorithm, DiffOp, DiffTag};

const CONTEXT_LINES: usize = 3;
/// Past this the diff is still right, but may not be the shortest.
const SEARCH_FOR: Duration = Duration::from_millis(500);

pub fn between(path: &str, old: &str, new: &str) -> Change {
    // Only a line feed ends a line, so a carriage return is content, and shows.
    let [old_lines, new_lines] =
        [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let deadline = Some(Instant::now() + SEARCH_FOR);
    let ops =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old_lines, &new_lines, deadline);

    let mut change = Change {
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
                push(Mark::Same, old_lines.get(old_range));
            } else {
                change.removed += push(Mark::Removed, old_lines.get(old_range));
                change.added += push(Mark::Added, new_lines.get(new_range));
            }
        }
        change.hunks.push(hunk);
    }
    if let (Some(before), Some(after)) = (endings(old), endings(new))
        && before != after
    {
        change.notes.push(format!("Line endings change from {before} to {after}"));
    }
    change
}

fn endings(text: &str) -> Option<&'static str> {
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

    /// Applies the hunks as a reader would understand them.
    fn patched(old: &str, change: &Change) -> String {
        let mut old_lines = (1..).zip(old.split_inclusive('\n')).peekable();
        let mut text = String::new();
        for hunk in &change.hunks {
            while let Some((_, line)) = old_lines.next_if(|(number, _)| *number < hunk.old_start) {
                text.push_str(line);
            }
            let mut previous = Mark::Same;
            for line in hunk.lines() {
                if let Some(number) = line.old {
                    let (actual_number, actual) = old_lines.next().unwrap();
                    assert_eq!((number, line.text), (actual_number, actual.trim_end_matches('\n')));
                }
                if let Some(number) = line.new {
                    assert_eq!(number, text.matches('\n').count() as u64 + 1);
                    text.extend([line.text, "\n"]);
                }
                if line.mark == Mark::Unterminated && previous != Mark::Removed {
                    text.pop();
                }
                previous = line.mark;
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
