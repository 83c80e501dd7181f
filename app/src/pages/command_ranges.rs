//! Locates the commands that need approval within the text that the agent wrote, so that a card can
//! highlight them.

use std::ops::Range;

/// Returns `text` without quotes and backslashes, and with each run of blanks as one space. Also
/// returns, for each byte of the result, its offset in `text`.
fn normalize(text: &str) -> (String, Vec<usize>) {
    let mut normalized = String::new();
    let mut offsets = Vec::new();
    for (start, c) in text.char_indices() {
        let is_continued = c == '\n' && text.split_at(start).0.ends_with('\\');
        let c = if c == '\t' || is_continued { ' ' } else { c };
        let is_dropped = matches!(c, '\'' | '"' | '\\') || (c == ' ' && normalized.ends_with(' '));
        if !is_dropped {
            normalized.push(c);
            offsets.extend(start..start + c.len_utf8());
        }
    }
    (normalized, offsets)
}

/// Returns `end`, moved past any quotes that directly follow it.
fn skip_closing_quotes(text: &str, end: usize) -> usize {
    text.len() - text.split_at(end).1.trim_start_matches(['\'', '"']).len()
}

/// Returns the byte ranges of `text` that match one of `commands`, sorted and with overlapping
/// ranges merged.
pub fn find_ranges(text: &str, commands: &[String]) -> Vec<Range<usize>> {
    if commands.is_empty() {
        return Vec::new();
    }
    let (normalized, offsets) = normalize(text);
    let is_boundary =
        |c: Option<char>| c.is_none_or(|c| c.is_whitespace() || ";&|()<>`".contains(c));
    let mut found = Vec::new();
    for command in commands {
        let in_folder = command.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (in "));
        let (wanted, _) = normalize(in_folder.map_or(command, |(words, _)| words));
        for (start, words) in
            normalized.match_indices(&wanted).filter(|(_, matched)| !matched.is_empty())
        {
            let end = start + words.len();
            let is_whole_command = is_boundary(normalized.split_at(start).0.chars().next_back())
                && is_boundary(normalized.split_at(end).1.chars().next());
            let bounds = offsets.get(start).zip(offsets.get(end - 1)).filter(|_| is_whole_command);
            found.extend(bounds.map(|(first, last)| *first..skip_closing_quotes(text, last + 1)));
        }
    }
    found.sort_by_key(|range| range.start);
    found.dedup_by(|next, previous| {
        let overlaps = next.start < previous.end;
        if overlaps {
            previous.end = previous.end.max(next.end);
        }
        overlaps
    });
    found
}
