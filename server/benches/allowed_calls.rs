//! Allowed calls a second over HTTP, each durable before its answer.
//!
//! It runs the real binary on loopback, kills it without warning, and then counts the log.

mod common;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use common::{Site, percentile};
use countersign::config::Config;
use sqlx::{AnyConnection, Connection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const RUN_FOR: Duration = Duration::from_secs(10);
const ROLES: usize = 50;
const TOOLS: usize = 10;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    println!("connections   calls/s   p50 ms   p99 ms   bytes/call");
    for connections in [1, 64] {
        measure(connections).await?;
    }
    Ok(())
}

async fn measure(connections: usize) -> Result<()> {
    let site = Site::new("", &policy())?;
    let token = |number| site.token(&format!("agent{number}"), &format!("role{}", number % ROLES));
    let tokens: Vec<_> = (0..connections).map(token).collect::<Result<_>>()?;

    let gate = site.serve()?;
    let load = futures_util::future::try_join_all(
        tokens.iter().map(|token| call_for_a_while(site.address, token)),
    );
    let mut times = tokio::time::timeout(3 * RUN_FOR, load).await??.concat();
    drop(gate);

    sqlx::any::install_default_drivers();
    let database = Config::load(&site.folder.path().join("countersign.toml"))?.database()?;
    let mut database = AnyConnection::connect(&database.url()?).await?;
    let select = "SELECT COUNT(*), (SELECT page_count * page_size FROM pragma_page_count, pragma_page_size) \
        FROM log WHERE kind = 'action.released'";
    let (logged, bytes): (i64, i64) = sqlx::query_as(select).fetch_one(&mut database).await?;
    ensure!(
        logged as usize == times.len(),
        "{} calls were answered, and {logged} logged",
        times.len()
    );

    let rate = times.len() as f64 / RUN_FOR.as_secs_f64();
    println!(
        "{connections:>11} {rate:>9.0} {:>8.2} {:>8.2} {:>12}",
        percentile(&mut times, 50),
        percentile(&mut times, 99),
        bytes / logged
    );
    Ok(())
}

fn policy() -> String {
    let tools = (0..TOOLS)
        .map(|n| format!("[tools.tool{n}]\nclass = 'read'\nresources = {{ path = 'path' }}\n"));
    let lists = "root = '/w/app'\ntools = ['tool*']\nread = ['path:docs/**', 'path:src/**/*.rs']\nnever = ['path:**/.env']";
    tools.chain((0..ROLES).map(|n| format!("[roles.role{n}]\n{lists}\n"))).collect()
}

/// One connection's calls, one after another, and how long each took.
async fn call_for_a_while(address: SocketAddr, token: &str) -> Result<Vec<Duration>> {
    let mut stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (mut times, mut reply, until) = (Vec::new(), Vec::new(), Instant::now() + RUN_FOR);
    while Instant::now() < until {
        let number = times.len();
        let body = format!(
            r#"{{"tool":"tool{}","args":{{"path":"src/part{number}/lib.rs"}}}}"#,
            number % TOOLS
        );
        let request = format!(
            "POST /v1/actions HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n\
             content-length: {}\r\n\r\n{body}",
            body.len()
        );
        let sent = Instant::now();
        stream.write_all(request.as_bytes()).await?;
        reply.clear();
        while !reply.ends_with(b"}") {
            ensure!(stream.read_buf(&mut reply).await? > 0, "the gate hung up");
        }
        times.push(sent.elapsed());
        let reply = str::from_utf8(&reply).context("the answer is not text")?;
        ensure!(reply.contains(r#""execute":true"#), "not allowed: {reply}");
    }
    Ok(times)
}
