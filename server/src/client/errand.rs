//! Seeks the release of one call that this process's side will run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use countersign_core::resource::Findings;
use countersign_disk::snapshot::Depth;
use countersign_disk::{Pinned, look, pin};
use countersign_gate::{Answer, Commit, Label, Propose, Surveyed};
use countersign_types::{Change, Next, Status};
use serde_json::json;

use super::Client;

/// Proxies end a request that stays silent for a minute.
const LONGEST_POLL: Duration = Duration::from_secs(50);

pub struct Errand<'a> {
    client: &'a Client,
    call: Propose,
    surveyed: Surveyed,
    /// The files as they were last seen.
    pub pinned: Pinned,
}

impl<'a> Errand<'a> {
    /// Asks which paths the call names, and looks at them.
    pub async fn begin(client: &'a Client, call: Propose) -> Result<Self> {
        let surveyed = client.ask(client.post("v1/survey", &call)).await?;
        Ok(Self {
            client,
            call: Propose { resume: true, ..call },
            surveyed,
            pinned: Pinned::default(),
        })
    }

    /// `diff` makes the preview, from the files as they are and the root's name.
    pub async fn propose(
        &mut self,
        diff: impl FnOnce(&Pinned, &str) -> Vec<Change>,
    ) -> Result<Answer> {
        (self.call.found, self.call.versions) = self.look();
        let changes = diff(&self.pinned, &self.surveyed.root);
        self.call.preview = (!changes.is_empty()).then(|| json!({ "changes": changes }));
        // With no key, a command that is run twice on purpose would pass for a retry.
        let key = self.call.idempotency_key.clone();
        let key = key.unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
        let request = self.client.post("v1/actions", &self.call).header("idempotency-key", key);
        checked(self.client.ask(request).await?)
    }

    /// Waits for people until `deadline`, and commits what they approve.
    pub async fn follow(
        &mut self,
        mut answer: Answer,
        deadline: Option<Instant>,
    ) -> Result<Answer> {
        let (client, path) = (self.client, format!("v1/actions/{}", answer.id));
        while answer.next == Next::Wait {
            let left =
                deadline.map_or(LONGEST_POLL, |it| it.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                return Ok(answer);
            }
            let patience = left.min(LONGEST_POLL);
            let request = client.get(&path, patience).query(&[("wait", patience.as_secs_f64())]);
            answer = Answer { execute: false, ..client.ask(request).await? };
        }
        let (Next::Commit, Some(envelope_hash)) = (answer.next, answer.envelope_hash) else {
            return Ok(answer);
        };
        let (found, versions) = self.look();
        let commit = Commit {
            args: Some(self.call.args.clone()),
            found,
            versions,
            ..Commit::new(envelope_hash)
        };
        checked(client.ask(client.post(&format!("{path}/commit"), &commit)).await?)
    }

    fn look(&mut self) -> (Option<Findings>, Option<BTreeMap<String, Label>>) {
        let Surveyed { paths, root } = &self.surveyed;
        self.pinned = pin(paths, Depth::Tree);
        let versions =
            self.pinned.versions.iter().map(|(path, it)| (path.clone(), Label(it.clone())));
        (Some(look(paths, root)), Some(versions.collect()))
    }
}

fn checked(answer: Answer) -> Result<Answer> {
    ensure!(
        !answer.execute || answer.status == Status::Released,
        "the gate's answer contradicts itself"
    );
    Ok(answer)
}
