//! Our types from the few column types that both databases carry alike.

use std::str::FromStr;

use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;
use uuid::Uuid;

use crate::{Error, Result};

pub(crate) trait Columns {
    fn bytes<const N: usize>(&self, column: &str) -> Result<[u8; N]>;
    fn word<T: FromStr>(&self, column: &str) -> Result<T>;
    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T>;

    fn uuid(&self, column: &str) -> Result<Uuid> {
        self.bytes(column).map(Uuid::from_bytes)
    }
}

impl Columns for AnyRow {
    fn bytes<const N: usize>(&self, column: &str) -> Result<[u8; N]> {
        self.try_get::<&[u8], _>(column)?.try_into().map_err(|_| unreadable(column))
    }

    fn word<T: FromStr>(&self, column: &str) -> Result<T> {
        self.try_get::<String, _>(column)?.parse().map_err(|_| unreadable(column))
    }

    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(&self.try_get::<String, _>(column)?).map_err(|_| unreadable(column))
    }
}

pub(crate) fn unreadable(column: &str) -> Error {
    Error::Database(format!("the column `{column}` holds a value that the gate did not write"))
}

pub(crate) fn blob(id: &Uuid) -> &[u8] {
    id.as_bytes()
}

/// For `IN (…)`.
pub(crate) fn listed(numbers: impl IntoIterator<Item = impl Into<i128>>) -> String {
    numbers.into_iter().map(|number| number.into().to_string()).collect::<Vec<_>>().join(",")
}
