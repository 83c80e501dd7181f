//! A real target for each connector.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{Call, Target, VALUES};
use crate::harness::mcp::install_upstream;
use crate::harness::{Agent, Db, MockService, TargetDatabase, TestGate, git};

pub struct Files;

impl Target for Files {
    const POLICY: &str = "[tools.repo_write]\nclass = 'irreversible_write'";

    fn configure(&self, _: &Path) -> String {
        String::new()
    }

    fn call(&self, _: &TestGate, value: &'static str) -> Call {
        Call::new("repo_write", json!({ "path": "cell", "content": value }), value)
    }

    async fn read(&self, gate: &TestGate) -> String {
        gate.read("cell")
    }

    async fn write(&self, gate: &TestGate, value: &str) {
        gate.write("cell", value);
    }
}

pub struct Sql {
    database: TargetDatabase,
    /// A condition that holds half of the time.
    coin_toss: &'static str,
}

impl Sql {
    pub async fn new(db: Db) -> Self {
        let schema = "CREATE TABLE cells (id INTEGER PRIMARY KEY, content TEXT); \
            INSERT INTO cells VALUES (1, NULL)";
        let coin_toss = if db == Db::Sqlite { "random() < 0" } else { "random() < 0.5" };
        Self { database: TargetDatabase::new(db, schema).await, coin_toss }
    }
}

impl Target for Sql {
    fn configure(&self, _: &Path) -> String {
        format!("[connectors.crm]\nkind = 'sql'\nurl = '{}'", self.database.url)
    }

    fn call(&self, _: &TestGate, value: &'static str) -> Call {
        let sql = format!("UPDATE cells SET content = '{value}'");
        Call::new("crm_execute", json!({ "sql": sql }), value)
    }

    /// The value is random, so the commit may write another value than the card shows.
    fn hard_to_measure_call(&self, _: &TestGate) -> Option<Call> {
        let [_, one, other] = VALUES;
        let choice = format!("CASE WHEN {} THEN '{one}' ELSE '{other}' END", self.coin_toss);
        let args = json!({ "sql": format!("UPDATE cells SET content = {choice}") });
        Some(Call { tool: "crm_execute", args, value: None, may_be_blocked: true })
    }

    async fn read(&self, _: &TestGate) -> String {
        self.database.query_column("SELECT content FROM cells").await.remove(0)
    }

    async fn write(&self, _: &TestGate, value: &str) {
        self.database.execute(&format!("UPDATE cells SET content = '{value}'")).await;
    }
}

pub struct Http(MockService);

impl Http {
    pub async fn new() -> Self {
        Self(MockService::start().await)
    }
}

impl Target for Http {
    fn configure(&self, _: &Path) -> String {
        format!(
            "[connectors.shop]\nkind = 'http'\nurl = '{}/api'\n[connectors.shop.tools.change]\n\
             method = 'PATCH'\npath = '/orders/7'\nschema = {{}}\nrecord = '/receipts/{{action}}'",
            self.0.url
        )
    }

    fn call(&self, _: &TestGate, value: &'static str) -> Call {
        Call::new("shop_change", json!({ "status": value }), value)
    }

    async fn read(&self, _: &TestGate) -> String {
        self.0.shop.lock().unwrap().order["status"].as_str().unwrap().to_owned()
    }

    async fn write(&self, _: &TestGate, value: &str) {
        let mut shop = self.0.shop.lock().unwrap();
        shop.order["status"] = value.into();
        shop.version += 1;
    }
}

/// The value is the one file of the remote's branch. The agent's repository has a tag for each.
pub struct Git;

impl Git {
    /// A value whose commit the agent has without its history.
    const SHALLOW: &str = "value-9";

    fn commit(folder: &Path, value: &str) {
        fs::write(folder.join("cell"), value).unwrap();
        git(folder, "add cell");
        git(folder, "commit -m Change");
        git(folder, &format!("tag {value}"));
    }
}

impl Target for Git {
    fn configure(&self, folder: &Path) -> String {
        let (work, elsewhere) = (folder.join("work"), folder.join("elsewhere"));
        for repository in ["--bare origin.git", "work", "elsewhere"] {
            git(folder, &format!("init -b main {repository}"));
        }
        VALUES.iter().for_each(|value| Self::commit(&work, value));
        ["value-8", Self::SHALLOW].iter().for_each(|value| Self::commit(&elsewhere, value));
        git(
            &work,
            &format!("fetch --depth 1 file://{} tag {}", elsewhere.display(), Self::SHALLOW),
        );
        "[connectors.app]\nkind = 'git'\nrepository = 'work'\nremote = 'origin.git'".to_owned()
    }

    fn call(&self, gate: &TestGate, value: &'static str) -> Call {
        git(&gate.folder.path().join("work"), &format!("branch --force cell {value}"));
        Call::new("app_push", json!({ "branch": "cell", "force": true }), value)
    }

    fn hard_to_measure_call(&self, gate: &TestGate) -> Option<Call> {
        Some(Call { may_be_blocked: true, ..self.call(gate, Self::SHALLOW) })
    }

    async fn read(&self, gate: &TestGate) -> String {
        git(&gate.folder.path().join("origin.git"), "show cell:cell")
    }

    async fn write(&self, gate: &TestGate, value: &str) {
        let push = format!("push --force ../origin.git {value}:refs/heads/cell");
        git(&gate.folder.path().join("work"), &push);
    }
}

/// A file that an upstream server writes.
pub struct Mcp(TempDir);

impl Mcp {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("cell")
    }
}

impl Target for Mcp {
    const HAS_RECORD: bool = false;
    const POLICY: &str = "[tools.up_write]\nclass = 'irreversible_write'\n\
        resources = { path = 'file' }\npreview = { file = 'path', content = 'content' }";

    fn configure(&self, folder: &Path) -> String {
        install_upstream(folder).replace("2s", "60s")
    }

    fn call(&self, _: &TestGate, value: &'static str) -> Call {
        Call::new("up_write", json!({ "path": self.file(), "content": value }), value)
    }

    async fn read(&self, _: &TestGate) -> String {
        fs::read_to_string(self.file()).unwrap()
    }

    async fn write(&self, _: &TestGate, value: &str) {
        fs::write(self.file(), value).unwrap();
    }
}

/// A role's own file. Only an agent of that role can reach it.
#[derive(Default)]
pub struct Store(OnceCell<Agent>);

impl Store {
    async fn outsider(&self, gate: &TestGate) -> &Agent {
        self.0.get_or_init(|| gate.agent("outsider", "coder")).await
    }
}

impl Target for Store {
    const POLICY: &str = "[tools.team_write]\nclass = 'irreversible_write'";

    fn configure(&self, _: &Path) -> String {
        "[connectors.team]\nkind = 'store'".to_owned()
    }

    fn call(&self, _: &TestGate, value: &'static str) -> Call {
        Call::new("team_write", json!({ "path": "cell", "content": value }), value)
    }

    async fn read(&self, gate: &TestGate) -> String {
        let read = self.outsider(gate).await.propose("team_read", json!({ "path": "cell" })).await;
        read.assert_status("succeeded")["result"]["content"].as_str().unwrap().to_owned()
    }

    async fn write(&self, gate: &TestGate, value: &str) {
        let (key, args) =
            (rand::random::<u64>().to_string(), json!({ "path": "cell", "content": value }));
        self.outsider(gate)
            .await
            .propose_with_key(&key, "team_write", args)
            .await
            .assert_status("succeeded");
    }
}
