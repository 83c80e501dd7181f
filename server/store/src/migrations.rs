//! The versions of the schema, and the migrations between them.

use std::time::Duration;

use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, Executor};

use crate::connection::with_timeout;
use crate::dialect::Dialect;
use crate::{Error, LONG_TIMEOUT, Result};

/// The migrations, in order. Only append to this list: a released migration never changes. A
/// schema's version is the number of migrations that it has had.
pub(crate) const MIGRATIONS: &[(&str, &str)] = &[
    ("gate", include_str!("../../../migrations/0001_gate.sql")),
    ("former powers", include_str!("../../../migrations/0002_former_powers.sql")),
    ("secrets", include_str!("../../../migrations/0003_secrets.sql")),
];

/// Returns the version of the database's schema, which is 0 if it has no tables yet.
pub(crate) async fn load_version(
    raw: &mut AnyConnection,
    dialect: Dialect,
    timeout: Duration,
) -> Result<usize> {
    let reading = async {
        if raw.fetch_all(dialect.find_migrations_table()).await?.is_empty() {
            return Ok(0);
        }
        Ok(raw.fetch_all("SELECT version FROM _sqlx_migrations").await?.len())
    };
    let version = with_timeout(timeout, reading).await?;
    if version > MIGRATIONS.len() {
        return Err(Error::Database(
            "a newer release has changed the schema; run that release".to_owned(),
        ));
    }
    Ok(version)
}

/// Verifies the migrations that the database has had, and applies the rest up to version `target`.
pub(crate) async fn migrate(
    raw: &mut AnyConnection,
    dialect: Dialect,
    target: usize,
) -> Result<()> {
    let migrations = MIGRATIONS.iter().take(target).zip(1..).map(|((name, sql), version)| {
        Migration::new(
            version,
            (*name).into(),
            MigrationType::Simple,
            dialect.translate_migration(sql),
            false,
        )
    });
    let migrator = Migrator::with_migrations(migrations.collect());
    let running = async {
        migrator.run_direct(None, raw, false).await.map_err(|error| match error {
            MigrateError::Execute(error) => error,
            error => error.into(),
        })
    };
    Ok(with_timeout(LONG_TIMEOUT, running).await?)
}

/// Returns the names of the tables that the first `version` migrations create.
pub(crate) fn table_names(version: usize) -> Vec<&'static str> {
    let definitions =
        MIGRATIONS.iter().take(version).flat_map(|(_, sql)| sql.split("CREATE TABLE ").skip(1));
    definitions.filter_map(|definition| definition.split(' ').next()).collect()
}
