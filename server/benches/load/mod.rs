//! The clients that time the gate and its peers. Each stays on loopback, and stops by itself.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Agent, Browser, Db, Program, ServerProcess, TestGate};

const RUN_FOR: Duration = Duration::from_secs(8);
const ROUND_TRIPS: usize = 500;
pub const CONNECTIONS: usize = 64;
pub const RELEASED: &str = r#""execute":true"#;
pub const ROLES: usize = 50;
pub const TOOLS: usize = 10;

pub struct Rate {
    pub count: usize,
    pub per_second: f64,
}

/// Returns a policy in which each role may write Rust files under `src`, and `pay` needs approval.
pub fn policy(never: &str) -> String {
    let class = |n: usize| ["read", "reversible_write"][usize::from(n == TOOLS)];
    let tools = (0..=TOOLS).map(|n| {
        format!("[tools.tool{n}]\nclass = '{}'\nresources = {{ path = 'path' }}\n", class(n))
    });
    let lists = format!(
        "root = '/w'\ntools = ['tool*', 'pay']\nread = ['path:docs/**']\nwrite = ['path:src/**/*.rs']\nnever = ['path:{never}']"
    );
    tools
        .chain((0..ROLES).map(|n| format!("[roles.role{n}]\n{lists}\n")))
        .chain(["[tools.pay]\nclass = 'external'\n".to_owned()])
        .collect()
}

/// Starts a gate, with one agent for each connection.
pub async fn gate(db: Db) -> (TestGate, Vec<Agent>) {
    let (gate, mut agents) = (TestGate::with_policy(db, &policy("keys/**")).await, Vec::new());
    // The load of denials stores far more than one agent may store in a day.
    gate.prepend_config("max_refused_mib = 1000000");
    for number in 0..CONNECTIONS {
        agents
            .push(gate.agent(&format!("agent{number}"), &format!("role{}", number % ROLES)).await);
    }
    (gate, agents)
}

/// Hands the gate over to the real binary, and times its start.
pub async fn start(name: &str, gate: &mut TestGate, browser: &Browser) -> ServerProcess {
    gate.shut_down().await;
    let started = Instant::now();
    let server = Program::at(gate.folder.path()).serve();
    browser.get("/healthz").await.assert_ok();
    let ready = started.elapsed();
    tokio::time::sleep(Duration::from_secs(2)).await;
    println!("{name}: ready in {ready:.0?}, and idle at {} MiB", memory_mib(&server, "VmRSS"));
    server
}

pub fn post(path: &str, token: &str, body: &str) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub fn call(token: &str, folder: &str, connection: usize, number: usize) -> String {
    post(
        "/v1/actions",
        token,
        &format!(
            r#"{{"tool":"tool{}","args":{{"path":"{folder}/part{connection}/file{}.rs"}}}}"#,
            number % TOOLS,
            number % 100
        ),
    )
}

fn report(name: &str, mut times: Vec<Duration>, took: Duration) -> Rate {
    times.sort_unstable();
    let (count, per_second) = (times.len(), times.len() as f64 / took.as_secs_f64());
    println!(
        "{name:<52} {per_second:>7.0} a second, p50 {:>8.2?}, p99 {:>8.2?}",
        times[count / 2],
        times[count * 99 / 100]
    );
    Rate { count, per_second }
}

/// Sends requests on every connection for `RUN_FOR`, and prints the rate.
///
/// `request` receives the number of the connection and the number of the request. Each response
/// must contain `expected`.
pub async fn run_load(
    name: &str,
    (address, connections): (SocketAddr, usize),
    request: impl Fn(usize, usize) -> String,
    expected: &str,
) -> Rate {
    let deadline = Instant::now() + RUN_FOR;
    let connection = async |connection| {
        let (mut stream, mut times, mut reply) =
            (TcpStream::connect(address).await.unwrap(), Vec::new(), Vec::new());
        stream.set_nodelay(true).unwrap();
        while Instant::now() < deadline {
            let (request, sent) = (request(connection, times.len()), Instant::now());
            stream.write_all(request.as_bytes()).await.unwrap();
            reply.clear();
            while !reply.trim_ascii_end().ends_with(b"}") {
                assert!(
                    stream.read_buf(&mut reply).await.unwrap() > 0,
                    "the server closed the connection"
                );
            }
            times.push(sent.elapsed());
            assert!(
                str::from_utf8(&reply).unwrap().contains(expected),
                "{}",
                String::from_utf8_lossy(&reply)
            );
        }
        times
    };
    report(
        name,
        tokio::time::timeout(4 * RUN_FOR, join_all((0..connections).map(connection)))
            .await
            .unwrap()
            .concat(),
        RUN_FOR,
    )
}

/// Returns an HTTP client that keeps its connections open, unlike the tests' client.
pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

pub async fn time_sequentially(name: &str, trip: impl AsyncFn(u64)) -> Rate {
    let (mut times, started) = (Vec::new(), Instant::now());
    for _ in 0..ROUND_TRIPS {
        let sent = Instant::now();
        trip(rand::random::<u32>().into()).await;
        times.push(sent.elapsed());
    }
    report(name, times, started.elapsed())
}

/// Times round trips, each of which proposes, approves with a passkey, commits and reports.
pub async fn round_trips(name: &str, agent: &Agent, admin: &mut Browser) -> Rate {
    let mut agent = agent.clone();
    (agent.client, admin.client) = (client(), client());
    let trip = async |number| {
        let action = agent.propose("pay", json!({ "order": number })).await;
        admin.approve(&action).await.assert_ok();
        agent.commit_args(&action, json!({ "order": number })).await.assert_status("released");
        agent
            .post_to_action(&action, "outcome", json!({ "status": "succeeded" }))
            .await
            .assert_status("succeeded");
    };
    time_sequentially(name, trip).await
}

/// Returns a process's memory in MiB. `field` is `VmRSS` for the present size, or `VmHWM` for the
/// peak.
pub fn memory_mib(process: &ServerProcess, field: &str) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap_or_default();
    let size = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<u64>().ok());
    size.unwrap_or_default() >> 10
}
