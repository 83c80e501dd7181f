//! Reads from Codex's transcript what its hook events leave out.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::time::Duration;

use serde_json::Value;

/// The most that is read at either end of a transcript.
const MAX_READ_BYTES: u64 = 4 << 20;
/// Codex writes its transcript in the background, so a command's exit status may appear a moment
/// after its event.
const MAX_READ_ATTEMPTS: u32 = 5;
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Returns the folder in which the session started. An event's `cwd` cannot serve, because the
/// model chooses it for each command.
pub fn session_folder(transcript: &str) -> Option<String> {
    let mut first = String::new();
    BufReader::new(File::open(transcript).ok()?.take(MAX_READ_BYTES)).read_line(&mut first).ok()?;
    Some(serde_json::from_str::<Value>(&first).ok()?.pointer("/payload/cwd")?.as_str()?.to_owned())
}

/// Returns the exit status of the shell command that ran for the call `call_id`.
pub fn exit_status(transcript: &str, call_id: &str) -> Option<i64> {
    for _ in 0..MAX_READ_ATTEMPTS {
        let tail = read_tail(transcript)?;
        // Some models restart their call ids in every turn, so only the latest record counts.
        let mut records = tail.lines().rev().filter(|line| line.contains(call_id));
        let status = records.find_map(|line| {
            let payload = serde_json::from_str::<Value>(line).ok()?.get_mut("payload")?.take();
            let is_call = |id: Option<&Value>| id.is_some_and(|id| id == call_id);
            (is_call(payload.pointer("/item/id")) || is_call(payload.get("call_id")))
                .then(|| payload.pointer("/item/exit_code").and_then(Value::as_i64))
        });
        if let Some(Some(status)) = status {
            return Some(status);
        }
        std::thread::sleep(RETRY_DELAY);
    }
    None
}

/// Returns the end of the transcript, or `None` if it is empty or unreadable.
fn read_tail(transcript: &str) -> Option<String> {
    let mut file = File::open(transcript).ok()?;
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(MAX_READ_BYTES))).ok()?;
    file.take(MAX_READ_BYTES).read_to_end(&mut bytes).ok()?;
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
