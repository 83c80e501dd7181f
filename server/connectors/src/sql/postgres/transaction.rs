//! Ends the open transaction of a trial on PostgreSQL, by a commit or a rollback.

use std::time::Duration;

use async_trait::async_trait;
use sqlx::{Connection, PgConnection};
use tokio::time::timeout;

use super::measure::run_script;
use super::{CONNECT_TIMEOUT, execute_batch};
use crate::sql::trial::{OpenTransaction, SqlScript, UNDO_TRIAL_TIMEOUT};
use crate::{ConnectorError, Outcome};

/// The open transaction of a trial.
pub(super) struct PostgresTransaction {
    pub db: PgConnection,
    pub id: String,
    pub commit_timeout: Duration,
}

#[async_trait]
impl OpenTransaction for PostgresTransaction {
    fn id(&self) -> String {
        self.id.clone()
    }

    async fn roll_back(mut self: Box<Self>) {
        drop(timeout(CONNECT_TIMEOUT, execute_batch(&mut self.db, "ROLLBACK")).await);
        drop(self.db.close().await);
    }

    async fn end_preview(
        mut self: Box<Self>,
        undos: Vec<SqlScript>,
    ) -> Result<Option<ConnectorError>, ConnectorError> {
        // On a time-out the connection is dropped, which makes the database stop and roll back.
        let Ok(undo_error) = timeout(UNDO_TRIAL_TIMEOUT, try_undos(&mut self.db, &undos)).await
        else {
            return Ok(None);
        };
        self.roll_back().await;
        undo_error
    }

    async fn commit(mut self: Box<Self>) -> Result<(), Outcome> {
        let lost = || Outcome::Unknown("the database did not answer the commit".to_owned());
        let committing = sqlx::raw_sql("COMMIT").execute(&mut self.db);
        match timeout(self.commit_timeout, committing).await.map_err(|_| lost())? {
            Ok(_) => {
                drop(self.db.close().await);
                Ok(())
            }
            // Only a constraint violation (class 23) or a conflict (class 40) is certain to have
            // been rolled back.
            Err(error) => match error.as_database_error().and_then(|cause| cause.code()) {
                Some(code) if code.starts_with("23") || code.starts_with("40") => {
                    Err(ConnectorError::from(error).into())
                }
                _ => Err(lost()),
            },
        }
    }
}

/// Tries `undos` in order until one works. Returns the first one's error if none does.
async fn try_undos(
    db: &mut PgConnection,
    undos: &[SqlScript],
) -> Result<Option<ConnectorError>, ConnectorError> {
    let mut first_error = None;
    for undo in undos {
        execute_batch(
            db,
            "SAVEPOINT undo; SET LOCAL row_security TO DEFAULT; SET LOCAL lock_timeout = 0",
        )
        .await?;
        let tried = async {
            run_script(db, undo).await?;
            execute_batch(db, "SET CONSTRAINTS ALL IMMEDIATE").await
        };
        match tried.await {
            Ok(()) => return Ok(None),
            Err(error) => first_error = first_error.or(Some(error)),
        }
        execute_batch(db, "ROLLBACK TO undo").await?;
    }
    Ok(first_error)
}
