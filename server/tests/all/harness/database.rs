//! A target database for the `sql` connector, separate from the gate's own.

use std::path::Path;

use serde_json::json;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};
use tempfile::TempDir;

use super::{Agent, Browser, Db, Reply, TestGate, postgres_server, unique_name};

/// A new database that belongs to one test.
pub struct TargetDatabase {
    pub url: String,
    _folder: TempDir,
}

impl TargetDatabase {
    /// Creates the database, and runs the statements in `schema`.
    pub async fn new(db: Db, schema: &str) -> Self {
        sqlx::any::install_default_drivers();
        let folder = tempfile::tempdir().unwrap();
        let url = match db {
            Db::Sqlite => {
                std::fs::write(folder.path().join("crm.db"), "").unwrap();
                format!("sqlite:{}", folder.path().join("crm.db").display())
            }
            Db::Postgres => {
                let (server, name) = (postgres_server(), unique_name(&folder));
                let create = AssertSqlSafe(format!("CREATE DATABASE {name}"));
                AnyConnection::connect(&server).await.unwrap().execute(create).await.unwrap();
                format!("{server}&dbname={name}")
            }
        };
        let database = Self { url, _folder: folder };
        database.execute(schema).await;
        database
    }

    pub async fn connection(&self) -> AnyConnection {
        AnyConnection::connect(&self.url).await.unwrap()
    }

    /// Runs SQL directly, without the gate.
    pub async fn execute(&self, sql: &str) {
        let result = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection().await).await;
        result.unwrap_or_else(|error| panic!("{error}: {sql}"));
    }

    /// Returns the first column of each row, which must be text.
    pub async fn query_column(&self, select: &str) -> Vec<String> {
        let query = sqlx::query_scalar(AssertSqlSafe(select));
        query.fetch_all(&mut self.connection().await).await.unwrap()
    }

    /// Returns the number of rows in `SELECT … FROM {from}`.
    pub async fn count(&self, from: &str) -> usize {
        self.query_column(&format!("SELECT 'x' FROM {from}")).await.len()
    }
}

/// A gate with an agent, an admin and the connector `crm`, whose target is the same kind of
/// database as the gate's own.
pub struct SqlFixture {
    pub gate: TestGate,
    pub crm: TargetDatabase,
    pub agent: Agent,
    pub admin: Browser,
}

impl SqlFixture {
    pub async fn new(db: Db, schema: &str, policy: &str, settings: &str) -> Self {
        let crm = TargetDatabase::new(db, schema).await;
        let connector =
            |_: &Path| format!("[connectors.crm]\nkind = 'sql'\nurl = '{}'\n{settings}", crm.url);
        let gate = TestGate::with_connectors(db, policy, connector).await;
        let (agent, admin) = gate.coder_and_admin().await;
        Self { gate, crm, agent, admin }
    }

    pub async fn propose(&self, sql: &str) -> Reply {
        self.agent.propose("crm_execute", json!({ "sql": sql })).await
    }

    pub async fn query(&self, sql: &str) -> Reply {
        self.agent.propose("crm_query", json!({ "sql": sql })).await
    }

    /// Approves `action` as the admin, and commits it as the agent.
    pub async fn sign_and_commit(&self, action: &Reply) -> Reply {
        assert_eq!(action["status"], "needs_approval", "{}", action.text);
        self.admin.approve(action).await.assert_ok();
        self.agent.commit(action).await
    }
}
