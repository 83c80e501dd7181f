//! Verifies an export or a file of receipts, using only the gate's public key.

mod approvals;

use std::io::BufRead;

use countersign_core::action::Action;
use countersign_core::checkpoint::{Checkpoint, CheckpointVerifier};
use countersign_core::hash::sha256;
use countersign_core::log::LogEntry;
use countersign_core::merkle::{self, MerkleTree};
use countersign_store::LeafSet;
use countersign_types::{Digest, Tenant};
use sha2::{Digest as _, Sha256};

use self::approvals::ApprovalVerifier;
use super::jsonl::{self, CheckpointLine, Receipt};

/// What a verification has proved: the checkpoint, and how many entries and receipts it checked.
pub struct VerificationReport {
    pub checkpoint: Checkpoint,
    pub entries: u64,
    pub erased: u64,
    pub receipts: u64,
}

/// Verifies an export or a file of receipts against the public `key`. With an `earlier` checkpoint,
/// also checks that the log extends it.
///
/// `report` is called with a line for each approval as it is checked. Those lines are proved only
/// if the result is `Ok`.
pub fn verify(
    file: impl BufRead,
    key: &str,
    earlier: Option<&str>,
    report: &mut dyn FnMut(String),
) -> Result<VerificationReport, String> {
    let key = CheckpointVerifier::new(key)?;
    let earlier = earlier
        .map(|note| {
            key.verify(&String::from_iter(
                note.trim().lines().flat_map(|line| [line.trim_end(), "\n"]),
            ))
        })
        .transpose()
        .map_err(|why| format!("the earlier checkpoint: {why}"))?;
    let mut verifier =
        FileVerifier { key, earlier, export: ExportState::default(), verified: None };
    // A receipt may have been pretty-printed over several lines. This holds its lines so far.
    let mut indented = String::new();
    for (text, number) in file.lines().zip(1_u64..) {
        let text = text.map_err(|error| format!("line {number}: {error}"))?;
        let text = text.trim_start_matches('\u{FEFF}').trim();
        let checked = match text {
            "" => Ok(()),
            "}" if !indented.is_empty() => {
                verifier.check_line(&(std::mem::take(&mut indented) + text), report)
            }
            _ if text == "{" || !indented.is_empty() => {
                indented += text;
                Ok(())
            }
            _ => verifier.check_line(text, report),
        };
        checked.map_err(|why| format!("line {number}: {why}"))?;
    }
    if !indented.is_empty() {
        return Err("the file's last receipt has been cut off".to_owned());
    }
    verifier.verified.ok_or_else(|| {
        "the file does not end with a checkpoint, so it is empty or has been cut off".to_owned()
    })
}

/// Verifies a file one line at a time.
struct FileVerifier {
    key: CheckpointVerifier,
    earlier: Option<Checkpoint>,
    export: ExportState,
    /// What has been proved so far. It is set by an export's checkpoint, and by each receipt.
    verified: Option<VerificationReport>,
}

/// What has been read of an export, to compare with the checkpoint at its end.
#[derive(Default)]
struct ExportState {
    tree: MerkleTree,
    lines: Sha256,
    approvals: ApprovalVerifier,
    erased: LeafSet,
    /// The first entry that is not where a whole log would have it: the expected leaf index, and
    /// the actual one.
    misplaced: Option<(u64, u64)>,
    /// The tree's root when it had as many entries as the earlier checkpoint.
    earlier_root: Option<Digest>,
}

impl FileVerifier {
    /// Checks one line, which is an entry, a checkpoint or a receipt.
    fn check_line(&mut self, text: &str, report: &mut dyn FnMut(String)) -> Result<(), String> {
        let receipts = self.verified.as_ref().map(|verified| verified.receipts);
        if text.starts_with(r#"{"index": "#) {
            return Err(
                "the file has been reformatted, but an export must be exactly as the gate wrote it"
                    .to_owned(),
            );
        } else if text.starts_with(r#"{"index":"#) && receipts.is_none() {
            return self.check_entry(text, report);
        }
        if let (Ok(CheckpointLine { checkpoint }), None) = (serde_json::from_str(text), receipts) {
            self.verified = Some(self.check_checkpoint(&checkpoint)?);
            return Ok(());
        }
        if receipts == Some(0) {
            return Err("there is more after the checkpoint".to_owned());
        }
        let receipt = serde_json::from_str(text).ok().filter(|_| self.export.tree.size == 0);
        let receipt: Receipt = receipt.ok_or(
            "this is not a whole entry, checkpoint or receipt; the gate writes each on one line",
        )?;
        let checkpoint = self.check_receipt(&receipt, report)?;
        if self
            .verified
            .as_ref()
            .is_some_and(|verified| verified.checkpoint.tenant != checkpoint.tenant)
        {
            return Err(
                "this receipt belongs to a different tenant from the earlier receipts".to_owned()
            );
        }
        let entries = receipt.entries.len() as u64
            + self.verified.as_ref().map_or(0, |verified| verified.entries);
        self.verified = Some(VerificationReport {
            checkpoint,
            entries,
            erased: 0,
            receipts: receipts.unwrap_or(0) + 1,
        });
        Ok(())
    }

