//! Exports, streamed so that their size does not matter.

use std::collections::HashSet;

use countersign_core::action::Action;
use countersign_core::checkpoint::Checkpoint;
use countersign_core::hash::sha256;
use countersign_core::log::Entry;
use countersign_core::tree::Tree;
use countersign_store::{Locator, Placed, Prover};
use countersign_types::audit::Filter;
use countersign_types::view::Person;
use countersign_types::{ActionId, Digest, Facet, Format, PersonId, Status, Tenant};
use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest as _, Sha256};
use tokio::sync::mpsc;

use super::index::Index;
use super::line::{self, End, GRANTS, Receipt};
use super::period::{Period, Zone};
use super::rows;
use super::search::replay;
use crate::{Error, Gate, Result, random, views};

const READ_WITHIN: std::time::Duration = std::time::Duration::from_secs(5 * 60);
const CHUNK_BYTES: usize = 256 << 10;

/// An export's bytes. After an error there are no more, and what came before is no whole export.
pub struct Export {
    /// The times that it covers, in words.
    pub period: String,
    pub chunks: mpsc::Receiver<Result<Vec<u8>>>,
}

struct Writer {
    gate: Gate,
    index: Index,
    locator: Locator,
    out: Vec<u8>,
    reader: mpsc::Sender<Result<Vec<u8>>>,
}

impl Gate {
    pub async fn export(&self, tenant: &Tenant, filter: &Filter, format: Format) -> Result<Export> {
        let period = Period::of(filter, self.now())?;
        self.catch_up().await?;
        let index = self.index(tenant).await?;
        let places = index.find(&filter.terms, period).await?;
        let is_whole = format == Format::Jsonl && filter.terms.is_empty() && period == Period::ALL;
        let (reader, chunks) = mpsc::channel(4);
        let mut writer = Writer {
            gate: self.clone(),
            index,
            locator: Locator::default(),
            out: Vec::new(),
            reader,
        };
        let gate = self.clone();
        tokio::spawn(async move {
            let turn = gate.0.exporting.acquire().await;
            let written = if is_whole {
                writer.whole().await
            } else {
                writer.selection(places, period, format).await
            };
            drop(turn);
            drop(writer.reader.send(written.map(|()| writer.out)).await);
        });
        Ok(Export { period: period.in_words(&Zone::named(&filter.zone)?), chunks })
    }

    /// From the pages, it is logged.
    pub async fn export_for(
        &self,
        viewer: &Person,
        filter: &Filter,
        format: Format,
    ) -> Result<Export> {
        views::check_may_read(viewer)?;
        let export = self.export(&viewer.tenant, filter, format).await?;
        let payload = json!({ "by": viewer.name, "format": format, "period": export.period });
        self.store()
            .record(&Entry::new(
                &viewer.tenant,
                self.now(),
                "log.exported",
                &payload,
                random::salt(),
            ))
            .await?;
        Ok(export)
    }

    pub async fn receipt_for(&self, viewer: &Person, id: ActionId) -> Result<Vec<u8>> {
        views::check_may_read(viewer)?;
        self.receipt(&viewer.tenant, id).await
    }

    /// One line.
    pub async fn receipt(&self, tenant: &Tenant, id: ActionId) -> Result<Vec<u8>> {
        self.catch_up().await?;
        let (index, (reader, _)) = (self.index(tenant).await?, mpsc::channel(1));
        let head = index.head.clone();
        let mut writer = Writer {
            gate: self.clone(),
            index,
            locator: Locator::default(),
            out: Vec::new(),
            reader,
        };
        let story = writer.story_of(id).await?;
        writer.receipt(story, &mut Prover::new(self.store(), &head)).await?;
        writer.out.push(b'\n');
        Ok(writer.out)
    }
}

fn altered() -> Error {
    Error::internal("the log is not as it was signed: an entry has been edited or removed")
}

