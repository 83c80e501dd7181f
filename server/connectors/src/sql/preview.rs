//! Builds the preview of a trial, for the card.

use std::collections::BTreeSet;

use countersign_disk::diff;
use countersign_types::format::format_count;
use countersign_types::{Count, FileChange, Preview, PreviewList, RowVerb, UndoSupport};

use super::trial::{SqlScript, TableLoss, Trial};

/// No undo is kept above this many rows, because an undo has a statement for each row.
const MAX_UNDO_ROWS: u64 = 100_000;

pub(super) fn build(trial: Trial, script: &SqlScript) -> Preview {
    let title = title(&trial);
    let count = trial.count();
    let uncounted_target =
        script.targets().into_iter().find(|name| trial.uncounted.iter().any(|table| table == name));
    let title = uncounted_target
        .map_or(title, |name| format!("Change rows of {name} that cannot be counted"));
    let Trial { rows, losses, schema, uncounted, lacks_undo, mut cautions, .. } = trial;
    let changes_only_rows = losses.is_empty() && schema.is_empty() && uncounted.is_empty();
    let undo = if script.undoes.is_some() || lacks_undo || !changes_only_rows {
        UndoSupport::Unavailable
    } else if count > MAX_UNDO_ROWS {
        UndoSupport::TooLarge
    } else {
        UndoSupport::Restorable
    };
    cautions.extend(uncounted.iter().map(|name| {
        format!("It may also write the virtual table `{name}`, whose rows are not counted.")
    }));
    cautions.extend(rows.varying.iter().map(|name| {
        format!("`{name}` depends on the clock or on chance. If it comes out differently at commit, nothing changes.")
    }));
    cautions.extend(script.cautions.iter().cloned());
    let redefinition = |(name, (before, after)): (String, (String, String))| {
        let note = if before.is_empty() {
            "Is created"
        } else if after.is_empty() {
            "Is dropped"
        } else {
            "Its definition changes"
        };
        FileChange { notes: vec![note.to_owned()], ..diff::between(&name, &before, &after) }
    };
    let loss = |TableLoss { table, how, rows, .. }| {
        (table, format!("{how}, with {}", format_count(rows, "row")))
    };
    let lost = (!losses.is_empty()).then(|| PreviewList {
        title: "What is lost".to_owned(),
        items: losses.into_iter().map(loss).collect(),
    });
    let preview = Preview::measured(
        title,
        Count::new(count, "row"),
        undo,
        schema.into_iter().map(redefinition).collect(),
    );
    Preview {
        count: preview.count.filter(|_| uncounted_target.is_none()),
        cautions,
        lists: Vec::from_iter(lost),
        table_changes: rows.records,
        ..preview
    }
}

/// Returns the card's title: the most consequential change, and the number of other rows.
fn title(trial: &Trial) -> String {
    let named = || trial.rows.records.iter().filter(|records| !records.is_indirect);
    let tables: BTreeSet<_> = named().map(|records| &records.table).collect();
    let verbs: BTreeSet<_> = named().map(|records| records.verb).collect();
    let mut rows_in_lead = named().map(|records| records.count).sum();
    let target = match (tables.first(), tables.len()) {
        (Some(table), 1) => (*table).clone(),
        (_, tables) => format_count(tables as u64, "table"),
    };
    let rows = format_count(rows_in_lead, "row");
    let dropped = trial.schema.iter().find(|(_, (_, after))| after.is_empty());
    let lead = match (
        trial.losses.first(),
        dropped.or(trial.schema.first_key_value()),
        Vec::from_iter(verbs).as_slice(),
    ) {
        (Some(TableLoss { table, how, rows, .. }), ..) => {
            rows_in_lead = *rows;
            format!("{table} {how}, with {}", format_count(*rows, "row"))
        }
        (_, Some((name, (before, after))), _) => {
            rows_in_lead = 0;
            format!(
                "{} {name}",
                if before.is_empty() {
                    "Create"
                } else if after.is_empty() {
                    "Drop"
                } else {
                    "Alter"
                }
            )
        }
        (.., []) => "Change no rows".to_owned(),
        (.., [RowVerb::Delete]) => format!("Delete {rows} from {target}"),
        (.., [RowVerb::Insert]) => format!("Insert {rows} into {target}"),
        (.., [RowVerb::Update]) => format!("Update {rows} in {target}"),
        _ => format!("Change {rows} in {target}"),
    };
    match trial.count() - rows_in_lead {
        0 => lead,
        more => format!("{lead}, and change {}", format_count(more, "other row")),
    }
}
