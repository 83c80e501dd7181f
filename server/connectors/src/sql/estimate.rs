//! Estimates what a preview would cost its database, and decides whether it needs a go-ahead.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_core::resource::sql::TableName;
use countersign_types::format::{format_count, format_number};
use countersign_types::{GoAhead, Preview, PreviewList, PreviewSource};

use super::trial::too_many_rows;
use crate::ConnectorError;

/// A preview of more rows than this needs a go-ahead.
const MAX_ROWS_WITHOUT_GO_AHEAD: u64 = 100_000;
/// A preview needs a go-ahead if it uses more than one in this many of a sequence's remaining
/// values.
const SEQUENCE_SHARE_DIVISOR: u64 = 100;

/// The expected cost of a preview.
#[derive(Default)]
pub(super) struct PreviewEstimate {
    /// The rows that the statements and their cascades write.
    pub written: Vec<TableRows>,
    /// The rows of the tables that are dropped, emptied or converted.
    pub lost: Vec<TableRows>,
    /// The number of rows that the call is certain to change, if it succeeds.
    pub min_rows: u64,
    /// The values that the preview takes from each sequence, by the sequence's name.
    pub sequences: BTreeMap<String, SequenceUse>,
    /// The tables that are in use, and that the preview would lock against other sessions.
    pub busy_tables: Vec<String>,
}

/// A number of rows in one table.
pub(super) struct TableRows {
    pub table: String,
    pub rows: u64,
    /// Whether a query counted the rows. If not, the number is the planner's estimate or an upper
    /// bound.
    pub is_counted: bool,
}

/// The values that a preview takes from one sequence. A rollback does not return them.
pub(super) struct SequenceUse {
    pub values: u64,
    pub remaining: u64,
    pub is_counted: bool,
}

impl TableRows {
    pub fn counted(table: &TableName, rows: u64) -> Self {
        Self { table: table.bare_name.clone(), rows, is_counted: true }
    }

    pub fn estimated(table: &str, rows: u64) -> Self {
        Self { table: table.to_owned(), rows, is_counted: false }
    }
}

impl PreviewEstimate {
    pub fn total_rows(&self) -> u64 {
        self.written
            .iter()
            .chain(&self.lost)
            .map(|portion| portion.rows)
            .fold(0, u64::saturating_add)
    }

    /// Fails if the call could never be committed, so that its preview is not run.
    pub fn check_limits(&self, max_changes: u64) -> Result<(), ConnectorError> {
        if self.written.iter().any(|portion| portion.is_counted && portion.rows > max_changes) {
            return Err(too_many_rows(max_changes));
        }
        match self
            .sequences
            .iter()
            .find(|(_, draw)| draw.is_counted && 2 * draw.values > draw.remaining)
        {
            None => Ok(()),
            Some((sequence, draw)) => Err(ConnectorError::Failed(format!(
                "the sequence `{sequence}` has {} left, and the preview and the commit would each draw {}",
                format_count(draw.remaining, "value"),
                format_number(draw.values)
            ))),
        }
    }

    /// Returns the preview for a card that asks for a go-ahead, or `None` if none is needed.
    pub fn go_ahead_request(&self, time_out: Duration) -> Option<Preview> {
        let time_out = humantime::format_duration(time_out);
        let mut reasons = Vec::new();
        let mut items = Vec::new();
        for table in &self.busy_tables {
            reasons.push(format!("locks {table}, which is in use"));
            items.push((table.clone(), format!("is locked, so other sessions may wait for it. The statements are stopped after {time_out}")));
        }
        if self.total_rows() > MAX_ROWS_WITHOUT_GO_AHEAD {
            reasons.push(format!("reaches about {}", format_count(self.total_rows(), "row")));
        }
        for TableRows { table, rows, is_counted } in &self.written {
            let rows = format_count(*rows, "row");
            let how = if *is_counted { "counted" } else { "estimated" };
            items.push((table.clone(), format!("has {rows} written and rolled back ({how}). Other writers of those wait meanwhile")));
        }
        for TableRows { table, rows, .. } in &self.lost {
            items.push((
                table.clone(),
                format!("has {} read, while all its writers wait", format_count(*rows, "row")),
            ));
        }
        for (sequence, SequenceUse { values, remaining: left, .. }) in &self.sequences {
            let share = format!(
                "{} of the {} values that it has left",
                format_number(*values),
                format_number(*left)
            );
            if values.saturating_mul(SEQUENCE_SHARE_DIVISOR) > *left {
                reasons.push(format!("uses up {} of {sequence}", format_count(*values, "value")));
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
            lists: vec![PreviewList { title: "What the preview does to the database".to_owned(), items }],
            go_ahead: Some(GoAhead::Asked { rows: self.total_rows() }),
            ..Preview::new(PreviewSource::Measured)
        })
    }
}
