//! What SQLite's catalogue says of its tables.

use countersign_core::resource::sql::{Definition, NEXT_ID};
use rusqlite::{Connection, OptionalExtension, Result};

use crate::connector::sql::trial::{Schema, Table, quoted};

pub(super) enum Found {
    Table(Box<Located>),
    Virtual,
    /// A view, or nothing.
    Other,
}

pub(super) struct Located {
    pub table: Table,
    /// What tells its rows apart: the rowid, or else its key.
    pub ids: Vec<String>,
}

pub(super) fn all(db: &Connection) -> Result<Schema> {
    let select = "SELECT lower(tbl_name), group_concat(sql || ';' || char(10), '' ORDER BY type <> 'table', name) \
        FROM main.sqlite_master WHERE sql IS NOT NULL AND tbl_name NOT GLOB 'sqlite_*' GROUP BY 1";
    db.prepare(select)?.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
}

pub(super) fn find(db: &Connection, name: &str) -> Result<Found> {
    let select = "SELECT name, type, wr FROM pragma_table_list WHERE schema = 'main' AND name = ?1 COLLATE NOCASE";
    let found = db.query_row(select, [name], |row| row.try_into()).optional()?;
    let (name, has_no_rowid) = match found {
        Some::<(String, String, bool)>((name, kind, has_no_rowid)) if kind == "table" => {
            (name, has_no_rowid)
        }
        Some((_, kind, _)) if kind != "view" => return Ok(Found::Virtual),
        _ => return Ok(Found::Other),
    };

    let select = "SELECT name, dflt_value, pk > 0, upper(type) = 'INTEGER' FROM pragma_table_info(?1, 'main')";
    let columns: Vec<(String, Option<String>, bool, bool)> =
        db.prepare(select)?.query_map([&name], |row| row.try_into())?.collect::<Result<_>>()?;
    let keys = || columns.iter().filter(|(_, _, is_key, _)| *is_key);
    let is_free = |id: &&str| columns.iter().all(|(name, ..)| !name.eq_ignore_ascii_case(id));
    let ids = match ["_rowid_", "rowid", "oid"].into_iter().find(is_free).filter(|_| !has_no_rowid)
    {
        Some(id) => vec![id.to_owned()],
        None => keys().map(|(name, ..)| quoted(name)).collect(),
    };
    let numbers_rows = !has_no_rowid && keys().count() == 1;
    let column = |(name, default, is_key, is_integer): &(String, Option<String>, bool, bool)| {
        (
            name.clone(),
            if numbers_rows && *is_key && *is_integer {
                Some(NEXT_ID.to_owned())
            } else {
                default.clone()
            },
        )
    };

    let select = "SELECT type = 'trigger', sql FROM main.sqlite_master \
        WHERE tbl_name = ?1 COLLATE NOCASE AND sql IS NOT NULL ORDER BY name";
    let texts: Vec<(bool, String)> =
        db.prepare(select)?.query_map([&name], |row| row.try_into())?.collect::<Result<_>>()?;
    let triggers =
        texts.iter().filter(|(is_trigger, _)| *is_trigger).map(|(_, text)| text.clone()).collect();
    let table = Table {
        name: name.to_ascii_lowercase(),
        sql: format!("main.{}", quoted(&name)),
        definition: Definition {
            bare: name.to_lowercase(),
            columns: columns.iter().map(column).collect(),
            triggers,
        },
        is_key: columns.iter().map(|(_, _, is_key, _)| *is_key).collect(),
        schema: texts.into_iter().map(|(_, text)| text + ";\n").collect(),
    };
    Ok(Found::Table(Box::new(Located { table, ids })))
}

/// Whether `REPLACE` is in `text` other than as the function.
pub(super) fn may_replace(text: &str) -> bool {
    text.to_ascii_lowercase()
        .split("replace")
        .skip(1)
        .any(|rest| !rest.trim_start().starts_with('('))
}

pub(super) fn has_replacing_trigger(db: &Connection) -> Result<bool> {
    let mut select = db.prepare(
        "SELECT sql FROM main.sqlite_master WHERE type = 'trigger' AND sql LIKE '%replace%'",
    )?;
    let texts: Vec<String> = select.query_map([], |row| row.get(0))?.collect::<Result<_>>()?;
    Ok(texts.iter().any(|text| may_replace(text)))
}
