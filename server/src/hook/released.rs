//! What the hook before a tool leaves for the hook after it: one small file for each released call.

use std::borrow::Cow;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use countersign_core::hash::sha256;
use countersign_core::json;
use countersign_types::{ActionId, Digest};
use serde::{Deserialize, Serialize};

use super::Host;
use super::event::Event;
use crate::client::folders;

/// The host itself adds the person's answers to these tools' input.
const FILLED_IN: [&str; 2] = ["AskUserQuestion", "ExitPlanMode"];

#[derive(Serialize, Deserialize)]
pub struct Released {
    pub action: ActionId,
    call_id: Option<String>,
    tool: String,
    input_hash: Digest,
}

impl Released {
    pub fn record(event: &Event, action: ActionId) -> Result<()> {
        let folder = folder(event)?;
        // A call that the host then refused leaves its file behind.
        folder.parent().into_iter().for_each(folders::forget_old);
        let (call_id, tool) = (event.call_id.clone(), event.tool.clone());
        let record = json::text(&Self { action, call_id, tool, input_hash: input_hash(event) });
        folders::create_private(&folder)
            .and_then(|()| fs::write(folder.join(action.to_string()), record.get()))
            .with_context(|| format!("its hook cannot write in {}", folder.display()))
    }

    /// With no call id, it is the latest with the same input, or else the latest of the same tool.
    pub fn take(event: &Event) -> Result<Option<Self>> {
        let folder = folder(event)?;
        let read = |entry: fs::DirEntry| {
            serde_json::from_slice::<Self>(&fs::read(entry.path()).ok()?).ok()
        };
        let records = fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(read);
        let fitting = records.filter(|it| it.call_id == event.call_id && it.tool == event.tool);
        let input = input_hash(event);
        let found = fitting.max_by_key(|it| (it.input_hash == input, it.action));
        if let Some(found) = &found {
            fs::remove_file(folder.join(found.action.to_string()))?;
        }
        Ok(found)
    }

    pub fn is_of(&self, event: &Event) -> bool {
        self.input_hash == input_hash(event) || FILLED_IN.contains(&self.tool.as_str())
    }
}

fn input_hash(event: &Event) -> Digest {
    let mut input = Cow::Borrowed(&event.input);
    // Gemini adds lines of context by itself to a search that has few matches.
    if (event.host, event.tool.as_str()) == (Host::Gemini, "Grep") {
        input.to_mut().as_object_mut().map(|members| members.remove("context"));
    }
    sha256(json::text(&input).get())
}

fn folder(event: &Event) -> Result<PathBuf> {
    Ok(folders::state("runs")?.join(sha256(&event.session).to_string()))
}
