//! Sees which rows change, through temporary triggers that only this connection has.
//!
//! Each table gets a log, with one entry for each row that is written: where the row is now, and
//! what it held at first. A row that is written twice therefore counts once.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::guard::Guard;
use super::schema::{self, Found, Located};
use super::value::literals;
use crate::connector::Fault;
use crate::connector::sql::tally::Tally;
use crate::connector::sql::trial::{Script, Step, Surroundings, Table, Trial, quoted, too_many};
use crate::random;

/// An entry's state.
const NEW: u8 = 0;
const WRITTEN: u8 = 1;
/// `REPLACE` deletes rows and fires no trigger, so there every row is noted first.
const COPIED: u8 = 2;

pub(super) struct Captures {
    pub guard: Guard,
    /// Starts the name of everything that is made here.
    own: String,
    may_replace: bool,
    /// In lower case.
    seen: BTreeSet<String>,
    tables: Vec<(Table, Log)>,
    around: Surroundings,
    uncounted: Vec<String>,
}

pub(super) struct Log {
    name: String,
    select: String,
    width: usize,
    ids: String,
}

impl Captures {
    pub fn new(db: &mut Connection, script: &Script, limit: u64) -> Result<Self, Fault> {
        let own = format!("countersign_{}", hex::encode(random::salt()));
        let entries = AtomicU64::new(0);
        db.create_scalar_function(
            own.as_str(),
            1,
            FunctionFlags::SQLITE_UTF8,
            move |call| match (entries.fetch_add(1, Ordering::Relaxed) < limit, too_many(limit)) {
                (false, Fault::Failed(why)) => Err(rusqlite::Error::UserFunctionError(why.into())),
                _ => call.get::<u8>(0),
            },
        )?;
        let replaces = |step: &Step| matches!(step, Step::Run(sql) if script.undoes.is_none() && schema::may_replace(sql));
        Ok(Self {
            may_replace: script.steps.iter().any(replaces) || schema::has_replacing_trigger(db)?,
            guard: Guard::new(db, own.clone())?,
            own,
            // What these lose is counted as a whole.
            seen: script.outline.losses.iter().map(|(name, _)| name.bare.clone()).collect(),
            tables: Vec::new(),
            around: Surroundings::default(),
            uncounted: Vec::new(),
        })
    }

    /// Starts to follow the tables that the statement which was just compiled may write.
    pub fn follow(&mut self, db: &Connection) -> Result<(), Fault> {
        self.guard.take_written().iter().try_for_each(|name| self.follow_table(db, name))
    }

    fn follow_table(&mut self, db: &Connection, name: &str) -> Result<(), Fault> {
        if self.seen.contains(&name.to_lowercase()) {
            return Ok(());
        }
        match schema::find(db, name)? {
            Found::Nothing => return Ok(()),
            Found::View(definition) => self.around.relations.push(definition),
            Found::Virtual => self.uncounted.push(name.to_ascii_lowercase()),
            Found::Table(located) => {
                let log = self.start_log(db, &located)?;
                self.tables.push((located.table, log));
            }
        }
        self.seen.insert(name.to_lowercase());
        Ok(())
    }

    /// Notes every row of a table that was made with them.
    pub fn take_as_new(&mut self, db: &Connection, bare: &str) -> Result<(), Fault> {
        self.follow_table(db, bare)?;
        for (table, Log { name, ids, .. }) in
            self.tables.iter().filter(|(table, _)| table.definition.bare == bare)
        {
            let (own, table) = (&self.own, &table.sql);
            db.execute_batch(&format!("DELETE FROM {name}; INSERT INTO {name} (state, k0) SELECT {own}({NEW}), {ids} FROM {table}"))?;
        }
        Ok(())
    }

