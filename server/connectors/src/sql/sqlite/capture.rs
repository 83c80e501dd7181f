//! Finds the rows that a transaction changes, through temporary triggers that only this connection
//! has.
//!
//! Each table gets a change log with one entry for each row that is written. The entry says where
//! the row is now, and what it held at first. A row that is written twice therefore counts once.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::authorizer::Authorizer;
use super::schema::{self, SchemaObject, SqliteTable};
use super::value::literals;
use crate::ConnectorError;
use crate::sql::collector::RowCollector;
use crate::sql::trial::{
    ChangedTable, RelatedDefinitions, ScriptStep, SqlScript, Trial, quote_identifier, too_many_rows,
};

/// The state of an entry for a row that was inserted.
const NEW: u8 = 0;
/// The state of an entry for a row that was updated or deleted.
const WRITTEN: u8 = 1;
/// The state of an entry that was copied in advance. `REPLACE` deletes rows without firing a
/// trigger, so every row is copied first if it may occur.
const COPIED: u8 = 2;

/// The change logs of all tables that one script may write.
pub(super) struct ChangeCapture {
    pub authorizer: Authorizer,
    /// The random prefix of every table and trigger that is created here. Also the name of the SQL
    /// function that counts entries against the limit.
    prefix: String,
    may_replace: bool,
    /// The names of the tables that need no new change log, in lower case.
    seen: BTreeSet<String>,
    tables: Vec<(ChangedTable, ChangeLog)>,
    related: RelatedDefinitions,
    uncounted: Vec<String>,
}

/// The temporary table that records the changed rows of one table.
pub(super) struct ChangeLog {
    name: String,
    /// The query that returns each entry's state, whether its row still exists, and the row before
    /// and after.
    select: String,
    column_count: usize,
    id_columns: String,
}

impl ChangeCapture {
    /// Prepares to capture the changes of `script`. A statement fails once more than `limit` rows
    /// have been written.
    pub fn new(
        db: &mut Connection,
        script: &SqlScript,
        limit: u64,
    ) -> Result<Self, ConnectorError> {
        let prefix = format!("countersign_{}", hex::encode(rand::random::<[u8; 16]>()));
        let entries = AtomicU64::new(0);
        db.create_scalar_function(
            prefix.as_str(),
            1,
            FunctionFlags::SQLITE_UTF8,
            move |call| match (
                entries.fetch_add(1, Ordering::Relaxed) < limit,
                too_many_rows(limit),
            ) {
                (false, ConnectorError::Failed(why)) => {
                    Err(rusqlite::Error::UserFunctionError(why.into()))
                }
                _ => call.get::<u8>(0),
            },
        )?;
        let replaces = |step: &ScriptStep| matches!(step, ScriptStep::Run(sql) if script.undoes.is_none() && schema::may_replace(sql));
        Ok(Self {
            may_replace: script.steps.iter().any(replaces) || schema::has_replacing_trigger(db)?,
            authorizer: Authorizer::new(db, prefix.clone())?,
            prefix,
            // Tables that are dropped, emptied or converted are counted as a whole.
            seen: script.outline.losses.iter().map(|(name, _)| name.bare_name.clone()).collect(),
            tables: Vec::new(),
            related: RelatedDefinitions::default(),
            uncounted: Vec::new(),
        })
    }

    /// Starts a change log for each table that the statement that was just compiled may write.
    pub fn track_written_tables(&mut self, db: &Connection) -> Result<(), ConnectorError> {
        self.authorizer.take_written().iter().try_for_each(|name| self.track_table(db, name))
    }

    fn track_table(&mut self, db: &Connection, name: &str) -> Result<(), ConnectorError> {
        if self.seen.contains(&name.to_lowercase()) {
            return Ok(());
        }
        match schema::find(db, name)? {
            SchemaObject::Nothing => return Ok(()),
            SchemaObject::View(definition) => self.related.relations.push(definition),
            SchemaObject::Virtual => self.uncounted.push(name.to_ascii_lowercase()),
            SchemaObject::Table(located) => {
                let log = self.start_log(db, &located)?;
                self.tables.push((located.table, log));
            }
        }
        self.seen.insert(name.to_lowercase());
        Ok(())
    }

    /// Records every row of a table as inserted, for a table that was created with its rows.
    pub fn record_all_as_new(&mut self, db: &Connection, bare: &str) -> Result<(), ConnectorError> {
        self.track_table(db, bare)?;
        for (table, ChangeLog { name, id_columns: ids, .. }) in
            self.tables.iter().filter(|(table, _)| table.definition.bare_name == bare)
        {
            let prefix = &self.prefix;
            let table = &table.sql;
            db.execute_batch(&format!("DELETE FROM {name}; INSERT INTO {name} (state, k0) SELECT {prefix}({NEW}), {ids} FROM {table}"))?;
        }
        Ok(())
    }