    fn check_entry(&mut self, text: &str, report: &mut dyn FnMut(String)) -> Result<(), String> {
        let export = &mut self.export;
        // An entry's leaf does not depend on its tenant, which only the checkpoint names.
        let (index, entry) = jsonl::parse_entry(text, &Tenant::new(""))?;
        if index != export.tree.size {
            export.misplaced.get_or_insert((export.tree.size, index));
        }
        export.tree.push(entry.leaf_hash(), drop);
        export.lines.update(text);
        export.lines.update("\n");
        export.erased.extend(entry.is_erased().then_some(index));
        if self.earlier.as_ref().is_some_and(|earlier| earlier.size == export.tree.size) {
            export.earlier_root = Some(export.tree.root());
        }
        export.approvals.check_entry(index, entry, report)
    }

    /// Checks the entries that have been read against the signed checkpoint that ends the export.
    fn check_checkpoint(&mut self, note: &str) -> Result<VerificationReport, String> {
        let checkpoint = self.key.verify(note)?;
        let export = std::mem::take(&mut self.export);
        let entries = export.tree.size;
        let erased = export.erased.len();
        if let Some(selection) = checkpoint.selection {
            if Digest(export.lines.finalize().into()) != selection {
                return Err("these are not the lines that the checkpoint was signed for".to_owned());
            }
        } else if let Some((expected, index)) = export.misplaced {
            return Err(format!(
                "the export has entry {index} where entry {expected} should be, so one has been removed or moved"
            ));
        } else if entries != checkpoint.size {
            return Err(format!(
                "the checkpoint covers {} entries, and there are {entries}",
                checkpoint.size
            ));
        } else if export.tree.root() != checkpoint.root {
            return Err(
                "the entries do not add up to the checkpoint, so one has been edited".to_owned()
            );
        } else if let Some(index) = (export.erased - export.approvals.erasures).min() {
            return Err(format!(
                "the payload of entry {index} is missing, and the log has no record of erasing it"
            ));
        }
        match &self.earlier {
            Some(_) if checkpoint.selection.is_some() => return Err(NEEDS_WHOLE_EXPORT.to_owned()),
            Some(earlier) if earlier.tenant != checkpoint.tenant => {
                return Err("the earlier checkpoint belongs to a different tenant".to_owned());
            }
            Some(earlier) if earlier.size > 0 && export.earlier_root != Some(earlier.root) => {
                return Err(format!(
                    "the log does not extend the earlier checkpoint, of {} entries, so it has been rewritten or restored from a backup",
                    earlier.size
                ));
            }
            _ => {}
        }
        Ok(VerificationReport { checkpoint, entries, erased, receipts: 0 })
    }

    /// Checks a receipt's checkpoint, inclusion proofs and approvals. Returns the checkpoint.
    fn check_receipt(
        &self,
        receipt: &Receipt,
        report: &mut dyn FnMut(String),
    ) -> Result<Checkpoint, String> {
        let Receipt { receipt: id, entries, proofs, checkpoint } = receipt;
        let checkpoint = self.key.verify(checkpoint)?;
        if self.earlier.is_some() {
            return Err(NEEDS_WHOLE_EXPORT.to_owned());
        } else if checkpoint.selection != Some(sha256(entries.join("\n") + "\n"))
            || entries.len() != proofs.len()
        {
            return Err("these are not the entries that the checkpoint was signed for".to_owned());
        }
        let mut approvals = ApprovalVerifier::default();
        let mut action_entries = Vec::new();
        for (text, hashes) in entries.iter().zip(proofs) {
            let (index, entry) = jsonl::parse_entry(text, &checkpoint.tenant)?;
            let proof =
                merkle::InclusionProof { tree_size: checkpoint.size, leaf_index: index, hashes };
            if !proof.proves(entry.leaf_hash(), checkpoint.root) {
                return Err(format!("the proof of entry {index} does not hold"));
            }
            let action_of = |entry: &LogEntry| entry.step.map(|(action, _)| action);
            action_entries.retain(|earlier: &LogEntry| action_of(earlier) == action_of(&entry));
            action_entries.push(entry.clone());
            approvals.check_entry(index, entry, report)?;
        }
        let action = Action::from_entries(&action_entries).ok().filter(|action| action.id() == *id);
        let action = action.ok_or("the receipt's entries belong to another action")?;
        report(format!(
            "{} has the status {}. Rule: {}",
            approvals::describe_action(&action),
            action.status(),
            action.proposal.why
        ));
        Ok(checkpoint)
    }
}

const NEEDS_WHOLE_EXPORT: &str =
    "only an export with no filter can show that it extends an earlier checkpoint";
