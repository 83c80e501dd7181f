//! What SQLite's catalogue says of its tables.

use countersign_core::resource::sql::{
    ColumnDefinition, Definition, NEXT_ID, RelationKind, Trigger, sqlite_formula,
};
use rusqlite::{Connection, OptionalExtension, Result};

use crate::connector::sql::trial::{Schema, Table, quoted};

pub(super) enum Found {
    Table(Box<Located>),
    Virtual,
    View(Definition),
    Nothing,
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

struct ColumnInfo {
    name: String,
    default: Option<String>,
    is_key: bool,
    is_integer: bool,
    is_computed: bool,
}

/// Computed columns come last, since a statement that names no columns gives values to the others.
fn columns(db: &Connection, table: &str) -> Result<Vec<ColumnInfo>> {
    let select = "SELECT name, dflt_value, pk > 0, upper(type) = 'INTEGER', hidden > 0 \
        FROM pragma_table_xinfo(?1, 'main') ORDER BY hidden > 0, cid";
    let column = |row: &rusqlite::Row<'_>| {
        let (name, default, is_key, is_integer, is_computed) = row.try_into()?;
        Ok(ColumnInfo { name, default, is_key, is_integer, is_computed })
    };
    db.prepare(select)?.query_map([table], column)?.collect()
}

pub(super) fn find(db: &Connection, name: &str) -> Result<Found> {
    let select = "SELECT name, type, wr FROM pragma_table_list WHERE schema = 'main' AND name = ?1 COLLATE NOCASE";
    let found: Option<(String, String, bool)> =
        db.query_row(select, [name], |row| row.try_into()).optional()?;
    let Some((name, kind, has_no_rowid)) = found else { return Ok(Found::Nothing) };
    if kind != "table" && kind != "view" {
        return Ok(Found::Virtual);
    }

    let select = "SELECT type, sql FROM main.sqlite_master \
        WHERE tbl_name = ?1 COLLATE NOCASE AND sql IS NOT NULL ORDER BY name";
    let texts: Vec<(String, String)> =
        db.prepare(select)?.query_map([&name], |row| row.try_into())?.collect::<Result<_>>()?;
    let of_kind = |wanted: &'static str| {
        texts.iter().filter(move |(kind, _)| kind == wanted).map(|(_, text)| text.as_str())
    };
    let columns = columns(db, &name)?;
    let keys = || columns.iter().filter(|column| column.is_key);
    let numbers_rows = !has_no_rowid && keys().count() == 1;
    let define = |column: &ColumnInfo| ColumnDefinition {
        name: column.name.clone(),
        default: match column {
            ColumnInfo { is_computed: true, name, .. } => {
                of_kind("table").find_map(|statement| sqlite_formula(statement, name))
            }
            ColumnInfo { is_key: true, is_integer: true, .. } if numbers_rows => {
                Some(NEXT_ID.to_owned())
            }
            _ => column.default.clone(),
        },
        is_computed: column.is_computed,
    };
    let definition = Definition {
        bare: name.to_lowercase(),
        columns: columns.iter().map(define).collect(),
        triggers: of_kind("trigger").map(Trigger::of_sqlite).collect(),
        ..Definition::default()
    };
    if kind == "view" {
        // Only its triggers can write to a view, so its query does not matter.
        return Ok(Found::View(Definition {
            kind: RelationKind::View(String::new()),
            ..definition
        }));
    }

    let is_free = |id: &&str| columns.iter().all(|column| !column.name.eq_ignore_ascii_case(id));
    let ids = match ["_rowid_", "rowid", "oid"].into_iter().find(is_free).filter(|_| !has_no_rowid)
    {
        Some(id) => vec![id.to_owned()],
        None => keys().map(|column| quoted(&column.name)).collect(),
    };
    let table = Table {
        name: name.to_ascii_lowercase(),
        sql: format!("main.{}", quoted(&name)),
        definition,
        is_key: columns.iter().map(|column| column.is_key).collect(),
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
