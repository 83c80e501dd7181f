//! Exports the audit log and makes receipts. An export is streamed, so it may be of any size.

use std::collections::HashSet;
use std::sync::Arc;

use countersign_core::action::Action;
use countersign_core::checkpoint::Checkpoint;
use countersign_core::event::{AuditEvent, LogExported};
use countersign_core::hash::sha256;
use countersign_core::log::LogEntry;
use countersign_core::merkle::MerkleTree;
use countersign_runtime::{Error, Result, check_may_read};
use countersign_store::{InclusionProver, LeafLocator, StoredEntry};
use countersign_types::audit::AuditFilter;
use countersign_types::view::Person;
use countersign_types::{ActionId, Digest, ExportFormat, Facet, PersonId, Status, Tenant};
use futures_util::TryStreamExt;
use serde::Serialize;
use sha2::{Digest as _, Sha256};
use tokio::sync::mpsc;

use crate::index::AuditIndex;
use crate::jsonl::{self, CheckpointLine, Receipt};
use crate::period::{Period, Zone};
use crate::search::rebuild_action;
use crate::{AuditLog, summaries};

/// How long an export waits for its reader to take a chunk.
const READER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5 * 60);
const CHUNK_BYTES: usize = 256 << 10;

/// An export that is being written.
pub struct Export {
    /// The period that the export covers, in words.
    pub period: String,
    /// The export's bytes. An error is the last item, and means that the chunks before it are not a
    /// complete export.
    pub chunks: mpsc::Receiver<Result<Vec<u8>>>,
}

/// Writes one export or receipt into a buffer, and sends the buffer on when it is full.
struct ExportWriter {
    audit: Arc<AuditLog>,
    index: AuditIndex,
    locator: LeafLocator,
    buffer: Vec<u8>,
    sender: mpsc::Sender<Result<Vec<u8>>>,
}

impl AuditLog {
    /// Starts to export the entries that `filter` finds. A task writes the export as its reader
    /// takes it.
    pub async fn export(
        self: &Arc<Self>,
        tenant: &Tenant,
        filter: &AuditFilter,
        format: ExportFormat,
    ) -> Result<Export> {
        let period = Period::from_filter(filter, self.clock.now())?;
        self.sequence_all().await?;
        let index = self.audit_index(tenant).await?;
        let leaves = index.find(&filter.terms, period).await?;
        let is_whole =
            format == ExportFormat::Jsonl && filter.terms.is_empty() && period == Period::ALL;
        let (reader, chunks) = mpsc::channel(4);
        let mut writer = ExportWriter {
            audit: Arc::clone(self),
            index,
            locator: LeafLocator::default(),
            buffer: Vec::new(),
            sender: reader,
        };
        let audit = Arc::clone(self);
        tokio::spawn(async move {
            let permit = audit.export_permits.acquire().await;
            let written = if is_whole {
                writer.write_whole_log().await
            } else {
                writer.write_selection(leaves, period, format).await
            };
            drop(permit);
            drop(writer.sender.send(written.map(|()| writer.buffer)).await);
        });
        Ok(Export { period: period.describe(&Zone::named(&filter.zone)?), chunks })
    }

    /// Starts an export for a person in the web app, and logs who downloaded it.
    pub async fn export_as_viewer(
        self: &Arc<Self>,
        viewer: &Person,
        filter: &AuditFilter,
        format: ExportFormat,
    ) -> Result<Export> {
        check_may_read(viewer)?;
        let export = self.export(&viewer.tenant, filter, format).await?;
        let exported =
            LogExported { by: viewer.name.clone(), format, period: export.period.clone() };
        self.log.append(&viewer.tenant, &AuditEvent::LogExported(exported)).await?;
        Ok(export)
    }

    /// Returns the receipt of an action, for a person in the web app.
    pub async fn receipt_as_viewer(
        self: &Arc<Self>,
        viewer: &Person,
        id: ActionId,
    ) -> Result<Vec<u8>> {
        check_may_read(viewer)?;
        self.receipt(&viewer.tenant, id).await
    }

    /// Returns the receipt of an action, as one line of JSON.
    pub async fn receipt(self: &Arc<Self>, tenant: &Tenant, id: ActionId) -> Result<Vec<u8>> {
        self.sequence_all().await?;
        let index = self.audit_index(tenant).await?;
        // A receipt is returned from the buffer, so nothing is sent.
        let (reader, _) = mpsc::channel(1);
        let head = index.head.clone();
        let mut writer = ExportWriter {
            audit: Arc::clone(self),
            index,
            locator: LeafLocator::default(),
            buffer: Vec::new(),
            sender: reader,
        };
        let history = writer.load_history(id).await?;
        writer.write_receipt(history, &mut InclusionProver::new(&self.store, &head)).await?;
        writer.buffer.push(b'\n');
        Ok(writer.buffer)
    }
}

