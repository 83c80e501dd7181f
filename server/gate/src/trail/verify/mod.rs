//! Checks an export or receipts, with nothing but the gate's public key.

mod approvals;

use std::io::BufRead;

use countersign_core::action::Action;
use countersign_core::checkpoint::{Checkpoint, Verifier};
use countersign_core::hash::sha256;
use countersign_core::log::Entry;
use countersign_core::tree::{self, Tree};
use countersign_store::Places;
use countersign_types::{Digest, Tenant};
use sha2::{Digest as _, Sha256};

use self::approvals::Approvals;
use super::line::{self, End, Receipt};

/// What has been proved.
pub struct Verified {
    pub checkpoint: Checkpoint,
    pub entries: u64,
    pub erased: u64,
    pub receipts: u64,
}

/// `tell` gets each approval as it is checked. None of that is proved unless the result is `Ok`.
pub fn verify(
    file: impl BufRead,
    key: &str,
    earlier: Option<&str>,
    tell: &mut dyn FnMut(String),
) -> Result<Verified, String> {
    let key = Verifier::new(key)?;
    let earlier = earlier
        .map(|note| {
            key.open(&String::from_iter(
                note.trim().lines().flat_map(|line| [line.trim_end(), "\n"]),
            ))
        })
        .transpose()
        .map_err(|why| format!("the earlier checkpoint: {why}"))?;
    let mut reading = Reading { key, earlier, export: Export::default(), verified: None };
    // A receipt that has been indented, as far as it has been read.
    let mut indented = String::new();
    for (text, number) in file.lines().zip(1_u64..) {
        let text = text.map_err(|error| format!("line {number}: {error}"))?;
        let text = text.trim_start_matches('\u{FEFF}').trim();
        let taken = match text {
            "" => Ok(()),
            "}" if !indented.is_empty() => {
                reading.take(&(std::mem::take(&mut indented) + text), tell)
            }
            _ if text == "{" || !indented.is_empty() => {
                indented += text;
                Ok(())
            }
            _ => reading.take(text, tell),
        };
        taken.map_err(|why| format!("line {number}: {why}"))?;
    }
    if !indented.is_empty() {
        return Err("its last receipt has been cut off".to_owned());
    }
    reading.verified.ok_or_else(|| {
        "it does not end with a checkpoint, so it is empty or has been cut off".to_owned()
    })
}

struct Reading {
    key: Verifier,
    earlier: Option<Checkpoint>,
    export: Export,
    verified: Option<Verified>,
}

#[derive(Default)]
struct Export {
    tree: Tree,
    lines: Sha256,
    approvals: Approvals,
    erased: Places,
    /// The first entry that is not where a whole log would have it, and its index.
    misplaced: Option<(u64, u64)>,
    /// The root when it had as many entries as the earlier checkpoint.
    earlier_root: Option<Digest>,
}

impl Reading {
    fn take(&mut self, text: &str, tell: &mut dyn FnMut(String)) -> Result<(), String> {
        let receipts = self.verified.as_ref().map(|it| it.receipts);
        if text.starts_with(r#"{"index": "#) {
            return Err(
                "it has been reformatted, and an export is hashed as the gate wrote it".to_owned()
            );
        } else if text.starts_with(r#"{"index":"#) && receipts.is_none() {
            return self.entry(text, tell);
        }
        if let (Ok(End { checkpoint }), None) = (serde_json::from_str(text), receipts) {
            self.verified = Some(self.end(&checkpoint)?);
            return Ok(());
        }
        if receipts == Some(0) {
            return Err("there is more after the checkpoint".to_owned());
        }
        let receipt = serde_json::from_str(text).ok().filter(|_| self.export.tree.size == 0);
        let receipt: Receipt = receipt.ok_or(
            "it is not a whole entry, checkpoint or receipt, as the gate writes each on one line",
        )?;
        let checkpoint = self.receipt(&receipt, tell)?;
        if self.verified.as_ref().is_some_and(|it| it.checkpoint.tenant != checkpoint.tenant) {
            return Err("it is another tenant's than the receipts before it".to_owned());
        }
        let entries =
            receipt.entries.len() as u64 + self.verified.as_ref().map_or(0, |it| it.entries);
        self.verified =
            Some(Verified { checkpoint, entries, erased: 0, receipts: receipts.unwrap_or(0) + 1 });
        Ok(())
    }

