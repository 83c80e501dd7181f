//! Compares a preview with the bare statement, in time and in the gate's memory.

mod common;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use common::{Site, percentile};
use countersign_http_client as http_client;
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

const POLICY: &str = "roles.agent = { tools = ['*'], write = ['table:*'] }";
/// The number of rows that change, and the number of runs to time. The last load exceeds the
/// default limit.
const LOADS: [(u32, usize); 5] =
    [(1, 21), (10_000, 5), (100_000, 3), (1_000_000, 1), (2_500_000, 1)];
const STATEMENTS: [(&str, &str); 2] = [
    ("update", "UPDATE customers SET status = 'dormant', balance = balance + 1 WHERE id <= "),
    ("delete", "DELETE FROM customers WHERE id <= "),
];
const FILL: &str = "
    CREATE TABLE customers (id integer PRIMARY KEY, name text, email text, status text, balance bigint);
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2500000)
    INSERT INTO customers
    SELECT n, 'Customer ' || n, 'c' || (n % 99991 * 7919) || '@example.com', 'active', n % 9973 * 37 FROM numbers;
    ANALYZE";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    sqlx::any::install_default_drivers();
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let postgres =
        std::env::var("COUNTERSIGN_TEST_POSTGRES").context("run it with `make bench`")?;
    println!("database   statement       rows    bare ms   preview ms   peak MiB   answer");
    for (name, url) in
        [("SQLite", format!("sqlite:{}", file.path().display())), ("PostgreSQL", postgres)]
    {
        let mut db = AnyConnection::connect(&url).await?;
        run(&mut db, FILL).await?;
        for (rows, runs) in LOADS {
            for (verb, start) in STATEMENTS {
                let sql = format!("{start}{rows}");
                let mut times = Vec::new();
                for _ in 0..runs {
                    times.push(run(&mut db, &format!("BEGIN; {sql}; ROLLBACK")).await?);
                }
                let (bare, (preview, peak, status)) =
                    (percentile(&mut times, 50), preview(&url, &sql, runs).await?);
                let expected = match rows {
                    2_000_001.. => "blocked",
                    100_001.. if name == "PostgreSQL" => "go-ahead",
                    _ => "needs_approval",
                };
                ensure!(status == expected, "{sql}: {status}");
                println!(
                    "{name:<10} {verb:<9} {rows:>10} {bare:>10.1} {preview:>12.1} {peak:>10}   {status}"
                );
            }
        }
    }
    Ok(())
}

async fn run(db: &mut AnyConnection, sql: &str) -> Result<Duration> {
    let started = Instant::now();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(db).await?;
    Ok(started.elapsed())
}

/// Times a new gate from the request to its durable answer. Returns the median time, the gate's
/// peak memory and the answer's status.
async fn preview(url: &str, sql: &str, runs: usize) -> Result<(f64, u64, String)> {
    let site = Site::new(&format!("connectors.crm = {{ kind = 'sql', url = '{url}' }}"), POLICY)?;
    let (token, gate) = (site.token("bot", "agent")?, site.serve()?);
    let address = format!("http://{}/v1/actions", site.address);
    let (client, mut times, mut answer) =
        (http_client::client(&address.parse()?)?, Vec::new(), Value::Null);
    for number in 0..runs {
        let call = json!({ "tool": "crm_execute", "args": { "sql": sql } });
        let request = client.post(&address).bearer_auth(&token).header("idempotency-key", number);
        let started = Instant::now();
        answer = request.json(&call).send().await?.json().await?;
        times.push(started.elapsed());
    }
    let memory = std::fs::read_to_string(format!("/proc/{}/status", gate.0.id()))?;
    let peak = memory.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak")?;
    let peak: u64 = peak.trim_end_matches("kB").trim().parse()?;
    let status = answer.get("status").and_then(Value::as_str).context("no status")?;
    let message = answer.get("message").and_then(Value::as_str).unwrap_or_default();
    let status = if message.contains("go-ahead") { "go-ahead" } else { status };
    Ok((percentile(&mut times, 50), peak >> 10, status.to_owned()))
}
