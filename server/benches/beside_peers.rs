//! Compares the real binary with OPA and Squidbrake, using the same clients in one run.
//! `scripts/with-peers` installs the peers.
//!
//! After each load the gate is killed without warning, and its log must hold every answered call.

#![cfg(test)]

#[path = "../tests/all/harness/mod.rs"]
#[expect(unused, reason = "the tests use the rest")]
mod harness;
mod load;

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::Command;

use countersign_types::PersonRole::Admin;
use harness::{Db, Reply, ServerProcess, free_port, wait_until};
use load::{CONNECTIONS, RELEASED, ROLES, Rate, TOOLS, call, gate, memory_mib, post, run_load};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

const WAITING_AGENTS: usize = 10_000;
const REGO: &str = r#"package gate
default allow := false
allow if {
    role := data.roles[input.role]
    role.tools[input.tool]
    some pattern in role.paths
    glob.match(pattern, ["/"], input.args.path)
    not glob.match(role.never, ["/"], input.args.path)
}"#;

async fn time_calls(
    name: &str,
    db: Db,
    connections: usize,
    (folder, expected): (&str, &str),
) -> Rate {
    let (mut gate, agents) = gate(db).await;
    let server = gate.restart_as_process().await;
    let rate = run_load(
        name,
        (gate.config().listen, connections),
        |connection, number| call(&agents[connection].token, folder, connection, number),
        expected,
    )
    .await;
    let peak = memory_mib(&server, "VmHWM");
    drop(server);
    let count = async |sql: &str| {
        gate.query_column(&format!("SELECT CAST(({sql}) AS TEXT)")).await[0]
            .parse::<usize>()
            .unwrap()
    };
    assert_eq!(count("SELECT COUNT(*) FROM log WHERE step = 0").await, rate.count);
    let unsealed = count("SELECT MAX(id) - (SELECT last_id FROM sequencer) FROM log").await;
    gate.run("audit checkpoint").assert_ok();
    let bytes = match db {
        Db::Sqlite => "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        Db::Postgres => {
            "SELECT SUM(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relnamespace = CAST(current_schema() AS regnamespace)"
        }
    };
    println!(
        "    at most {peak} MiB; {} bytes a call; {unsealed} entries were yet to be sealed",
        count(bytes).await / rate.count
    );
    rate
}

async fn start_peer(command: &mut Command, port: u16) -> (ServerProcess, SocketAddr) {
    let (server, address) = (
        ServerProcess(command.spawn().expect("run this under scripts/with-peers")),
        SocketAddr::from(([127, 0, 0, 1], port)),
    );
    wait_until(async || TcpStream::connect(address).await.is_ok()).await;
    (server, address)
}

