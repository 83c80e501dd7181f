//! Reads the definitions of tables and views from SQLite's catalogue.

use countersign_core::resource::sql::{
    AUTO_ID_DEFAULT, ColumnDefinition, RelationDefinition, RelationKind, Trigger,
    sqlite_computed_formula,
};
use rusqlite::{Connection, OptionalExtension, Result};

use crate::sql::trial::{ChangedTable, SchemaDefinitions, quote_identifier};

/// What a name refers to in the database.
pub(super) enum SchemaObject {
    Table(Box<SqliteTable>),
    Virtual,
    View(RelationDefinition),
    Nothing,
}

/// An ordinary table, and how to identify its rows.
pub(super) struct SqliteTable {
    pub table: ChangedTable,
    /// The columns that identify a row: the rowid, or else the primary key.
    pub ids: Vec<String>,
}

/// Returns the definition of every table and view.
pub(super) fn definitions(db: &Connection) -> Result<SchemaDefinitions> {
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

/// Returns a table's columns. Computed columns come last, because an `INSERT` that names no columns
/// gives values only to the others.
fn columns(db: &Connection, table: &str) -> Result<Vec<ColumnInfo>> {
    let select = "SELECT name, dflt_value, pk > 0, upper(type) = 'INTEGER', hidden > 0 \
        FROM pragma_table_xinfo(?1, 'main') ORDER BY hidden > 0, cid";
    let column = |row: &rusqlite::Row<'_>| {
        let (name, default, is_key, is_integer, is_computed) = row.try_into()?;
        Ok(ColumnInfo { name, default, is_key, is_integer, is_computed })
    };
    db.prepare(select)?.query_map([table], column)?.collect()
}

/// Looks up a table or a view by name, ignoring case.
pub(super) fn find(db: &Connection, name: &str) -> Result<SchemaObject> {
    let select = "SELECT name, type, wr FROM pragma_table_list WHERE schema = 'main' AND name = ?1 COLLATE NOCASE";
    let found: Option<(String, String, bool)> =
        db.query_row(select, [name], |row| row.try_into()).optional()?;
    let Some((name, kind, has_no_rowid)) = found else { return Ok(SchemaObject::Nothing) };
    if kind != "table" && kind != "view" {
        return Ok(SchemaObject::Virtual);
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
    let key_may_be_rowid = !has_no_rowid && keys().count() == 1;
    let define = |column: &ColumnInfo| ColumnDefinition {
        name: column.name.clone(),
        default: match column {
            ColumnInfo { is_computed: true, name, .. } => {
                of_kind("table").find_map(|statement| sqlite_computed_formula(statement, name))
            }
            ColumnInfo { is_key: true, is_integer: true, .. } if key_may_be_rowid => {
                Some(AUTO_ID_DEFAULT.to_owned())
            }
            _ => column.default.clone(),
        },
        is_computed: column.is_computed,
    };
    let definition = RelationDefinition {
        bare_name: name.to_lowercase(),
        columns: columns.iter().map(define).collect(),
        triggers: of_kind("trigger").map(Trigger::parse_sqlite).collect(),
        ..RelationDefinition::default()
    };
    if kind == "view" {
        // A view can be written only through its triggers, so its query does not matter.
        return Ok(SchemaObject::View(RelationDefinition {
            kind: RelationKind::View(String::new()),
            ..definition
        }));
    }

    let is_free = |id: &&str| columns.iter().all(|column| !column.name.eq_ignore_ascii_case(id));
    let ids = match ["_rowid_", "rowid", "oid"].into_iter().find(is_free).filter(|_| !has_no_rowid)
    {
        Some(id) => vec![id.to_owned()],
        None => keys().map(|column| quote_identifier(&column.name)).collect(),
    };
    let table = ChangedTable {
        name: name.to_ascii_lowercase(),
        sql: format!("main.{}", quote_identifier(&name)),
        definition,
        is_key: columns.iter().map(|column| column.is_key).collect(),
        schema: texts.into_iter().map(|(_, text)| text + ";\n").collect(),
    };
    Ok(SchemaObject::Table(Box::new(SqliteTable { table, ids })))
}

/// Returns whether `text` contains the word `REPLACE`, other than as a function call.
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
