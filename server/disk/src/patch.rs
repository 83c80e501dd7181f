//! What a Codex patch makes of a file.

use countersign_core::resource::{FilePatch, Verb};

#[derive(Default)]
struct Chunk<'a> {
    /// A line that comes before it.
    after: Option<&'a str>,
    /// Each with its mark.
    lines: Vec<(char, &'a str)>,
    is_at_end: bool,
}

/// `None` where the patch fits only loosely, and the result is the tool's to decide.
pub fn apply(patch: &FilePatch<'_>, before: &str) -> Option<String> {
    let lines: Vec<_> = match patch.verb {
        Verb::Delete => Vec::new(),
        Verb::Add => {
            let lines = patch.lines.iter().filter(|line| !line.is_empty());
            lines.map(|line| line.strip_prefix('+')).collect::<Option<_>>()?
        }
        Verb::Update if before.contains('\r') => return None,
        Verb::Update => update(&chunks(&patch.lines)?, &before.lines().collect::<Vec<_>>())?,
    };
    Some(lines.into_iter().flat_map(|line| [line, "\n"]).collect())
}

fn chunks<'a>(lines: &[&'a str]) -> Option<Vec<Chunk<'a>>> {
    let mut chunks = Vec::new();
    for line in lines {
        if line.starts_with("@@") || chunks.is_empty() {
            chunks.push(Chunk { after: line.strip_prefix("@@ "), ..Chunk::default() });
        }
        let chunk = chunks.last_mut()?;
        let mut characters = line.chars();
        match characters.next().unwrap_or(' ') {
            mark @ (' ' | '+' | '-') => chunk.lines.push((mark, characters.as_str())),
            '@' => {}
            _ if line.trim_end() == "*** End of File" => chunk.is_at_end = true,
            _ => return None,
        }
    }
    Some(chunks)
}

fn update<'a>(chunks: &[Chunk<'a>], mut rest: &[&'a str]) -> Option<Vec<&'a str>> {
    let (mut done, mut appended) = (Vec::new(), Vec::new());
    for chunk in chunks {
        let without = |other| chunk.lines.iter().filter(move |it| it.0 != other).map(|it| it.1);
        let old: Vec<_> = without('+').collect();
        let from = match chunk.after {
            Some(line) => rest.iter().position(|it| *it == line)? + 1,
            None => 0,
        };
        let at = match rest.len().checked_sub(old.len())? {
            _ if old.is_empty() => from,
            last if chunk.is_at_end => {
                Some(last).filter(|at| *at >= from && rest.ends_with(&old))?
            }
            _ => from + rest.get(from..)?.windows(old.len()).position(|lines| lines == old)?,
        };
        done.extend(rest.get(..at)?);
        // A chunk that names no old line goes to the end of the file.
        if old.is_empty() { &mut appended } else { &mut done }.extend(without('-'));
        rest = rest.get(at + old.len()..)?;
    }
    Some([done.as_slice(), rest, appended.as_slice()].concat())
}

#[cfg(test)]
mod tests {
    use countersign_core::resource::parse_patch;

    fn patched(body: &str, before: &str) -> Option<String> {
        let text = format!("*** Begin Patch\n*** {body}\n*** End Patch\n");
        super::apply(&parse_patch(&text).unwrap()[0], before)
    }

    #[test]
    fn chunks_land_where_codex_puts_them() {
        let before = "a\nx\nb\nx\n";
        for (body, after) in [
            ("Update File: f\n-x\n+y", "a\ny\nb\nx\n"),
            ("Update File: f\n@@ b\n-x\n+y", "a\nx\nb\ny\n"),
            ("Update File: f\n@@\n-x\n+y\n*** End of File", "a\nx\nb\ny\n"),
            ("Update File: f\n@@ a\n+z\n@@\n b\n-x", "a\nx\nb\nz\n"),
            ("Add File: f\n+new\n+", "new\n\n"),
            ("Delete File: f", ""),
        ] {
            assert_eq!(patched(body, before).as_deref(), Some(after), "{body}");
        }
    }

    #[test]
    fn a_loose_fit_is_not_guessed_at() {
        assert_eq!(patched("Update File: f\n-x\n+y", "  x\n"), None);
    }
}
