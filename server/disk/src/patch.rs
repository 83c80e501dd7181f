//! Computes what a file will contain after a patch in Codex's format is applied.

use countersign_core::resource::{FilePatch, PatchOperation};

/// One `@@` section of a patch.
#[derive(Default)]
struct Chunk<'a> {
    /// The line after which the chunk applies, from its `@@` header.
    after: Option<&'a str>,
    /// The chunk's lines, each with its prefix: a space, `+` or `-`.
    lines: Vec<(char, &'a str)>,
    /// Whether the chunk must match at the end of the file.
    is_at_end: bool,
}

/// Returns the text of a file after `patch` is applied to `before`.
///
/// Returns `None` if the patch does not match exactly. The result then depends on the tool that
/// applies it.
pub fn apply(patch: &FilePatch<'_>, before: &str) -> Option<String> {
    let lines: Vec<_> = match patch.operation {
        PatchOperation::Delete => Vec::new(),
        PatchOperation::Add => {
            let lines = patch.lines.iter().filter(|line| !line.is_empty());
            lines.map(|line| line.strip_prefix('+')).collect::<Option<_>>()?
        }
        PatchOperation::Update if before.contains('\r') => return None,
        PatchOperation::Update => {
            apply_chunks(&parse_chunks(&patch.lines)?, &before.lines().collect::<Vec<_>>())?
        }
    };
    Some(lines.into_iter().flat_map(|line| [line, "\n"]).collect())
}

fn parse_chunks<'a>(lines: &[&'a str]) -> Option<Vec<Chunk<'a>>> {
    let mut chunks = Vec::new();
    for line in lines {
        if line.starts_with("@@") || chunks.is_empty() {
            chunks.push(Chunk { after: line.strip_prefix("@@ "), ..Chunk::default() });
        }
        let chunk = chunks.last_mut()?;
        let mut characters = line.chars();
        match characters.next().unwrap_or(' ') {
            prefix @ (' ' | '+' | '-') => chunk.lines.push((prefix, characters.as_str())),
            '@' => {}
            _ if line.trim_end() == "*** End of File" => chunk.is_at_end = true,
            _ => return None,
        }
    }
    Some(chunks)
}

/// Applies `chunks` in order to the lines of a file. Returns `None` if one does not match.
fn apply_chunks<'a>(chunks: &[Chunk<'a>], mut rest: &[&'a str]) -> Option<Vec<&'a str>> {
    let mut done = Vec::new();
    let mut appended = Vec::new();
    for chunk in chunks {
        let without = |excluded| {
            chunk.lines.iter().filter(move |(prefix, _)| *prefix != excluded).map(|(_, text)| *text)
        };
        let old: Vec<_> = without('+').collect();
        let from = match chunk.after {
            Some(line) => rest.iter().position(|candidate| *candidate == line)? + 1,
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
        // A chunk that has no old lines is appended to the end of the file.
        if old.is_empty() {
            appended.extend(without('-'));
        } else {
            done.extend(without('-'));
        }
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
    fn a_patch_that_does_not_match_exactly_has_no_result() {
        assert_eq!(patched("Update File: f\n-x\n+y", "  x\n"), None);
    }
}