fn altered_log_error() -> Error {
    Error::internal("the log is not as it was signed: an entry has been edited or removed")
}

impl ExportWriter {
    async fn end_line(&mut self) -> Result<()> {
        self.buffer.push(b'\n');
        self.send_if_full().await
    }

    async fn send_if_full(&mut self) -> Result<()> {
        if self.buffer.len() >= CHUNK_BYTES {
            let chunk = std::mem::replace(
                &mut self.buffer,
                Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4),
            );
            self.sender.send_timeout(Ok(chunk), READER_TIMEOUT).await.map_err(|_| {
                Error::internal("the export's reader has disconnected or stopped reading")
            })?;
        }
        Ok(())
    }

    async fn write_json_line(&mut self, value: &impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.buffer, value).map_err(Error::internal)?;
        self.end_line().await
    }

    /// Writes every entry, and then the checkpoint. A second pass adds what was logged during the
    /// first, such as the record of an erasure.
    async fn write_whole_log(&mut self) -> Result<()> {
        let mut tree = MerkleTree::default();
        for _ in 0..2 {
            self.audit.sequence_all().await?;
            self.index = self.audit.audit_index(&self.index.head.tenant).await?;
            self.index.range.start = tree.size;
            let mut entries = self.index.entries(self.index.all_leaves());
            while let Some(StoredEntry { entry, .. }) = entries.try_next().await? {
                jsonl::write_entry(&mut self.buffer, tree.size, &entry).map_err(Error::internal)?;
                tree.push(entry.leaf_hash(), drop);
                self.end_line().await?;
            }
        }
        if tree.root() != self.index.head.root {
            return Err(altered_log_error());
        }
        self.write_json_line(&CheckpointLine { checkpoint: self.index.head.sign(&self.audit.key) })
            .await
    }

    /// Writes the entries at `leaves` that fall in `period`, in `format`.
    async fn write_selection(
        &mut self,
        leaves: countersign_store::LeafSet,
        period: Period,
        format: ExportFormat,
    ) -> Result<()> {
        let audit = Arc::clone(&self.audit);
        let head = self.index.head.clone();
        let mut histories = self.index.histories(leaves);
        let mut prover = InclusionProver::new(&audit.store, &head);
        let mut lines = Sha256::new();
        let mut exported = HashSet::new();
        if format == ExportFormat::Csv {
            summaries::write_csv_header(&mut self.buffer)?;
        }
        while let Some(history) = histories.try_next().await? {
            let Some(first) = history.first().filter(|row| period.contains(row.entry.at)) else {
                continue;
            };
            let is_action = first.entry.step.is_some();
            match format {
                ExportFormat::Jsonl => {
                    let entries = self.with_supporting_entries(history, &mut exported).await?;
                    for (leaf_index, entry) in self.with_leaf_indexes(entries).await? {
                        prover.prove(leaf_index, entry.leaf_hash()).await?;
                        let start = self.buffer.len();
                        jsonl::write_entry(&mut self.buffer, leaf_index, &entry)
                            .map_err(Error::internal)?;
                        lines.update(self.buffer.split_at(start).1);
                        lines.update(b"\n");
                        self.end_line().await?;
                    }
                }
                _ if !is_action => {}
                ExportFormat::Receipts if first.entry.is_erased() => {}
                ExportFormat::Receipts => {
                    self.write_receipt(history, &mut prover).await?;
                    self.end_line().await?;
                }
                ExportFormat::Csv | ExportFormat::Ocsf => {
                    let action = rebuild_action(&history);
                    if action.is_none() && !first.entry.is_erased() {
                        return Err(altered_log_error());
                    }
                    match (format, action) {
                        (ExportFormat::Csv, action) => {
                            summaries::write_csv_row(&mut self.buffer, &history, action.as_ref())?
                        }
                        (_, Some(action)) => {
                            self.write_json_line(&summaries::ocsf_event(&action)).await?
                        }
                        (_, None) => {}
                    }
                    self.send_if_full().await?;
                }
            }
        }
        if format == ExportFormat::Jsonl {
            let checkpoint = self.sign_selection(Digest(lines.finalize().into()));
            self.write_json_line(&CheckpointLine { checkpoint }).await?;
        }
        Ok(())
    }

    /// Returns a signed checkpoint that also covers `lines_hash`, the hash of the exported lines.
    fn sign_selection(&self, lines_hash: Digest) -> String {
        Checkpoint { selection: Some(lines_hash), ..self.index.head.clone() }.sign(&self.audit.key)
    }

    /// Loads all the log entries of an action.
    async fn load_history(&self, id: ActionId) -> Result<Vec<StoredEntry>> {
        let store = &self.audit.store;
        let first = store
            .first_entry_id(&self.index.head.tenant, id)
            .await?
            .ok_or_else(Error::no_such_action)?;
        Ok(store.stream_histories(&[first]).try_collect().await?)
    }

    /// Returns each entry with its leaf index. Entries that the checkpoint does not cover are left
    /// out.
    async fn with_leaf_indexes(
        &mut self,
        entries: Vec<StoredEntry>,
    ) -> Result<Vec<(u64, LogEntry)>> {
        let Checkpoint { tenant, size, .. } = &self.index.head;
        let mut covered = Vec::new();
        for StoredEntry { id, entry, .. } in entries {
            let leaf_index = self.locator.find_leaf_index(&self.audit.store, tenant, id).await?;
            covered.extend(leaf_index.filter(|index| index < size).map(|index| (index, entry)));
        }
        Ok(covered)
    }

    /// Returns the log entries about the passkeys and permissions of an action's signers. Skips
    /// those that are `exported` already, and adds the rest to that set.
    async fn signer_entries(
        &self,
        history: &[StoredEntry],
        exported: &mut HashSet<Exported>,
    ) -> Result<Vec<StoredEntry>> {
        let action = (history.len() > 1
            && history
                .first()
                .is_some_and(|row| row.entry.status() == Some(Status::NeedsApproval)))
        .then(|| rebuild_action(history));
        let mut entries = Vec::new();
        for signer in action.flatten().iter().flat_map(signers) {
            if exported.insert(Exported::Signer(signer)) {
                let leaves = self.index.lookup(Facet::Subject, &signer.to_string()).await?;
                let all: Vec<_> = self.index.entries(leaves).try_collect().await?;
                entries
                    .extend(all.into_iter().filter(|row| exported.insert(Exported::Entry(row.id))));
            }
        }
        Ok(entries)
    }

    /// Returns an action's entries, preceded by the entries that are needed to verify them: those
    /// about its signers, and those of the actions whose grants it used. Skips what is `exported`
    /// already.
    async fn with_supporting_entries(
        &self,
        history: Vec<StoredEntry>,
        exported: &mut HashSet<Exported>,
    ) -> Result<Vec<StoredEntry>> {
        let is_granted = history.first().is_some_and(|row| row.entry.may_use_grants());
        let granted = is_granted.then(|| rebuild_action(&history)).flatten();
        let mut grant_histories = Vec::new();
        let mut all = Vec::new();
        for grant in granted
            .iter()
            .flat_map(|action| action.steps().flat_map(|step| step.detail.grants.clone()))
            .collect::<Vec<_>>()
        {
            grant_histories.push(self.load_history(grant).await?);
        }
        for rows in grant_histories.into_iter().chain([history]) {
            // Only entries about people, and approved actions, can also be needed to verify another
            // action.
            let may_recur = rows.iter().any(|row| {
                row.entry.is_about_person() || row.entry.status() == Some(Status::Approved)
            });
            if !may_recur
                || rows.first().is_some_and(|row| exported.insert(Exported::Entry(row.id)))
            {
                all.extend(self.signer_entries(&rows, exported).await?.into_iter().chain(rows));
            }
        }
        Ok(all)
    }

    /// Writes the receipt of the action whose entries are `history`.
    async fn write_receipt(
        &mut self,
        history: Vec<StoredEntry>,
        prover: &mut InclusionProver<'_>,
    ) -> Result<()> {
        if history.iter().any(|row| row.entry.is_erased()) {
            return Err(countersign_store::Error::Erased.into());
        }
        let action = rebuild_action(&history).ok_or_else(altered_log_error)?;
        let all = self.with_supporting_entries(history, &mut HashSet::new()).await?;
        let mut entries = Vec::new();
        let mut proofs = Vec::new();
        for (leaf_index, entry) in self.with_leaf_indexes(all).await? {
            let mut text = Vec::new();
            jsonl::write_entry(&mut text, leaf_index, &entry).map_err(Error::internal)?;
            entries.push(String::from_utf8(text).map_err(Error::internal)?);
            proofs.push(prover.prove(leaf_index, entry.leaf_hash()).await?);
        }
        let checkpoint = self.sign_selection(sha256(entries.join("\n") + "\n"));
        let receipt = Receipt { receipt: action.id(), entries, proofs, checkpoint };
        serde_json::to_writer(&mut self.buffer, &receipt).map_err(Error::internal)
    }
}

/// Something that an export has written already, and does not write again.
#[derive(PartialEq, Eq, Hash)]
enum Exported {
    Signer(PersonId),
    Entry(i64),
}

fn signers(action: &Action) -> Vec<PersonId> {
    action
        .signatures()
        .filter_map(|signature| signature.statement.approver_of(action.envelope_hash))
        .collect()
}