    fn entry(&mut self, text: &str, tell: &mut dyn FnMut(String)) -> Result<(), String> {
        let (export, (index, entry)) = (&mut self.export, line::read(text, &Tenant::new(""))?);
        if index != export.tree.size {
            export.misplaced.get_or_insert((export.tree.size, index));
        }
        export.tree.push(entry.leaf(), drop);
        export.lines.update(text);
        export.lines.update("\n");
        export.erased.extend(entry.is_erased().then_some(index));
        if self.earlier.as_ref().is_some_and(|it| it.size == export.tree.size) {
            export.earlier_root = Some(export.tree.root());
        }
        export.approvals.take(index, entry, tell)
    }

    fn end(&mut self, note: &str) -> Result<Verified, String> {
        let (checkpoint, export) = (self.key.open(note)?, std::mem::take(&mut self.export));
        let (entries, erased) = (export.tree.size, export.erased.len());
        if let Some(selection) = checkpoint.selection {
            if Digest(export.lines.finalize().into()) != selection {
                return Err("these are not the lines that the checkpoint was signed for".to_owned());
            }
        } else if let Some((place, index)) = export.misplaced {
            return Err(format!(
                "entry {index} stands where entry {place} should, so one has been removed or moved"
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
                "the payload of entry {index} is missing, and the log does not tell of erasing it"
            ));
        }
        match &self.earlier {
            Some(_) if checkpoint.selection.is_some() => return Err(ONLY_WHOLE.to_owned()),
            Some(earlier) if earlier.tenant != checkpoint.tenant => {
                return Err("the earlier checkpoint is another tenant's".to_owned());
            }
            Some(earlier) if earlier.size > 0 && export.earlier_root != Some(earlier.root) => {
                return Err(format!(
                    "it does not extend the earlier checkpoint, of {} entries",
                    earlier.size
                ));
            }
            _ => {}
        }
        Ok(Verified { checkpoint, entries, erased, receipts: 0 })
    }

    fn receipt(
        &self,
        receipt: &Receipt,
        tell: &mut dyn FnMut(String),
    ) -> Result<Checkpoint, String> {
        let Receipt { receipt: id, entries, proofs, checkpoint } = receipt;
        let checkpoint = self.key.open(checkpoint)?;
        if self.earlier.is_some() {
            return Err(ONLY_WHOLE.to_owned());
        } else if checkpoint.selection != Some(sha256(entries.join("\n") + "\n"))
            || entries.len() != proofs.len()
        {
            return Err("these are not the entries that the checkpoint was signed for".to_owned());
        }
        let (mut approvals, mut own) = (Approvals::default(), Vec::new());
        for (text, proof) in entries.iter().zip(proofs) {
            let (index, entry) = line::read(text, &checkpoint.tenant)?;
            if !tree::includes((checkpoint.size, checkpoint.root), (index, entry.leaf()), proof) {
                return Err(format!("the proof of entry {index} does not hold"));
            }
            own.retain(|earlier: &Entry| earlier.step.map(|it| it.0) == entry.step.map(|it| it.0));
            own.push(entry.clone());
            approvals.take(index, entry, tell)?;
        }
        let action = Action::replay(&own).ok().filter(|it| it.id() == *id);
        let action = action.ok_or("it is the receipt of another action")?;
        tell(format!(
            "{} is {}. Rule: {}",
            approvals::name(&action),
            action.status(),
            action.proposal.why
        ));
        Ok(checkpoint)
    }
}

const ONLY_WHOLE: &str =
    "only an export with no filter can show that it extends an earlier checkpoint";
