//! A database that goes silent, stays locked or runs out of room, and a background job that panics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use countersign::Server;
use countersign_runtime::{Clock, ClockReading};
use futures_util::future::join_all;
use reqwest::Method;
use sqlx::Executor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};

use crate::harness::{Agent, Db, Program, Reply, TestGate, wait_until};

async fn health(agent: &Agent) -> u16 {
    Reply::fetch(agent.request(Method::GET, "/healthz")).await.code
}

/// A proxy in front of PostgreSQL. A connection that goes silent stays open at both ends, as in a
/// failover.
#[derive(Clone, Default)]
struct Proxy {
    /// Connections that were made before this number last rose are silent.
    generation: Arc<AtomicU32>,
    /// New connections are silent too.
    is_down: Arc<AtomicBool>,
    /// The generation rises in the middle of the next transaction that logs a release.
    fails_at_release: Arc<AtomicBool>,
}

impl Proxy {
    async fn insert(gate: &mut TestGate) -> Self {
        let path = gate.folder.path().join("countersign.toml");
        let config = std::fs::read_to_string(&path).unwrap();
        let folder = config.split("?host=").nth(1).unwrap().split('&').next().unwrap();
        let (socket, proxy) = (format!("{folder}/.s.PGSQL.5432"), Self::default());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let through = format!("{}/postgres?sslmode=disable", listener.local_addr().unwrap());
        let direct = format!("localhost/postgres?host={folder}");
        std::fs::write(&path, config.replace(&direct, &through)).unwrap();
        let relaying = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                client.set_nodelay(true).unwrap();
                let server = UnixStream::connect(&socket).await.unwrap();
                tokio::spawn(relaying.clone().relay(client, server));
            }
        });
        gate.prepend_config("database_timeout = '2s'");
        gate.restart().await;
        proxy
    }

    async fn relay(self, mut client: TcpStream, mut server: UnixStream) -> Option<()> {
        let own_generation = self.generation.load(Ordering::SeqCst);
        let (mut sent, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            let (sent, answer) = tokio::select! {
                size = client.read(&mut sent) => (&sent[..size.ok()?], &[][..]),
                size = server.read(&mut answer) => (&[][..], &answer[..size.ok()?]),
            };
            let is_release = sent.windows(15).any(|bytes| bytes == b"action.released");
            if is_release && self.fails_at_release.swap(false, Ordering::SeqCst) {
                self.generation.fetch_add(1, Ordering::SeqCst);
            }
            if self.is_down.load(Ordering::SeqCst)
                || own_generation != self.generation.load(Ordering::SeqCst)
            {
                return std::future::pending().await;
            }
            if sent.is_empty() && answer.is_empty() {
                return None;
            }
            server.write_all(sent).await.ok()?;
            client.write_all(answer).await.ok()?;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_database_fails_calls_and_health_until_it_is_back() {
    let mut gate = TestGate::start(Db::Postgres).await;
    let proxy = Proxy::insert(&mut gate).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let mail = agent.propose_email("a").await;
    admin.approve(&mail).await.assert_ok();

    proxy.is_down.store(true, Ordering::SeqCst);
    let commits = join_all((0..20).map(|_| agent.commit_email(&mail, "a")));
    let (commits, write, health_code) =
        tokio::join!(commits, agent.write("a", "x"), health(&agent));
    assert!(commits.iter().chain([&write]).all(|reply| reply.code == 503));
    assert!(health_code == 503 && !gate.path("a").exists());

    proxy.generation.fetch_add(1, Ordering::SeqCst);
    proxy.is_down.store(false, Ordering::SeqCst);
    wait_until(async || health(&agent).await == 200).await;
    wait_until(async || agent.commit_email(&mail, "a").await["execute"] == true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_goes_silent_does_not_keep_its_locks() {
    let mut gate = TestGate::start(Db::Postgres).await;
    let proxy = Proxy::insert(&mut gate).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let mail = agent.propose_email("a").await;
    admin.approve(&mail).await.assert_ok();
    proxy.fails_at_release.store(true, Ordering::SeqCst);
    agent.commit_email(&mail, "a").await.assert_code(503);
    wait_until(async || agent.commit_email(&mail, "a").await["execute"] == true).await;
    assert_eq!(gate.logged_steps().await, ["needs_approval", "approved", "released"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_time_out_fails_a_batch_once() {
    let mut gate = TestGate::start(Db::Postgres).await;
    gate.prepend_config("database_timeout = '2s'");
    gate.restart().await;
    let agent = gate.agent("bot", "coder").await;
    agent.write("keys/first", "x").await.assert_status("denied");
    // A sequence counts the attempts, since it is not rolled back with them.
    gate.execute(
        "CREATE SEQUENCE attempts; CREATE TABLE barrier (); \
         CREATE FUNCTION attempt() RETURNS trigger LANGUAGE plpgsql \
         AS 'BEGIN PERFORM nextval(''attempts''); LOCK TABLE barrier; RETURN NULL; END'; \
         CREATE TRIGGER attempt BEFORE INSERT ON actions EXECUTE FUNCTION attempt()",
    )
    .await;
    let mut other = gate.connection().await;
    other.execute("BEGIN; LOCK TABLE barrier").await.unwrap();
    let replies = join_all((0..32).map(|_| agent.write("keys/a", "x"))).await;
    assert!(replies.iter().all(|reply| reply.code == 503));
    let attempts = gate.query_column("SELECT last_value::text FROM attempts").await.concat();
    assert!(attempts.parse::<u32>().unwrap() < 8, "{attempts}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_only_reads_is_not_healthy() {
    let gate = TestGate::start(Db::Postgres).await;
    let agent = gate.agent("bot", "coder").await;
    assert_eq!(health(&agent).await, 200);
    gate.execute(
        "CREATE FUNCTION standby() RETURNS trigger LANGUAGE plpgsql \
         AS 'BEGIN RAISE read_only_sql_transaction; END'; \
         CREATE TRIGGER standby BEFORE INSERT ON kept EXECUTE FUNCTION standby()",
    )
    .await;
    wait_until(async || health(&agent).await == 503).await;
    gate.execute("DROP FUNCTION standby CASCADE").await;
    wait_until(async || health(&agent).await == 200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_panics_is_noticed_and_the_jobs_go_on() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let agent = gate.agent("bot", "coder").await;
    let mail = agent.propose_email("a").await;
    gate.shut_down().await;
    // Only jobs read this clock, since the gate gets no requests.
    let (system, failures) = (Clock::system(), AtomicU32::new(0));
    let is_broken = Arc::new(AtomicBool::new(false));
    let breaks = Arc::clone(&is_broken);
    let source = move || {
        if breaks.load(Ordering::SeqCst) {
            failures.fetch_add(1, Ordering::SeqCst);
            panic!("a fault that the test injects");
        }
        let days_later = if failures.load(Ordering::SeqCst) > 0 { 7 } else { 0 };
        ClockReading { wall: system.now().0 + days_later * 86_400_000, monotonic: 0 }
    };
    let server = Server::prepare(&gate.config(), Clock::new(Arc::new(source))).await.unwrap();
    let running = server.gate.clone();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    is_broken.store(true, Ordering::SeqCst);
    tokio::spawn(server.run(listener, std::future::pending()));
    wait_until(async || {
        running.check_health().await.is_err_and(|error| error.to_string().contains("has panicked"))
    })
    .await;
    is_broken.store(false, Ordering::SeqCst);
    let status = format!(
        "SELECT status FROM actions WHERE hex(id) = upper('{}')",
        mail.id().replace('-', "")
    );
    wait_until(async || gate.query_column(&status).await == ["expired"]).await;
}

/// The gate's data folder is a small file system, which only the gate's own namespace has.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn the_operator_can_revoke_freeze_and_erase_on_a_full_disk() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, other) = (gate.agent("bot", "coder").await, gate.agent("other", "coder").await);
    gate.shut_down().await;
    let mut program = Program::at(gate.folder.path());
    program.shell_setup = r#"mv data seed; mkdir data; rm -f seed/countersign.reserve;
        exec unshare --user --map-root-user --mount sh -c \
        'mount -t tmpfs -o size=104m none data && cp seed/* data && exec "$0" "$@"' "$0" "$@";"#;
    let process = program.serve();
    let pid = process.0.id();
    program.shell_setup = format!(
        r#"exec nsenter --target {pid} --user --mount --preserve-credentials --wd "$0" "$@";"#
    )
    .leak();
    let data = format!("/proc/{pid}/cwd/data");
    wait_until(async || std::fs::exists(format!("{data}/countersign.reserve")).unwrap()).await;
    let denied = agent.write("keys/a", "private").await.assert_status("denied");

    // The gate stops short of filling the disk.
    let content = "x".repeat(500_000);
    let mut written = 0;
    while agent.write(&written.to_string(), &content).await.code == 200 {
        written += 1;
    }
    assert!(written > 0 && !gate.path(&written.to_string()).exists());
    // Another program takes the rest.
    let fill = |name: &str| {
        let mut file = std::fs::File::create(format!("{data}/{name}")).unwrap();
        std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err();
    };
    fill("first");
    wait_until(async || health(&agent).await == 503).await;
    other.write("keys/b", "x").await.assert_code(503);
    program.run("agents revoke bot").assert_ok();
    agent.get_action(&denied).await.assert_code(401);
    fill("second");
    program.run("freeze --connector repo").assert_ok();
    fill("third");
    program.run(&format!("audit erase {} --yes", denied.id())).assert_prints(&["Erased 1 action"]);

    for name in ["first", "second", "third"] {
        std::fs::remove_file(format!("{data}/{name}")).unwrap();
    }
    wait_until(async || health(&other).await == 200).await;
    other.write("a", "x").await.assert_reason("frozen");
}
