//! Asks the gate to release a call that will run on the agent's machine.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use countersign_core::envelope::Versions;
use countersign_core::resource::{Findings, FolderContents};
use countersign_disk::snapshot::Depth;
use countersign_disk::{PinnedFiles, pin_files, scan_paths};
use countersign_protocol::{
    Answer, CommitRequest, Label, ProposeRequest, ReportRequest, ReportedStatus, SurveyResponse,
};
use countersign_types::FileChange;
use serde_json::json;

use crate::client::{Client, ConnectionOptions};
use crate::undo_snapshot::UndoSnapshot;

/// A call on its way to release, with the state of the files that it names.
pub struct GuardedCall<'a> {
    client: &'a Client,
    call: ProposeRequest,
    survey: SurveyResponse,
    /// The files as they were last seen.
    pinned: PinnedFiles,
}

/// Converts file versions to the form that requests carry.
pub fn version_labels(versions: &Versions) -> BTreeMap<String, Label> {
    versions.iter().map(|(path, version)| (path.clone(), Label(version.clone()))).collect()
}

impl<'a> GuardedCall<'a> {
    /// Asks the gate which paths `call` names.
    pub async fn survey(client: &'a Client, call: ProposeRequest) -> Result<Self> {
        let survey = client.fetch(client.post("v1/survey", &call)).await?;
        Ok(Self { client, call, survey, pinned: PinnedFiles::default() })
    }

    /// Makes the call's searches include ignored files, such as those that `.gitignore` lists.
    pub fn include_ignored_files(&mut self) {
        for path in self.survey.paths.values_mut() {
            if let FolderContents::Unignored(globs) = &path.inside {
                path.inside = FolderContents::Matching(globs.clone());
            }
        }
    }

    /// Inspects the files, and proposes the call. `diff` makes the preview from those files and the
    /// project's root.
    pub async fn propose(
        &mut self,
        idempotency_key: Option<String>,
        diff: impl FnOnce(&PinnedFiles, &str) -> Vec<FileChange>,
    ) -> Result<Answer> {
        (self.call.found, self.call.versions) = self.inspect_disk();
        let changes = diff(&self.pinned, &self.survey.root);
        self.call.preview = (!changes.is_empty()).then(|| json!({ "changes": changes }));
        let PinnedFiles { written, is_incomplete, .. } = &self.pinned;
        // `None` means that there is nothing to save, and `false` that not everything can be saved.
        self.call.keeps_undo = (*is_incomplete || !written.is_empty()).then_some(!is_incomplete);
        // Always send a key. Without one, the gate would take a command that is run twice on
        // purpose for a retry.
        let key = idempotency_key.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
        self.client
            .fetch(self.client.post("v1/actions", &self.call).header("idempotency-key", key))
            .await
    }

    /// Waits for a decision until `deadline`, and commits an approved call.
    ///
    /// If the call is released, this saves what the call will overwrite, and then runs `prepare`.
    /// If either fails, the action is reported as failed.
    pub async fn wait_for_release(
        mut self,
        answer: Answer,
        deadline: Option<Instant>,
        connection: &ConnectionOptions,
        prepare: impl FnOnce(&Answer) -> Result<()>,
    ) -> Result<Answer> {
        let client = self.client;
        let commit = |envelope_hash| {
            let (found, versions) = self.inspect_disk();
            CommitRequest { args: Some(self.call.args.clone()), found, versions, envelope_hash }
        };
        let answer = client.wait_and_commit(answer, deadline, commit).await?;
        let saved = match self.call.keeps_undo {
            _ if !answer.execute => return Ok(answer),
            Some(true) => UndoSnapshot::create(answer.id, connection, self.pinned.written),
            _ => Ok(()),
        };
        if let Err(cause) = saved.and_then(|()| prepare(&answer)) {
            let result = Some(
                json!({ "error": "the call was stopped after its release, so it did not run" }),
            );
            drop(
                client
                    .report(answer.id, &ReportRequest { status: ReportedStatus::Failed, result })
                    .await,
            );
            return Err(cause);
        }
        Ok(answer)
    }

    /// Reads the call's paths from the disk again, and returns the findings and the file versions.
    fn inspect_disk(&mut self) -> (Option<Findings>, Option<BTreeMap<String, Label>>) {
        let SurveyResponse { paths, root } = &self.survey;
        self.pinned = pin_files(paths, Depth::Tree);
        (Some(scan_paths(paths, root)), Some(version_labels(&self.pinned.versions)))
    }
}
