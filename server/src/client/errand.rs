//! Seeks the release of one call that this process's side will run.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use countersign_core::envelope::Versions;
use countersign_core::resource::{Findings, Inside};
use countersign_disk::snapshot::Depth;
use countersign_disk::{Pinned, look, pin};
use countersign_gate::{Answer, Commit, Label, Propose, Report, Reported, Surveyed};
use countersign_types::Change;
use serde_json::json;

use super::{Client, Connection, Keepsake};

pub struct Errand<'a> {
    client: &'a Client,
    call: Propose,
    surveyed: Surveyed,
    /// The files as they were last seen.
    pinned: Pinned,
}

pub fn labels(versions: &Versions) -> BTreeMap<String, Label> {
    versions.iter().map(|(path, version)| (path.clone(), Label(version.clone()))).collect()
}

impl<'a> Errand<'a> {
    /// Asks which paths the call names.
    pub async fn begin(client: &'a Client, call: Propose) -> Result<Self> {
        let surveyed = client.ask(client.post("v1/survey", &call)).await?;
        Ok(Self { client, call, surveyed, pinned: Pinned::default() })
    }

    /// Makes the call's searches reach the files that ignore files name, too.
    pub fn include_ignored_files(&mut self) {
        for sought in self.surveyed.paths.values_mut() {
            if let Inside::Unignored(globs) = &sought.inside {
                sought.inside = Inside::Matching(globs.clone());
            }
        }
    }

    /// `diff` makes the preview, from the files as they are and the root's name.
    pub async fn propose(
        &mut self,
        diff: impl FnOnce(&Pinned, &str) -> Vec<Change>,
    ) -> Result<Answer> {
        (self.call.found, self.call.versions) = self.look();
        let changes = diff(&self.pinned, &self.surveyed.root);
        self.call.preview = (!changes.is_empty()).then(|| json!({ "changes": changes }));
        let Pinned { written, is_incomplete, .. } = &self.pinned;
        self.call.keeps_undo = (*is_incomplete || !written.is_empty()).then_some(!is_incomplete);
        // With no key, a command that is run twice on purpose would pass for a retry.
        let key = self.call.idempotency_key.clone();
        let key = key.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
        self.client
            .ask(self.client.post("v1/actions", &self.call).header("idempotency-key", key))
            .await
    }

    /// Waits until `deadline`. On a release it keeps what the call overwrites, and calls `prepare`.
    pub async fn follow(
        mut self,
        answer: Answer,
        deadline: Option<Instant>,
        connection: &Connection,
        prepare: impl FnOnce(&Answer) -> Result<()>,
    ) -> Result<Answer> {
        let client = self.client;
        let commit = |envelope_hash| {
            let (found, versions) = self.look();
            Commit {
                args: Some(self.call.args.clone()),
                found,
                versions,
                ..Commit::new(envelope_hash)
            }
        };
        let answer = client.follow(answer, deadline, commit).await?;
        let kept = match self.call.keeps_undo {
            _ if !answer.execute => return Ok(answer),
            Some(true) => Keepsake::keep(answer.id, connection, self.pinned.written),
            _ => Ok(()),
        };
        if let Err(cause) = kept.and_then(|()| prepare(&answer)) {
            let result =
                Some(json!({ "error": "it was stopped after its release, so it did not run" }));
            drop(client.report(answer.id, &Report { status: Reported::Failed, result }).await);
            return Err(cause);
        }
        Ok(answer)
    }

    fn look(&mut self) -> (Option<Findings>, Option<BTreeMap<String, Label>>) {
        let Surveyed { paths, root } = &self.surveyed;
        self.pinned = pin(paths, Depth::Tree);
        (Some(look(paths, root)), Some(labels(&self.pinned.versions)))
    }
}
