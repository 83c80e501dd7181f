//! A full disk, a database that is cut off, a clock that jumps, and clients that stall.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use countersign_types::ActionId;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};

use crate::harness::{DAY, Db, MINUTE, Program, Reply, TestGate, wait_until};

on_both_databases!(a_clock_that_jumps_revives_nothing, a_clock_that_was_a_year_ahead_is_corrected);

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_permits_nothing_and_loses_nothing() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let agent = gate.agent("bot", "coder").await;
    gate.shut_down().await;
    gate.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
    let mut program = Program::at(gate.folder.path());
    program.shell_setup = "trap '' XFSZ; ulimit -f 2000;";
    let server = program.serve();
    let (mut answered, mut refused) = (Vec::new(), 0);
    for number in 0..200 {
        let reply = agent.write(&number.to_string(), &"x".repeat(20_000)).await;
        refused += u32::from(reply.code == 503);
        assert!(reply.code == 200 || !gate.path(&number.to_string()).exists(), "{}", reply.text);
        answered.extend((reply.code == 200).then_some(reply));
        if refused == 5 {
            break;
        }
    }
    assert!(refused == 5 && !answered.is_empty());
    // A checkpoint makes room in the -wal file until the database itself has reached the limit.
    let mut is_healthy = true;
    for number in 200..400 {
        agent.write(&number.to_string(), &"x".repeat(20_000)).await;
        is_healthy =
            Reply::fetch(agent.request(reqwest::Method::GET, "/healthz")).await.code == 200;
        if !is_healthy {
            break;
        }
    }
    assert!(!is_healthy);
    drop(server);
    gate.restart().await;
    for reply in answered {
        assert!(
            agent.get_action(&reply).await.assert_ok()["status"] == reply["status"]
                || reply["status"] == "running"
        );
    }
    agent.write("after", "x").await.assert_status("succeeded");
    gate.verify(&gate.run("audit export").assert_ok().stdout, "").assert_ok();
}