    fn start_log(&self, db: &Connection, Located { table, ids }: &Located) -> Result<Log, Fault> {
        let (own, target, log) =
            (&self.own, &table.sql, format!("{}_{}", self.own, self.tables.len()));
        let columns: Vec<_> =
            table.definition.columns.iter().map(|column| quoted(&column.name)).collect();
        let each = |names: &[String], with: &str, spell: &dyn Fn(usize, &String) -> String| {
            names.iter().enumerate().map(|(n, name)| spell(n, name)).collect::<Vec<_>>().join(with)
        };
        let of =
            |row: &str, names: &[String]| each(names, ", ", &|_, name| format!("{row}.{name}"));
        // The plus keeps a column's affinity from standing in the way of the index.
        let at = |row: &str| each(ids, " AND ", &|n, id| format!("k{n} = +{row}.{id}"));
        let (keys, values) = (
            each(ids, ", ", &|n, _| format!("k{n}")),
            each(&columns, ", ", &|n, _| format!("c{n}")),
        );
        let (at_old, at_new, old_ids, new_ids) =
            (at("OLD"), at("NEW"), of("OLD", ids), of("NEW", ids));
        let note = format!(
            "WHEN NOT EXISTS (SELECT 1 FROM {log} WHERE {at_old}) \
             BEGIN INSERT INTO {log} VALUES ({own}({WRITTEN}), {old_ids}, {}); END",
            of("OLD", &columns)
        );
        let is_copied = self.may_replace || schema::may_replace(&table.schema);
        // Without `REPLACE`, an entry at the new place comes from the row's own cascade onto itself.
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
                 INSERT INTO {log} (state, {keys}) VALUES ({own}({NEW}), {new_ids});
             END",
            of("t", ids),
            of("t", &columns),
            each(ids, " OR ", &|_, id| format!("OLD.{id} IS NOT NEW.{id} COLLATE BINARY")),
            is_copied_number = u8::from(is_copied),
        ))?;
        let select = format!(
            "SELECT l.state, t.{} IS NOT NULL, {}, {} FROM {log} AS l LEFT JOIN {target} AS t ON {} ORDER BY l.rowid",
            ids.first().ok_or_else(|| Fault::failed("a table's rows cannot be told apart"))?,
            each(&columns, ", ", &|n, _| format!("l.c{n}")),
            of("t", &columns),
            each(ids, " AND ", &|n, id| format!("t.{id} = +l.k{n}")),
        );
        Ok(Log { name: log, select, width: columns.len(), ids: ids.join(", ") })
    }

    /// Stops counting rows against the limit, and returns what was followed.
    pub fn finish(
        self,
        db: &mut Connection,
        trial: &mut Trial,
    ) -> Result<(Vec<(Table, Log)>, Surroundings), Fault> {
        let flags = FunctionFlags::SQLITE_UTF8;
        db.create_scalar_function(self.own.as_str(), 1, flags, |call| call.get::<u8>(0))?;
        // A virtual table writes tables of its own, which are named after it.
        let is_inner = |name: &String| {
            self.uncounted
                .iter()
                .any(|outer| name.strip_prefix(outer).is_some_and(|it| it.starts_with('_')))
        };
        trial.uncounted = self.uncounted.iter().filter(|name| !is_inner(name)).cloned().collect();
        Ok((self.tables, self.around))
    }
}

impl Log {
    pub fn read(&self, db: &Connection, place: usize, tally: &mut Tally) -> Result<(), Fault> {
        let mut statement = db.prepare(&self.select)?;
        let (mut rows, middle) = (statement.raw_query(), 2 + self.width);
        while let Some(row) = rows.next()? {
            let (state, is_there): (u8, bool) = (row.get(0)?, row.get(1)?);
            let before = (state != NEW).then(|| literals(row, 2..middle)).transpose()?;
            let after = is_there.then(|| literals(row, middle..middle + self.width)).transpose()?;
            if (state != COPIED || before != after) && (before.is_some() || after.is_some()) {
                tally.row(place, before.as_deref(), after.as_deref())?;
            }
        }
        Ok(())
    }
}
