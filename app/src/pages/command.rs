//! Finds the commands that need a person in the text that the agent wrote.

use std::ops::Range;

/// `text` without its quoting and with its blanks run together, and where each byte of that came from.
fn skeleton(text: &str) -> (String, Vec<usize>) {
    let (mut bare, mut origins) = (String::new(), Vec::new());
    for (start, c) in text.char_indices() {
        let is_continued = c == '\n' && text.split_at(start).0.ends_with('\\');
        let c = if c == '\t' || is_continued { ' ' } else { c };
        let is_dropped = matches!(c, '\'' | '"' | '\\') || (c == ' ' && bare.ends_with(' '));
        if !is_dropped {
            bare.push(c);
            origins.extend(start..start + c.len_utf8());
        }
    }
    (bare, origins)
}

/// `end`, or the end of the quotes that follow it.
fn closing(text: &str, end: usize) -> usize {
    text.len() - text.split_at(end).1.trim_start_matches(['\'', '"']).len()
}

/// The stretches of `text` that read as one of `commands`, in order and apart.
pub fn stretches(text: &str, commands: &[String]) -> Vec<Range<usize>> {
    if commands.is_empty() {
        return Vec::new();
    }
    let (bare, origins) = skeleton(text);
    let is_edge = |c: Option<char>| c.is_none_or(|c| c.is_whitespace() || ";&|()<>`".contains(c));
    let mut found = Vec::new();
    for command in commands {
        let in_folder = command.strip_suffix(')').and_then(|it| it.rsplit_once(" (in "));
        let (wanted, _) = skeleton(in_folder.map_or(command, |(words, _)| words));
        for (start, words) in bare.match_indices(&wanted).filter(|(_, it)| !it.is_empty()) {
            let end = start + words.len();
            let stands_apart = is_edge(bare.split_at(start).0.chars().next_back())
                && is_edge(bare.split_at(end).1.chars().next());
            let place = origins.get(start).zip(origins.get(end - 1)).filter(|_| stands_apart);
            found.extend(place.map(|(first, last)| *first..closing(text, last + 1)));
        }
    }
    found.sort_by_key(|it| it.start);
    found.dedup_by(|next, kept| {
        (next.start < kept.end).then(|| kept.end = kept.end.max(next.end)).is_some()
    });
    found
}
