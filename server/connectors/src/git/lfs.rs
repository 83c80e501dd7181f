//! Finds files that are stored in Git LFS. The gate can neither show nor publish their contents.

use countersign_core::diagnostic::excerpt;

use super::mirror::{Mirror, REMOTE_REFS};
use crate::ConnectorError;

/// The first bytes of an LFS pointer file. The specification keeps such a file under 1,024 bytes.
const POINTER_START: &[u8] = b"version https://git-lfs.github.com/spec/";
const SMALL_FILES: &str = "--filter=combine:blob:limit=1024+object:type=blob";

/// Fails if the history of `object` contains an LFS pointer that the remote does not have yet.
pub(super) async fn refuse_pointers(mirror: &Mirror, object: &str) -> Result<(), ConnectorError> {
    let published = format!("--glob={REMOTE_REFS}/*");
    let list = ["rev-list", "--objects", SMALL_FILES, "--filter-provided-objects"];
    let files = mirror.git(&[&list[..], &[object, "--not", &published]].concat()).await?;
    let read = mirror.command(&["cat-file", "--batch=%(objectsize) %(rest)"]);
    let output = mirror.run(read, files.as_bytes()).await?;

    // Each file is a line with its size and path, then its contents and a line feed.
    let mut rest = output.as_slice();
    while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
        let (header, after) = rest.split_at(end + 1);
        let header = String::from_utf8_lossy(header);
        let (size, path) = header.trim_end_matches('\n').split_once(' ').unwrap_or_default();
        let file = size.parse().ok().and_then(|size: usize| after.split_at_checked(size + 1));
        let (contents, after) =
            file.ok_or_else(|| ConnectorError::failed("git's output ended early"))?;
        if contents.starts_with(POINTER_START) {
            return Err(ConnectorError::Failed(format!(
                "`{}` is stored in Git LFS, and the gate cannot publish LFS objects; \
                 a person must push this commit",
                excerpt(path)
            )));
        }
        rest = after;
    }
    Ok(())
}
