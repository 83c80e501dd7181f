//! Converts between the gate's types and the few column types that SQLite and PostgreSQL have in
//! common.

use std::str::FromStr;

use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;
use uuid::Uuid;

use crate::{Error, Result};

/// Reads typed values from the columns of a row.
pub(crate) trait RowExt {
    fn get_bytes<const N: usize>(&self, column: &str) -> Result<[u8; N]>;
    fn get_parsed<T: FromStr>(&self, column: &str) -> Result<T>;
    fn get_json<T: DeserializeOwned>(&self, column: &str) -> Result<T>;

    fn get_uuid(&self, column: &str) -> Result<Uuid> {
        self.get_bytes(column).map(Uuid::from_bytes)
    }
}

impl RowExt for AnyRow {
    fn get_bytes<const N: usize>(&self, column: &str) -> Result<[u8; N]> {
        self.try_get::<&[u8], _>(column)?.try_into().map_err(|_| invalid_column(column))
    }

    fn get_parsed<T: FromStr>(&self, column: &str) -> Result<T> {
        self.try_get::<String, _>(column)?.parse().map_err(|_| invalid_column(column))
    }

    fn get_json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(&self.try_get::<String, _>(column)?)
            .map_err(|_| invalid_column(column))
    }
}

pub(crate) fn invalid_column(column: &str) -> Error {
    Error::Database(format!("the column `{column}` holds a value that the gate did not write"))
}

pub(crate) fn uuid_bytes(id: &Uuid) -> &[u8] {
    id.as_bytes()
}

/// Returns `numbers` separated by commas, for use in `IN (…)`.
pub(crate) fn comma_separated(numbers: impl IntoIterator<Item = impl Into<i128>>) -> String {
    numbers.into_iter().map(|number| number.into().to_string()).collect::<Vec<_>>().join(",")
}
