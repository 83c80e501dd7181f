//! Passes the action's id from the hook before a tool to the hook after it, in one small file for
//! each released call.

use std::borrow::Cow;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_types::{ActionId, Digest};
use serde::{Deserialize, Serialize};

use super::Host;
use super::event::HookEvent;
use crate::folders;

/// Tools whose input changes after release, because the host adds the person's answers to it.
const INTERACTIVE_TOOLS: [&str; 2] = ["AskUserQuestion", "ExitPlanMode"];

/// The record of a call that has been released, and whose outcome is not yet reported.
#[derive(Serialize, Deserialize)]
pub struct ReleasedCall {
    pub action: ActionId,
    call_id: Option<String>,
    tool: String,
    input_hash: Digest,
}

impl ReleasedCall {
    pub fn record(event: &HookEvent, action: ActionId) -> Result<()> {
        let folder = session_folder(event)?;
        // Delete old records. If the host refuses a released call, nothing else removes its file.
        if let Some(parent) = folder.parent() {
            folders::delete_old_entries(parent);
        }
        let record = json::text(&Self {
            action,
            call_id: event.call_id.clone(),
            tool: event.tool.clone(),
            input_hash: input_hash(event),
        });
        folders::create_private(&folder)
            .and_then(|()| fs::write(folder.join(action.to_string()), record.get()))
            .with_context(|| format!("the hook cannot write in {}", folder.display()))
    }

    /// Removes and returns the record of the event's call.
    ///
    /// If the host gives no call id, this is the latest call with the same input, or else the
    /// latest call of the same tool.
    pub fn take(event: &HookEvent) -> Result<Option<Self>> {
        let folder = session_folder(event)?;
        let read = |entry: fs::DirEntry| {
            serde_json::from_slice::<Self>(&fs::read(entry.path()).ok()?).ok()
        };
        let records = fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(read);
        let candidates =
            records.filter(|record| record.call_id == event.call_id && record.tool == event.tool);
        let input = input_hash(event);
        let found = candidates.max_by_key(|record| (record.input_hash == input, record.action));
        if let Some(found) = &found {
            fs::remove_file(folder.join(found.action.to_string()))?;
        }
        Ok(found)
    }

    /// Returns whether the tool ran with the input that was released.
    pub fn has_same_input(&self, event: &HookEvent) -> bool {
        self.input_hash == input_hash(event) || INTERACTIVE_TOOLS.contains(&self.tool.as_str())
    }
}

fn input_hash(event: &HookEvent) -> Digest {
    let mut input = Cow::Borrowed(&event.input);
    // Gemini adds a `context` argument by itself to a search that has few matches.
    if (event.host, event.tool.as_str()) == (Host::Gemini, "Grep") {
        input.to_mut().as_object_mut().map(|members| members.remove("context"));
    }
    sha256(json::text(&input).get())
}

fn session_folder(event: &HookEvent) -> Result<PathBuf> {
    Ok(folders::state("runs")?.join(sha256(&event.session).to_string()))
}