    /// Creates a table's change log, and the triggers that fill it.
    fn start_log(
        &self,
        db: &Connection,
        SqliteTable { table, ids }: &SqliteTable,
    ) -> Result<ChangeLog, ConnectorError> {
        let prefix = &self.prefix;
        let target = &table.sql;
        let log = format!("{}_{}", self.prefix, self.tables.len());
        let columns: Vec<_> =
            table.definition.columns.iter().map(|column| quote_identifier(&column.name)).collect();
        let each = |names: &[String], with: &str, spell: &dyn Fn(usize, &String) -> String| {
            names.iter().enumerate().map(|(n, name)| spell(n, name)).collect::<Vec<_>>().join(with)
        };
        let of =
            |row: &str, names: &[String]| each(names, ", ", &|_, name| format!("{row}.{name}"));
        // The unary plus removes the column's affinity, which would prevent the use of the index.
        let at = |row: &str| each(ids, " AND ", &|n, id| format!("k{n} = +{row}.{id}"));
        let keys = each(ids, ", ", &|n, _| format!("k{n}"));
        let values = each(&columns, ", ", &|n, _| format!("c{n}"));
        let at_old = at("OLD");
        let at_new = at("NEW");
        let old_ids = of("OLD", ids);
        let new_ids = of("NEW", ids);
        let note = format!(
            "WHEN NOT EXISTS (SELECT 1 FROM {log} WHERE {at_old}) \
             BEGIN INSERT INTO {log} VALUES ({prefix}({WRITTEN}), {old_ids}, {}); END",
            of("OLD", &columns)
        );
        let is_copied = self.may_replace || schema::may_replace(&table.schema);
        // Without `REPLACE`, an entry at the row's new key can only come from a cascade of the row
        // onto itself.
        let make_way = if is_copied {
            format!("UPDATE {log} SET k0 = NULL")
        } else {
            format!("DELETE FROM {log}")
        };
        db.execute_batch(&format!(
            "CREATE TEMP TABLE {log} (state, {keys}, {values});
             INSERT INTO {log} SELECT {COPIED}, {}, {} FROM {target} AS t WHERE {is_copied_number};
             CREATE INDEX temp.{log}_index ON {log} ({keys});
             CREATE TEMP TRIGGER {log}_updating BEFORE UPDATE ON {target} {note};
             CREATE TEMP TRIGGER {log}_deleting BEFORE DELETE ON {target} {note};
             CREATE TEMP TRIGGER {log}_moved AFTER UPDATE ON {target} WHEN {} BEGIN
                 {make_way} WHERE {at_new}; UPDATE {log} SET ({keys}) = ({new_ids}) WHERE {at_old};
             END;
             CREATE TEMP TRIGGER {log}_deleted AFTER DELETE ON {target} BEGIN
                 UPDATE {log} SET k0 = NULL WHERE {at_old};
             END;
             CREATE TEMP TRIGGER {log}_inserted AFTER INSERT ON {target}
             WHEN NOT EXISTS (SELECT 1 FROM {log} WHERE {at_new}) BEGIN
                 INSERT INTO {log} (state, {keys}) VALUES ({prefix}({NEW}), {new_ids});
             END",
            of("t", ids),
            of("t", &columns),
            each(ids, " OR ", &|_, id| format!("OLD.{id} IS NOT NEW.{id} COLLATE BINARY")),
            is_copied_number = u8::from(is_copied),
        ))?;
        let select = format!(
            "SELECT l.state, t.{} IS NOT NULL, {}, {} FROM {log} AS l LEFT JOIN {target} AS t ON {} ORDER BY l.rowid",
            ids.first()
                .ok_or_else(|| ConnectorError::failed("a table's rows cannot be told apart"))?,
            each(&columns, ", ", &|n, _| format!("l.c{n}")),
            of("t", &columns),
            each(ids, " AND ", &|n, id| format!("t.{id} = +l.k{n}")),
        );
        Ok(ChangeLog { name: log, select, column_count: columns.len(), id_columns: ids.join(", ") })
    }

    /// Stops counting rows against the limit. Returns the tracked tables with their change logs,
    /// and the views that were written.
    pub fn finish(
        self,
        db: &mut Connection,
        trial: &mut Trial,
    ) -> Result<(Vec<(ChangedTable, ChangeLog)>, RelatedDefinitions), ConnectorError> {
        let flags = FunctionFlags::SQLITE_UTF8;
        db.create_scalar_function(self.prefix.as_str(), 1, flags, |call| call.get::<u8>(0))?;
        // A virtual table writes shadow tables that are named after it. Leave those out.
        let is_shadow = |name: &String| {
            self.uncounted
                .iter()
                .any(|outer| name.strip_prefix(outer).is_some_and(|rest| rest.starts_with('_')))
        };
        trial.uncounted = self.uncounted.iter().filter(|name| !is_shadow(name)).cloned().collect();
        Ok((self.tables, self.related))
    }
}

impl ChangeLog {
    /// Passes each changed row to the collector, as a row of the table at `table_index`.
    pub fn read(
        &self,
        db: &Connection,
        table_index: usize,
        collector: &mut RowCollector,
    ) -> Result<(), ConnectorError> {
        let mut statement = db.prepare(&self.select)?;
        let mut rows = statement.raw_query();
        let middle = 2 + self.column_count;
        while let Some(row) = rows.next()? {
            let (state, is_there): (u8, bool) = (row.get(0)?, row.get(1)?);
            let before = (state != NEW).then(|| literals(row, 2..middle)).transpose()?;
            let after =
                is_there.then(|| literals(row, middle..middle + self.column_count)).transpose()?;
            if (state != COPIED || before != after) && (before.is_some() || after.is_some()) {
                collector.add_row(table_index, before.as_deref(), after.as_deref())?;
            }
        }
        Ok(())
    }
}