/// Starts a proxy in front of PostgreSQL, and returns its port and the flag that arms it. Once
/// armed, the proxy cuts the next connection that logs a release: just after its COMMIT if
/// `is_saved`, and otherwise just before.
async fn start_cutting_proxy(socket: String, is_saved: bool) -> (u16, Arc<AtomicBool>) {
    let (listener, armed) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicBool::new(false)));
    let (port, flag) = (listener.local_addr().unwrap().port(), Arc::clone(&armed));
    let relay = move |mut client: TcpStream, mut server: UnixStream, armed: Arc<AtomicBool>| async move {
        let (mut sent, mut answer, mut will_cut) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
        loop {
            tokio::select! {
                size = client.read(&mut sent) => {
                    let sent = &sent[..size.ok().filter(|size| *size > 0)?];
                    let has = |fragment: &[u8]| sent.windows(fragment.len()).any(|window| window == fragment);
                    will_cut |= has(b"action.released") && armed.swap(false, Ordering::Relaxed);
                    let is_cut = will_cut && has(b"COMMIT");
                    server.write_all(if is_cut && !is_saved { &[] } else { sent }).await.ok()?;
                    if is_cut {
                        return is_saved.then_some(server.read(&mut answer))?.await.ok();
                    }
                }
                size = server.read(&mut answer) => client.write_all(&answer[..size.ok().filter(|size| *size > 0)?]).await.ok()?,
            }
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            client.set_nodelay(true).unwrap();
            tokio::spawn(relay(
                client,
                UnixStream::connect(&socket).await.unwrap(),
                Arc::clone(&flag),
            ));
        }
    });
    (port, armed)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_is_cut_off_releases_nothing_whether_or_not_it_was_saved() {
    for is_saved in [false, true] {
        let mut gate = TestGate::start(Db::Postgres).await;
        let path = gate.folder.path().join("countersign.toml");
        let config = std::fs::read_to_string(&path).unwrap();
        let folder = config.split("?host=").nth(1).unwrap().split('&').next().unwrap();
        let (port, armed) = start_cutting_proxy(format!("{folder}/.s.PGSQL.5432"), is_saved).await;
        std::fs::write(
            &path,
            config.replace(
                &format!("localhost/postgres?host={folder}"),
                &format!("127.0.0.1:{port}/postgres?sslmode=disable"),
            ),
        )
        .unwrap();
        gate.restart().await;
        let (agent, admin) = gate.coder_and_admin().await;
        let mail = agent.propose_email("a").await;
        admin.approve(&mail).await.assert_ok();

        armed.store(true, Ordering::Relaxed);
        agent.commit_email(&mail, "a").await.assert_code(503);
        assert_eq!(
            agent.commit_email(&mail, "a").await.assert_status("released")["execute"],
            !is_saved
        );
        assert_eq!(gate.logged_steps().await, ["needs_approval", "approved", "released"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_sign_in_after_the_database_restarts_works() {
    let mut gate = TestGate::start(Db::Postgres).await;
    let path = gate.folder.path().join("countersign.toml");
    let config = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, config.replace("?host=", "?application_name=restarted&host=")).unwrap();
    gate.restart().await;
    let (_, admin) = gate.coder_and_admin().await;
    let cut = "SELECT pg_terminate_backend(pid, 5000)::text FROM pg_stat_activity \
        WHERE application_name = 'restarted' AND pid <> pg_backend_pid()";
    assert!(!gate.query_column(cut).await.is_empty());
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    admin.sign_in().await.assert_ok();
}

async fn a_clock_that_jumps_revives_nothing(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let (signed, unread) = (agent.propose_email("a").await, agent.propose_email("b").await);
    admin.approve(&signed).await.assert_ok();
    admin.approve(&unread).await.assert_ok();
    gate.advance(11 * MINUTE);
    agent.commit_email(&signed, "a").await.assert_refused("expired", "expired");
    gate.rewind(DAY);
    gate.restart().await;
    agent.commit_email(&unread, "b").await.assert_refused("expired", "expired");

    let later = agent.propose_email("c").await;
    admin.sign_in().await.assert_ok();
    admin.approve(&later).await.assert_ok();
    agent.commit_email(&later, "c").await.assert_status("released");
    gate.verify(&gate.run("audit export").assert_ok().stdout, "").assert_ok();
}

async fn a_clock_that_was_a_year_ahead_is_corrected(db: Db) {
    let mut gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let next_week = gate.gate().clock.now() + 7 * DAY;
    let guarded = async |name: &str| {
        let args = json!({ "path": format!("guarded/{name}"), "content": "x" });
        agent.propose_in_run("r", "repo_write", args).await
    };
    gate.advance(365 * DAY);
    gate.restart().await;
    admin.sign_in().await.assert_ok();
    let signed = agent.propose_email("a").await;
    admin.approve(&signed).await.assert_ok();
    let granting = guarded("a").await;
    admin.grant(&granting, "run").await.assert_ok();
    agent.commit(&granting).await.assert_status("succeeded");
    let rejected = agent.propose_email("rejected").await;
    admin.reject(&rejected, "").await.assert_ok();
    gate.shut_down().await;
    gate.rewind(365 * DAY);

    // The second start must not take its time from the entries that are a year ahead.
    for _ in 0..2 {
        gate.restart().await;
        assert!(
            agent.write("keys/a", "x").await.id().parse::<ActionId>().unwrap().proposed_at()
                < next_week
        );
    }
    let corrections = "SELECT kind FROM log WHERE kind = 'clock.set_back' AND tenant = 'default'";
    assert_eq!(gate.query_column(corrections).await.len(), 1);
    agent.commit_email(&signed, "a").await.assert_refused("expired", "expired");
    guarded("b").await.assert_status("needs_approval");
    admin.get("/").await.assert_code(303);
    gate.run(&format!("audit erase {} --yes", rejected.id())).assert_prints(&["Erased 1 action"]);
    gate.verify(&gate.run("audit export").assert_ok().stdout, "").assert_ok();

    // A running gate follows the correction too.
    gate.advance(365 * DAY);
    assert!(gate.gate().clock.now() > next_week);
    gate.rewind(365 * DAY);
    wait_until(async || gate.gate().clock.now() < next_week).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clock_that_has_not_been_set_expires_nothing() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let signed = agent.propose_email("a").await;
    admin.approve(&signed).await.assert_ok();
    gate.advance_to("1970-01-02T00:00:00Z");
    gate.restart().await;
    agent.commit_email(&signed, "a").await.assert_status("released");
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_stall_hold_up_no_other() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (slow, agent) = (gate.agent("slow", "coder").await, gate.agent("bot", "coder").await);
    let head = format!(
        "POST /v1/actions HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {}\r\ncontent-length: 8000000\r\n",
        slow.token
    );
    let mut stalled = Vec::new();
    for number in 0..100 {
        let mut stream = TcpStream::connect(gate.config().listen).await.unwrap();
        stream.write_all([&head, ["", "\r\n{"][number % 2]].concat().as_bytes()).await.unwrap();
        stalled.push(stream);
    }
    agent.write("a", "x").await.assert_status("succeeded");
    let large =
        agent.request(reqwest::Method::GET, "/v1/manifest").header("x-long", "a".repeat(70_000));
    assert!(!large.send().await.is_ok_and(|response| response.status() != 431));
    agent.propose("repo_read", json!({ "path": "a" })).await.assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_of_unknown_length_reserves_memory_as_it_arrives() {
    let gate = TestGate::start(Db::Sqlite).await;
    let agent = gate.agent("bot", "coder").await;
    let begin = async |name: &str| {
        let mut stream = TcpStream::connect(gate.config().listen).await.unwrap();
        let head = format!(
            "POST /v1/actions HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {}\r\ntransfer-encoding: chunked\r\n\
             expect: 100-continue\r\nconnection: close\r\n\r\n",
            agent.token
        );
        stream.write_all(head.as_bytes()).await.unwrap();
        // The gate sends `100 Continue` once it has admitted the request.
        stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();
        let args = json!({ "path": name, "content": "x".repeat(66_000) });
        let body = json!({ "tool": "repo_write", "args": args }).to_string();
        stream.write_all(format!("{:x}\r\n{body}\r\n", body.len()).as_bytes()).await.unwrap();
        stream
    };
    let uploads = [begin("1").await, begin("2").await, begin("3").await];
    agent.write("a", "x").await.assert_status("succeeded");
    for mut stream in uploads {
        let mut answer = String::new();
        stream.write_all(b"0\r\n\r\n").await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        assert!(answer.contains(r#""status":"succeeded""#), "{answer}");
    }

    let caller = gate.gate().callers.authenticate(&agent.token).await.unwrap();
    let (_all_but_one, mut status) = (caller.admit(254 << 16).await.unwrap(), [0; 12]);
    begin("4").await.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 429");
}

#[tokio::test(flavor = "multi_thread")]
async fn oversized_input_is_refused_under_a_memory_cap() {
    let tool = |kind| {
        format!("tools.{kind} = {{ class = 'read', resources = {{ input =  '{kind}' }} }}\n")
    };
    let policy = ["path", "command", "sql", "url"].map(tool).concat()
        + "roles.coder = { tools = ['*'], root = '/w', read = ['path:**'] }";
    let mut gate = TestGate::with_policy(Db::Sqlite, &policy).await;
    let agent = gate.agent("bot", "coder").await;
    gate.shut_down().await;
    let mut program = Program::at(gate.folder.path());
    program.shell_setup = "export TOKIO_WORKER_THREADS=2; ulimit -d 800000;";
    let _server = program.serve();
    let text = |start: &str, piece: &str, times| format!("\"{start}{}\"", piece.repeat(times));
    for (tool, input, refusal) in [
        ("path", text("", "a", 9 << 20), "8 MiB"),
        ("path", "[".repeat(4 << 20), "64 levels"),
        ("path", format!("[{}0]", "0,".repeat(3 << 20)), "1000000 values"),
        (
            "path",
            json!(Vec::from_iter((0..200_000).map(|number| number.to_string()))).to_string(),
            "denied",
        ),
        ("path", format!("[{}0]", r#"{"a":0},"#.repeat(490_000)), "100000 objects"),
        ("sql", text("SELECT 1", ",1", 500_000), "300000 tokens"),
        ("path", text("", "a/", 2 << 20), "denied"),
        ("url", text("https://example.com/", "a", 4 << 20), "denied"),
        ("command", text("echo ", "a ", 2 << 20), "denied"),
        ("command", text("cat ", "{a,b}", 200), "denied"),
        ("command", text("echo ", "$(", 200_000), "denied"),
        ("sql", text("SELECT ", "(", 500_000), "denied"),
        ("sql", text("", "SELECT 1;", 100_000), "denied"),
    ] {
        let body = format!(r#"{{"tool": "{tool}", "args": {{"input": {input}}}}}"#);
        let reply =
            Reply::fetch(agent.request(reqwest::Method::POST, "/v1/actions").body(body)).await;
        assert!(reply.text.contains(refusal), "{input:.20}: {:.300}", reply.text);
    }
    agent.propose("path", json!({ "input": "a" })).await.assert_status("released");
}
