//! Finds files whose contents are in Git LFS. The gate cannot show or publish those contents.

use countersign_core::mistake::excerpt;

use super::mirror::{Mirror, THEIRS};
use crate::connector::Fault;

/// How a pointer file starts. The specification keeps one under 1,024 bytes.
const POINTER_START: &[u8] = b"version https://git-lfs.github.com/spec/";
const SMALL_FILES: &str = "--filter=combine:blob:limit=1024+object:type=blob";

/// Fails if `object` leads to an LFS pointer that the remote does not have yet.
pub(super) async fn refuse_pointers(mirror: &Mirror, object: &str) -> Result<(), Fault> {
    let published = format!("--glob={THEIRS}/*");
    let list = ["rev-list", "--objects", SMALL_FILES, "--filter-provided-objects"];
    let files = mirror.text(&[&list[..], &[object, "--not", &published]].concat()).await?;
    let read = mirror.command(&["cat-file", "--batch=%(objectsize) %(rest)"]);
    let output = mirror.succeed(read, files.as_bytes()).await?;

    // Each file is a line with its size and path, then its contents and a line feed.
    let mut rest = output.as_slice();
    while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
        let (header, after) = rest.split_at(end + 1);
        let header = String::from_utf8_lossy(header);
        let (size, path) = header.trim_end_matches('\n').split_once(' ').unwrap_or_default();
        let file = size.parse().ok().and_then(|size: usize| after.split_at_checked(size + 1));
        let (contents, after) = file.ok_or_else(|| Fault::failed("git gave less than it has"))?;
        if contents.starts_with(POINTER_START) {
            return Err(Fault::Failed(format!(
                "`{}` is stored in Git LFS, and the gate cannot publish LFS objects; \
                 a person must push this commit",
                excerpt(path)
            )));
        }
        rest = after;
    }
    Ok(())
}
