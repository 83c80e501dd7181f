//! Lets sqlx run statements on this crate's [`Connection`] and [`Pool`].

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use sqlx::any::{AnyRow, AnyStatement, AnyTypeInfo};
use sqlx::{Any, Execute, Executor, SqlStr};

use crate::connection::{Connection, ResultStream};
use crate::pool::Pool;

/// Returns the first row. Reads all of `results`, so that the statement has finished on return.
async fn first_row(mut results: ResultStream<'_>) -> sqlx::Result<Option<AnyRow>> {
    let mut first = None;
    while let Some(result) = results.try_next().await? {
        first = first.or(result.right());
    }
    Ok(first)
}

/// Implements [`Executor`] for a reference to a type that has the methods `run_statement` and
/// `prepare_statement`.
macro_rules! impl_executor {
    ($reference:ty) => {
        impl<'c> Executor<'c> for $reference {
            type Database = Any;

            fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> ResultStream<'e>
            where
                'c: 'e,
                E: 'q + Execute<'q, Any>,
            {
                self.run_statement(query)
            }

            fn fetch_optional<'e, 'q: 'e, E>(
                self,
                query: E,
            ) -> BoxFuture<'e, sqlx::Result<Option<AnyRow>>>
            where
                'c: 'e,
                E: 'q + Execute<'q, Any>,
            {
                first_row(self.run_statement(query)).boxed()
            }

            fn prepare_with<'e>(
                self,
                sql: SqlStr,
                parameters: &'e [AnyTypeInfo],
            ) -> BoxFuture<'e, sqlx::Result<AnyStatement>>
            where
                'c: 'e,
            {
                self.prepare_statement(sql, parameters)
            }
        }
    };
}

impl_executor!(&'c mut Connection);
impl_executor!(&'_ Pool);