impl Writer {
    async fn end_line(&mut self) -> Result<()> {
        self.out.push(b'\n');
        self.send_if_full().await
    }

    async fn send_if_full(&mut self) -> Result<()> {
        if self.out.len() >= CHUNK_BYTES {
            let chunk =
                std::mem::replace(&mut self.out, Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4));
            self.reader
                .send_timeout(Ok(chunk), READ_WITHIN)
                .await
                .map_err(|_| Error::internal("its reader has gone"))?;
        }
        Ok(())
    }

    async fn json_line(&mut self, value: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.out, value).map_err(Error::internal)?;
        self.end_line().await
    }

    /// Every entry. The second pass has what was logged meanwhile, such as word of an erasure.
    async fn whole(&mut self) -> Result<()> {
        let mut tree = Tree::default();
        for _ in 0..2 {
            self.gate.catch_up().await?;
            self.index = self.gate.index(&self.index.head.tenant).await?;
            self.index.among.start = tree.size;
            let mut entries = self.index.entries(self.index.everything());
            while let Some(Placed { entry, .. }) = entries.try_next().await? {
                line::write(&mut self.out, tree.size, &entry).map_err(Error::internal)?;
                tree.push(entry.leaf(), drop);
                self.end_line().await?;
            }
        }
        (tree.root() == self.index.head.root).then_some(()).ok_or_else(altered)?;
        self.json_line(&End { checkpoint: self.index.head.sign(&self.gate.0.key) }).await
    }

    async fn selection(
        &mut self,
        places: countersign_store::Places,
        period: Period,
        format: Format,
    ) -> Result<()> {
        let (gate, head) = (self.gate.clone(), self.index.head.clone());
        let (mut stories, mut prover) =
            (self.index.stories(places), Prover::new(gate.store(), &head));
        let (mut lines, mut introduced) = (Sha256::new(), HashSet::new());
        if format == Format::Csv {
            rows::csv_heading(&mut self.out)?;
        }
        while let Some(story) = stories.try_next().await? {
            let Some(first) = story.first().filter(|it| period.contains(it.entry.at)) else {
                continue;
            };
            let is_action = first.entry.step.is_some();
            match format {
                Format::Jsonl => {
                    let entries = self.with_grounds(story, &mut introduced).await?;
                    for (place, entry) in self.placed(entries).await? {
                        prover.prove(place, entry.leaf()).await?;
                        let start = self.out.len();
                        line::write(&mut self.out, place, &entry).map_err(Error::internal)?;
                        lines.update(self.out.split_at(start).1);
                        lines.update(b"\n");
                        self.end_line().await?;
                    }
                }
                _ if !is_action => {}
                Format::Receipts if first.entry.is_erased() => {}
                Format::Receipts => {
                    self.receipt(story, &mut prover).await?;
                    self.end_line().await?;
                }
                Format::Csv | Format::Ocsf => {
                    let action = replay(&story);
                    (action.is_some() || first.entry.is_erased())
                        .then_some(())
                        .ok_or_else(altered)?;
                    match (format, action) {
                        (Format::Csv, action) => rows::csv(&mut self.out, &story, action.as_ref())?,
                        (_, Some(action)) => self.json_line(&rows::ocsf(&action)).await?,
                        (_, None) => {}
                    }
                    self.send_if_full().await?;
                }
            }
        }
        if format == Format::Jsonl {
            let checkpoint = self.sealing(Digest(lines.finalize().into()));
            self.json_line(&End { checkpoint }).await?;
        }
        Ok(())
    }

    fn sealing(&self, lines: Digest) -> String {
        Checkpoint { selection: Some(lines), ..self.index.head.clone() }.sign(&self.gate.0.key)
    }

    async fn story_of(&self, id: ActionId) -> Result<Vec<Placed>> {
        let store = self.gate.store();
        let first =
            store.first_id(&self.index.head.tenant, id).await?.ok_or_else(Error::no_such_action)?;
        Ok(store.stories(&[first]).try_collect().await?)
    }

    /// Those that the checkpoint covers, with their places.
    async fn placed(&mut self, entries: Vec<Placed>) -> Result<Vec<(u64, Entry)>> {
        let (Checkpoint { tenant, size, .. }, mut placed) = (&self.index.head, Vec::new());
        for Placed { id, entry, .. } in entries {
            let place = self.locator.place_of(self.gate.store(), tenant, id).await?;
            placed.extend(place.filter(|place| place < size).map(|place| (place, entry)));
        }
        Ok(placed)
    }

    /// All that the log has on the passkeys and powers of a story's signers, unless it is `known` already.
    async fn introductions(
        &self,
        story: &[Placed],
        known: &mut HashSet<Known>,
    ) -> Result<Vec<Placed>> {
        let action = (story.len() > 1
            && story.first().is_some_and(|it| it.entry.kind.ends_with("needs_approval")))
        .then(|| replay(story));
        let mut entries = Vec::new();
        for signer in action.flatten().iter().flat_map(signers) {
            if known.insert(Known::Signer(signer)) {
                let places = self.index.with(Facet::Subject, &signer.to_string()).await?;
                let all: Vec<_> = self.index.entries(places).try_collect().await?;
                entries.extend(all.into_iter().filter(|it| known.insert(Known::Entry(it.id))));
            }
        }
        Ok(entries)
    }

    /// A story after its signers' entries and the actions of its grants, less what is `known` already.
    async fn with_grounds(
        &self,
        story: Vec<Placed>,
        known: &mut HashSet<Known>,
    ) -> Result<Vec<Placed>> {
        let is_granted = story.first().is_some_and(|it| it.entry.payload.contains(GRANTS));
        let granted = is_granted.then(|| replay(&story)).flatten();
        let (mut stories, mut all) = (Vec::new(), Vec::new());
        for grant in granted
            .iter()
            .flat_map(|it| it.steps().flat_map(|step| step.detail.grants.clone()))
            .collect::<Vec<_>>()
        {
            stories.push(self.story_of(grant).await?);
        }
        for story in stories.into_iter().chain([story]) {
            // Only these can come twice.
            let may_recur = story.iter().any(|it| {
                it.entry.kind.starts_with("person.") || it.entry.status() == Some(Status::Approved)
            });
            if !may_recur || story.first().is_some_and(|it| known.insert(Known::Entry(it.id))) {
                all.extend(self.introductions(&story, known).await?.into_iter().chain(story));
            }
        }
        Ok(all)
    }

    async fn receipt(&mut self, story: Vec<Placed>, prover: &mut Prover<'_>) -> Result<()> {
        if story.iter().any(|it| it.entry.is_erased()) {
            return Err(countersign_store::Error::Erased.into());
        }
        let action = replay(&story).ok_or_else(altered)?;
        let all = self.with_grounds(story, &mut HashSet::new()).await?;
        let (mut entries, mut proofs) = (Vec::new(), Vec::new());
        for (place, entry) in self.placed(all).await? {
            let mut text = Vec::new();
            line::write(&mut text, place, &entry).map_err(Error::internal)?;
            entries.push(String::from_utf8(text).map_err(Error::internal)?);
            proofs.push(prover.prove(place, entry.leaf()).await?);
        }
        let checkpoint = self.sealing(sha256(entries.join("\n") + "\n"));
        let receipt = Receipt { receipt: action.id(), entries, proofs, checkpoint };
        serde_json::to_writer(&mut self.out, &receipt).map_err(Error::internal)
    }
}

/// What an export has written already.
#[derive(PartialEq, Eq, Hash)]
enum Known {
    Signer(PersonId),
    Entry(i64),
}

fn signers(action: &Action) -> Vec<PersonId> {
    action.signatures().filter_map(|it| it.statement.approver_of(action.envelope_hash)).collect()
}
