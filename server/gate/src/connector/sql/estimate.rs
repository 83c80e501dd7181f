//! What a preview would cost its database, and whether a person must allow it first.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_core::resource::sql::TableName;
use countersign_types::words::{counted, grouped};
use countersign_types::{GoAhead, List, Preview, Source};

use super::trial::too_many;
use crate::connector::Fault;

/// A preview of more rows than this needs a go-ahead.
const MAX_UNASKED_ROWS: u64 = 100_000;
/// So does one that uses up more than one in this many of the values that a sequence has left.
const MAX_UNASKED_SHARE: u64 = 100;

#[derive(Default)]
pub(super) struct Estimate {
    /// The rows that the statements and their cascades write.
    pub written: Vec<Portion>,
    /// The rows of the tables that are dropped, emptied or converted.
    pub lost: Vec<Portion>,
    /// The call is sure to change this many rows, if it succeeds.
    pub at_least: u64,
    /// By the name of the sequence.
    pub draws: BTreeMap<String, Draw>,
    /// The tables that are in use, and that the preview would lock against other sessions.
    pub busy: Vec<String>,
}

/// Some rows of one table.
pub(super) struct Portion {
    pub table: String,
    pub rows: u64,
    /// A query counted them. Otherwise the number is the planner's guess, or an upper bound.
    pub is_counted: bool,
}

/// What a preview takes from one sequence, and never gives back.
pub(super) struct Draw {
    pub values: u64,
    pub left: u64,
    pub is_counted: bool,
}

impl Portion {
    pub fn counted(table: &TableName, rows: u64) -> Self {
        Self { table: table.bare.clone(), rows, is_counted: true }
    }

    pub fn guessed(table: &str, rows: u64) -> Self {
        Self { table: table.to_owned(), rows, is_counted: false }
    }
}

impl Estimate {
    pub fn rows(&self) -> u64 {
        self.written
            .iter()
            .chain(&self.lost)
            .map(|portion| portion.rows)
            .fold(0, u64::saturating_add)
    }

    /// Fails if the call could never be committed, so that no preview is spent on it.
    pub fn check(&self, max_changes: u64) -> Result<(), Fault> {
        if self.written.iter().any(|portion| portion.is_counted && portion.rows > max_changes) {
            return Err(too_many(max_changes));
        }
        match self.draws.iter().find(|(_, draw)| draw.is_counted && 2 * draw.values > draw.left) {
            None => Ok(()),
            Some((sequence, draw)) => Err(Fault::Failed(format!(
                "the sequence `{sequence}` has {} left, and the preview and the commit would each draw {}",
                counted(draw.left, "value"),
                grouped(draw.values)
            ))),
        }
    }

    /// Returns the card that asks a person to let the preview run, if it needs that.
    pub fn request(&self, time_out: Duration) -> Option<Preview> {
        let time_out = humantime::format_duration(time_out);
        let (mut reasons, mut items) = (Vec::new(), Vec::new());
        for table in &self.busy {
            reasons.push(format!("locks {table}, which is in use"));
            items.push((table.clone(), format!("is locked, so other sessions may wait for it. The statements are stopped after {time_out}")));
        }
        if self.rows() > MAX_UNASKED_ROWS {
            reasons.push(format!("reaches about {}", counted(self.rows(), "row")));
        }
        for Portion { table, rows, is_counted } in &self.written {
            let (rows, how) =
                (counted(*rows, "row"), if *is_counted { "counted" } else { "estimated" });
            items.push((table.clone(), format!("has {rows} written and rolled back ({how}). Other writers of those wait meanwhile")));
        }
        for Portion { table, rows, .. } in &self.lost {
            items.push((
                table.clone(),
                format!("has {} read, while all its writers wait", counted(*rows, "row")),
            ));
        }
        for (sequence, Draw { values, left, .. }) in &self.draws {
            let share =
                format!("{} of the {} values that it has left", grouped(*values), grouped(*left));
            if values.saturating_mul(MAX_UNASKED_SHARE) > *left {
                reasons.push(format!("uses up {} of {sequence}", counted(*values, "value")));
            }
            items.push((sequence.clone(), format!("loses {share}, for good")));
        }
        Some(Preview {
            title: Some(format!("Allow a preview that {}", reasons.first()?)),
            cautions: vec![
                "You are not approving the change. You only let the gate run this SQL and roll it back, to \
                 see what it would change. The result comes back as a new action, which needs its own approval."
                    .to_owned(),
            ],
            lists: vec![List { title: "What the preview does to the database".to_owned(), items }],
            go_ahead: Some(GoAhead::Asked { rows: self.rows() }),
            ..Preview::new(Source::Measured)
        })
    }
}