async fn time_opa() -> Rate {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let tools = serde_json::Map::from_iter((0..TOOLS).map(|n| (format!("tool{n}"), true.into())));
    let role = |n| {
        (
            format!("role{n}"),
            json!({ "tools": tools, "paths": ["docs/**", "src/**/*.rs"], "never": "keys/**" }),
        )
    };
    fs::write(
        folder.path().join("data.json"),
        json!({ "roles": serde_json::Map::from_iter((0..ROLES).map(role)) }).to_string(),
    )
    .unwrap();
    fs::write(folder.path().join("gate.rego"), REGO).unwrap();
    let mut command = Command::new("opa");
    let arguments = format!(
        "run -s -a 127.0.0.1:{port} --skip-version-check -l error --set decision_logs.console=true gate.rego data.json"
    );
    command
        .current_dir(folder.path())
        .args(arguments.split(' '))
        .stderr(File::create(folder.path().join("log")).unwrap());
    let (_server, address) = start_peer(&mut command, port).await;
    let request = |connection: usize, number: usize| {
        let call = format!(
            r#""role":"role{}","tool":"tool{}","args":{{"path":"src/part{connection}/file{}.rs"}}"#,
            connection % ROLES,
            number % TOOLS,
            number % 100
        );
        post("/v1/data/gate/allow", "none", &format!(r#"{{"input":{{{call}}}}}"#))
    };
    let rate = run_load(
        "OPA, with its decision log, 64 connections",
        (address, CONNECTIONS),
        request,
        r#""result":true"#,
    )
    .await;
    assert!(fs::read_to_string(folder.path().join("log")).unwrap().lines().count() >= rate.count);
    rate
}

async fn time_squidbrake() -> Rate {
    let (home, port) = (tempfile::tempdir().unwrap(), free_port());
    let (mut command, log) =
        (Command::new("squidbrake"), File::create(home.path().join("log")).unwrap());
    // By default Squidbrake sends telemetry, and edits the settings of this user's agents.
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", home.path())
        .envs([("DO_NOT_TRACK", "1"), ("SQUIDBRAKE_AUTO_CONNECT", "0")]);
    command.envs([
        ("GATEWAY_API_KEYS", "bot:key-of-the-agent,admin:key-of-the-admin"),
        ("GATEWAY_APPROVERS", "admin"),
    ]);
    command
        .current_dir(home.path())
        .args(["run", "--no-browser", "--port", &port.to_string()])
        .stdout(log.try_clone().unwrap())
        .stderr(log);
    let ((_server, address), client) = (start_peer(&mut command, port).await, load::client());
    let events = format!("http://{address}/v1/events");
    let send = async |request: reqwest::RequestBuilder, who: &str| {
        Reply::fetch(request.header("x-gateway-key", format!("key-of-the-{who}"))).await.assert_ok()
    };
    let trip = async |number| {
        let event = send(
            client.post(&events).json(&json!({ "name": "pay", "input": { "order": number } })),
            "agent",
        )
        .await
        .assert_contains("review");
        let url = format!("{events}/{}", event["event_id"].as_str().unwrap());
        send(client.post(format!("{url}/approve")).json(&json!({})), "admin").await;
        assert_eq!(send(client.get(format!("{url}/decision")), "agent").await["decision"], "allow");
        send(client.post(format!("{url}/result")).json(&json!({ "output": "done" })), "agent")
            .await;
    };
    load::time_sequentially("Squidbrake, round trips with no passkey", trip).await
}

/// Returns the rate of round trips with nobody else waiting.
async fn round_trips_and_waiters(db: Db, name: &str) -> Rate {
    let (mut gate, agents) = gate(db).await;
    let (mut admin, address) =
        (gate.enrol("default", "admin", Admin, &[]).await, gate.config().listen);
    let server = load::start(name, &mut gate, &admin).await;
    let rate =
        load::round_trips(&format!("{name}, round trips with a passkey"), &agents[0], &mut admin)
            .await;

    let wait = async |connection: usize| {
        let (mut agent, mut streams) = (agents[connection].clone(), Vec::new());
        agent.client = load::client();
        for number in (connection..WAITING_AGENTS).step_by(CONNECTIONS) {
            let action = agent
                .propose("pay", json!({ "waiting": number }))
                .await
                .assert_status("needs_approval");
            let request = format!(
                "GET /v1/actions/{}?wait=300 HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\n\r\n",
                action.id(),
                agent.token
            );
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.write_all(request.as_bytes()).await.unwrap();
            streams.push(stream);
        }
        streams
    };
    let _waiting = futures_util::future::join_all((0..CONNECTIONS).map(wait)).await;
    load::round_trips("    the same, with 10,000 agents waiting", &agents[0], &mut admin).await;
    run_load(
        "    allowed calls, with them waiting",
        (address, CONNECTIONS),
        |connection, number| call(&agents[connection].token, "src", connection, number),
        RELEASED,
    )
    .await;
    println!("    at most {} MiB", memory_mib(&server, "VmHWM"));
    rate
}

/// Draws the SVG chart. Each pair has a title, the peer's name, our rate and the peer's rate.
fn chart(pairs: [(&str, &str, Rate, Rate); 2]) -> String {
    let mut svg = r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 220" font-family="sans-serif" font-size="13" fill="#1b2230"><rect width="640" height="220" fill="#fff"/>"##.to_owned();
    for ((title, peer, ours, theirs), top) in pairs.into_iter().zip([24, 130]) {
        svg += &format!(r#"<text x="12" y="{top}" font-weight="bold">{title}</text>"#);
        let most = ours.per_second.max(theirs.per_second);
        for (name, rate, colour, y) in
            [("Countersign", ours, "#2f4fd0", top + 12), (peer, theirs, "#9fa8b8", top + 44)]
        {
            let (width, label) = (
                450.0 * rate.per_second / most,
                countersign_types::format::format_number(rate.per_second as u64),
            );
            svg += &format!(
                r#"<text x="12" y="{0}">{name}</text><rect x="110" y="{y}" width="{width:.0}" height="24" fill="{colour}"/><text x="{1:.0}" y="{0}">{label}</text>"#,
                y + 17,
                width + 118.0
            );
        }
    }
    svg + "</svg>\n"
}

#[tokio::main(worker_threads = 1)]
async fn main() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (allowed, denied) = (("src", RELEASED), ("keys", r#""status":"denied""#));
    let ours =
        time_calls("SQLite, allowed calls, 64 connections", Db::Sqlite, CONNECTIONS, allowed).await;
    let calls_beside =
        ("Allowed and logged calls a second, 64 connections", "OPA", ours, time_opa().await);
    let ours = round_trips_and_waiters(Db::Sqlite, "SQLite").await;
    let trips_beside = (
        "Approved round trips a second, one at a time",
        "Squidbrake",
        ours,
        time_squidbrake().await,
    );
    time_calls("SQLite, denials, 64 connections", Db::Sqlite, CONNECTIONS, denied).await;
    time_calls("SQLite, allowed calls, one connection", Db::Sqlite, 1, allowed).await;
    time_calls("PostgreSQL, allowed calls, 64 connections", Db::Postgres, CONNECTIONS, allowed)
        .await;
    time_calls("PostgreSQL, allowed calls, one connection", Db::Postgres, 1, allowed).await;
    round_trips_and_waiters(Db::Postgres, "PostgreSQL").await;
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
    fs::write(path, chart([calls_beside, trips_beside])).unwrap();
    println!("The chart is in {path}");
}
