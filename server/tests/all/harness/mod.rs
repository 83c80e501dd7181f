//! The test harness. Each test gets a gate of its own, with a clock that the test controls.

mod agent;
mod browser;
mod database;
mod git;
pub mod hook;
pub mod mcp;
mod program;
mod service;

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use countersign::Server;
use countersign::config::Config;
use countersign_core::key::GateKey;
use countersign_gate::Gate;
use countersign_runtime::{Clock, ClockReading};
use countersign_types::team::{Permissions, PersonRow};
use countersign_types::view::Person;
use countersign_types::{PersonRole, Tenant};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub use self::agent::{Agent, Reply};
pub use self::browser::Browser;
pub use self::database::{SqlFixture, TargetDatabase};
pub use self::git::git;
pub use self::program::{CommandOutput, Program, ServerProcess};
pub use self::service::{MockService, RecordedRequest};

pub const POLICY: &str = include_str!("policy.toml");
pub const UPSTREAM_POLICY: &str = include_str!("upstream.toml");
/// Policy text to append: a validator that rejects any refund with the argument `doubtful`, and
/// that may be overruled.
pub const OVERRULABLE_VALIDATOR: &str = "[validators.doubt]\nrequire = '!has(args.doubtful)'\nfeedback = 'No'\n\
    [[routes]]\nname = 'doubt'\ntools = ['refund']\ncontrol = 'approve'\nvalidators = ['doubt']\noverrule = true";
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(60 * 60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The kind of database that a test runs on.
#[derive(Clone, Copy, PartialEq)]
pub enum Db {
    Sqlite,
    Postgres,
}

/// A gate that runs inside the test's process, with a temporary folder and a port of its own.
pub struct TestGate {
    pub url: String,
    pub folder: TempDir,
    db: Db,
    port: u16,
    /// The gate's clock, in milliseconds since the Unix epoch.
    time: Arc<AtomicI64>,
    /// The listening socket, which stays open across restarts so that no other test takes the port.
    socket: Option<TcpListener>,
    running: Option<RunningGate>,
    replicas: Vec<RunningGate>,
}

/// A gate, and the task that serves it.
struct RunningGate {
    gate: Gate,
    /// Dropping this sender stops the gate.
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl TestGate {
    pub async fn start(db: Db) -> Self {
        Self::with_policy(db, POLICY).await
    }

    pub async fn with_policy(db: Db, policy: &str) -> Self {
        Self::with_connectors(db, policy, |_| String::new()).await
    }

    /// Starts a gate. `connectors` may write files into the gate's folder, and returns text to
    /// append to the configuration.
    pub async fn with_connectors(
        db: Db,
        policy: &str,
        connectors: impl FnOnce(&Path) -> String,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = socket.local_addr().unwrap().port();
        let database = match db {
            Db::Sqlite => String::new(),
            Db::Postgres => format!("database = \"{}\"", new_schema(&folder).await),
        };
        let config = format!(
            "listen = \"127.0.0.1:{port}\"\n{database}\n\
             [connectors.repo]\nkind = \"files\"\nroot = \"repo\"\n\
             [tenants.acme]\ntools = [\"repo_*\", \"send_email\"]\n{}",
            connectors(folder.path())
        );
        fs::create_dir(folder.path().join("repo")).unwrap();
        fs::write(folder.path().join("countersign.toml"), config).unwrap();
        fs::write(folder.path().join("policy.toml"), policy).unwrap();
        let time = Arc::new(AtomicI64::new(Clock::system().now().0));
        let url = format!("http://localhost:{port}");
        let mut gate = Self {
            url,
            folder,
            db,
            port,
            time,
            socket: Some(socket),
            running: None,
            replicas: Vec::new(),
        };
        gate.restart().await;
        gate
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        let socket =
            self.socket.get_or_insert_with(|| TcpListener::bind(("127.0.0.1", self.port)).unwrap());
        let socket = socket.try_clone().unwrap();
        self.running = Some(self.serve(socket).await);
    }

    /// Starts a second gate on the same database, and returns its address.
    pub async fn replica(&mut self) -> String {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        self.replicas.push(self.serve(socket).await);
        url
    }

    async fn serve(&self, socket: TcpListener) -> RunningGate {
        // The clock advances by a millisecond each time it is read, so that ids keep their order.
        let time = Arc::clone(&self.time);
        let source =
            move || ClockReading { wall: time.fetch_add(1, Ordering::Relaxed), monotonic: 0 };
        let server = Server::prepare(&self.config(), Clock::new(Arc::new(source))).await.unwrap();
        socket.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(socket).unwrap();
        let gate = server.gate.clone();
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async {
            server.run(listener, async { drop(stopped.await) }).await.unwrap()
        });
        RunningGate { gate, stop, task }
    }

    async fn stop(&mut self) {
        if let Some(RunningGate { gate, stop, task }) = self.running.take() {
            drop((gate, stop));
            task.await.unwrap();
        }
    }

    /// Stops this gate, and starts the real binary on the same address and data.
    pub async fn restart_as_process(&mut self) -> ServerProcess {
        self.shut_down().await;
        Program::at(self.folder.path()).serve()
    }

    /// Stops the gate, and frees its address.
    pub async fn shut_down(&mut self) {
        self.stop().await;
        self.socket = None;
    }

    pub fn config(&self) -> Config {
        Config::load(&self.folder.path().join("countersign.toml")).unwrap()
    }

    pub fn gate(&self) -> &Gate {
        &self.running.as_ref().unwrap().gate
    }

    /// Runs a command of the real binary in the gate's folder.
    pub fn run(&self, arguments: &str) -> CommandOutput {
        Program::at(self.folder.path()).run(arguments)
    }

    /// Runs `verify` on `text`, with the gate's audit key and `more` arguments.
    pub fn verify(&self, text: &str, more: &str) -> CommandOutput {
        let arguments = format!("verify - --key {} {more}", self.gate().audit.audit_key());
        Program::at(self.folder.path()).run_with_input(arguments.trim_end(), text.as_bytes())
    }

    /// Sets the clock to an RFC 3339 time.
    pub fn advance_to(&self, time: &str) {
        self.time
            .store(time.parse::<jiff::Timestamp>().unwrap().as_millisecond(), Ordering::Relaxed);
    }

    pub fn key(&self) -> GateKey {
        let config = self.config();
        countersign::data_folder::read_key(&config.data).unwrap()
    }

    /// Moves the clock back.
    pub fn rewind(&self, by: Duration) {
        self.time.fetch_sub(by.as_millis() as i64, Ordering::Relaxed);
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: Duration) {
        self.time.fetch_add(by.as_millis() as i64, Ordering::Relaxed);
    }

    /// Adds an agent to the default tenant.
    pub async fn agent(&self, name: &str, role: &str) -> Agent {
        self.agent_in("default", name, role).await
    }

    pub async fn agent_in(&self, tenant: &str, name: &str, role: &str) -> Agent {
        let token =
            self.gate().admin.add_agent(&Tenant::new(tenant), name, role, None).await.unwrap();
        Agent::new(&self.url, &token)
    }

    /// Adds an agent with the role `coder`, and enrols the first admin.
    pub async fn coder_and_admin(&self) -> (Agent, Browser) {
        (
            self.agent("bot", "coder").await,
            self.enrol("default", "admin", PersonRole::Admin, &[]).await,
        )
    }

    /// Invites a person, and returns their browser once they have created a passkey.
    pub async fn enrol(
        &self,
        tenant: &str,
        name: &str,
        role: PersonRole,
        groups: &[&str],
    ) -> Browser {
        let groups: Vec<_> = groups.iter().map(|group| (*group).to_owned()).collect();
        let link =
            self.gate().admin.invite(&Tenant::new(tenant), name, role, &groups).await.unwrap();
        let browser = Browser::new(&self.url);
        browser.enrol(&link).await.assert_ok();
        browser
    }

    /// Enrols someone in the default tenant, and has `admin` confirm them.
    pub async fn enrol_confirmed(
        &self,
        admin: &Browser,
        name: &str,
        role: PersonRole,
        groups: &[&str],
    ) -> Browser {
        let browser = self.enrol("default", name, role, groups).await;
        admin.sign(self.confirmation_intent(name).await).await.assert_ok();
        browser
    }

    /// Returns the intent to confirm the named person's permissions.
    pub async fn confirmation_intent(&self, name: &str) -> serde_json::Value {
        let person = self.person(name).await;
        serde_json::json!({ "direct": { "confirm": { "person": person.id, "powers": Permissions::of(&person) } } })
    }

    pub async fn person(&self, name: &str) -> Person {
        let people = self.gate().identity.people(&default_tenant()).await.unwrap();
        people.into_iter().find(|person| person.name == name).unwrap()
    }

    /// Returns a person's passkeys and sessions, as that person sees them.
    pub async fn person_row(&self, name: &str) -> PersonRow {
        self.gate().identity.members(&self.person(name).await).await.unwrap().remove(0)
    }

    /// Puts `top_level` at the start of the configuration. The change takes effect at the next
    /// start.
    pub fn prepend_config(&self, top_level: &str) {
        let path = self.folder.path().join("countersign.toml");
        fs::write(&path, format!("{top_level}\n{}", fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// Changes the policy as an operator does: edit the file, restart, and have an admin sign.
    pub async fn change_policy(&mut self, admin: &Browser, policy: &str) {
        fs::write(self.folder.path().join("policy.toml"), policy).unwrap();
        self.restart().await;
        let queue = admin.queue().await;
        let change = queue.iter().find(|item| item["class"] == "credential").unwrap();
        admin.approve_from_page(change["id"].as_str().unwrap()).await.assert_ok();
    }

    /// Returns the path of a file under the root of the connector `repo`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("repo").join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Connects to the gate's own database.
    pub async fn connection(&self) -> AnyConnection {
        AnyConnection::connect(&self.config().database().unwrap().url().unwrap()).await.unwrap()
    }

    /// Runs SQL directly on the gate's own database.
    pub async fn execute(&self, sql: &str) {
        self.connection().await.execute(AssertSqlSafe(sql)).await.unwrap();
    }

    /// Queries the gate's own database, and returns the first column, which must be text.
    pub async fn query_column(&self, select: &str) -> Vec<String> {
        sqlx::query_scalar(AssertSqlSafe(select))
            .fetch_all(&mut self.connection().await)
            .await
            .unwrap()
    }

    /// Returns the kinds of all actions' log entries, in order and without the prefix `action.`.
    pub async fn logged_steps(&self) -> Vec<String> {
        self.query_column("SELECT substr(kind, 8) FROM log WHERE action_id IS NOT NULL ORDER BY id")
            .await
    }

    /// Makes the database refuse each log entry that meets `condition`, in which the row is called
    /// `new`.
    pub async fn break_log(&self, condition: &str) {
        self.execute(&match self.db {
            Db::Sqlite => format!(
                "CREATE TRIGGER fault BEFORE INSERT ON log WHEN {condition} \
                 BEGIN SELECT RAISE(ABORT, 'disk full'); END"
            ),
            Db::Postgres => format!(
                "CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''disk full''; END'; \
                 CREATE TRIGGER fault BEFORE INSERT ON log FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION fault()"
            ),
        })
        .await;
    }

    /// Undoes `break_log`.
    pub async fn repair_log(&self) {
        self.execute(if self.db == Db::Sqlite {
            "DROP TRIGGER fault"
        } else {
            "DROP FUNCTION fault CASCADE"
        })
        .await;
    }
}

/// Polls `condition` until it is true, and panics after a minute.
pub async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    for _ in 0..6000 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the condition did not become true within a minute");
}

/// Returns the contents of one of a running gate's files, read by another process.
///
/// Closing a file drops every lock that this process holds on it, SQLite's too. The next command
/// that opened the database would then truncate the shared memory that the gate has mapped.
pub fn read_live_file(path: &Path) -> Vec<u8> {
    let output = std::process::Command::new("cat").arg(path).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Returns a port for a process that this test is about to start.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Returns an address that this test has reserved, and at which nothing listens.
pub fn closed_url() -> String {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    format!("http://{}", Box::leak(Box::new(socket)).local_addr().unwrap())
}

pub fn default_tenant() -> Tenant {
    Tenant::new(Tenant::DEFAULT)
}

fn postgres_server() -> String {
    std::env::var("COUNTERSIGN_TEST_POSTGRES").expect(
        "these tests need PostgreSQL: run them with `make test`, or under scripts/with-postgres",
    )
}

fn unique_name(folder: &TempDir) -> String {
    let unique = countersign_core::hash::sha256(folder.path().as_os_str().as_encoded_bytes());
    format!("test_{}", unique.short().replace(' ', ""))
}

/// Creates a PostgreSQL schema for one test, and returns a URL that uses it.
async fn new_schema(folder: &TempDir) -> String {
    let (server, schema) = (postgres_server(), unique_name(folder));
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(&server).await.unwrap();
    connection.execute(AssertSqlSafe(format!("CREATE SCHEMA {schema}"))).await.unwrap();
    format!("{server}&options[search_path]={schema}")
}
