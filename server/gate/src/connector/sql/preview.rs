//! A trial, as a person reads it.

use std::collections::BTreeSet;

use countersign_disk::diff;
use countersign_types::words::counted;
use countersign_types::{Change, Count, List, Preview, RowVerb, Undo};

use super::trial::{Loss, Script, Trial};

/// An undo has a statement for each row.
const MAX_UNDONE_ROWS: u64 = 100_000;

pub(super) fn of(trial: Trial, script: &Script) -> Preview {
    let (title, count) = (title(&trial), trial.count());
    let blind =
        script.targets().into_iter().find(|name| trial.uncounted.iter().any(|it| it == name));
    let title = blind.map_or(title, |name| format!("Change rows of {name} that cannot be counted"));
    let Trial { rows, losses, schema, uncounted, lacks_undo, mut cautions, .. } = trial;
    let undo = match () {
        () if script.undoes.is_some()
            || lacks_undo
            || !(losses.is_empty() && schema.is_empty() && uncounted.is_empty()) =>
        {
            Undo::NotKept
        }
        () if count > MAX_UNDONE_ROWS => Undo::TooLarge,
        () => Undo::Kept,
    };
    cautions.extend(uncounted.iter().map(|name| {
        format!("It may also write the virtual table `{name}`, whose rows are not counted.")
    }));
    cautions.extend(rows.varying.iter().map(|name| {
        format!("`{name}` depends on the clock or on chance. If it comes out differently at commit, nothing changes.")
    }));
    cautions.extend(script.cautions.iter().cloned());
    let redefinition = |(name, (before, after)): (String, (String, String))| {
        let note = [
            (before.is_empty(), "Is created"),
            (after.is_empty(), "Is dropped"),
            (true, "Its definition changes"),
        ];
        let note = note.iter().find_map(|(holds, note)| holds.then(|| (*note).to_owned()));
        Change { notes: Vec::from_iter(note), ..diff::between(&name, &before, &after) }
    };
    let loss =
        |Loss { table, how, rows, .. }| (table, format!("{how}, with {}", counted(rows, "row")));
    let lost = (!losses.is_empty()).then(|| List {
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
        count: preview.count.filter(|_| blind.is_none()),
        cautions,
        lists: Vec::from_iter(lost),
        records: rows.records,
        ..preview
    }
}

fn title(trial: &Trial) -> String {
    let named = || trial.rows.records.iter().filter(|records| !records.is_indirect);
    let tables: BTreeSet<_> = named().map(|records| &records.table).collect();
    let verbs: BTreeSet<_> = named().map(|records| records.verb).collect();
    let mut said = named().map(|records| records.count).sum();
    let place = match (tables.first(), tables.len()) {
        (Some(table), 1) => (*table).clone(),
        (_, tables) => counted(tables as u64, "table"),
    };
    let rows = counted(said, "row");
    let dropped = trial.schema.iter().find(|(_, (_, after))| after.is_empty());
    let lead = match (
        trial.losses.first(),
        dropped.or(trial.schema.first_key_value()),
        Vec::from_iter(verbs).as_slice(),
    ) {
        (Some(Loss { table, how, rows, .. }), ..) => {
            said = *rows;
            format!("{table} {how}, with {}", counted(*rows, "row"))
        }
        (_, Some((name, (before, after))), _) => {
            said = 0;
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
        (.., []) => "Change no row".to_owned(),
        (.., [RowVerb::Delete]) => format!("Delete {rows} from {place}"),
        (.., [RowVerb::Insert]) => format!("Insert {rows} into {place}"),
        (.., [RowVerb::Update]) => format!("Update {rows} in {place}"),
        _ => format!("Change {rows} in {place}"),
    };
    match trial.count() - said {
        0 => lead,
        more => format!("{lead}, and {} besides", counted(more, "row")),
    }
}
