//! Kills the real binary at random moments under load, and then compares the audit log with the
//! targets' own records.
//!
//! On PostgreSQL, three gates run behind nginx. `KILLS` sets the number of kills, and `SEED` their
//! timing.

use std::collections::{BTreeMap, HashMap};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use countersign_types::PersonRole::Approver;
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::harness::{
    Agent, Browser, Db, MockService, Program, ServerProcess, TargetDatabase, TestGate, free_port,
    wait_until,
};

on_both_databases!(nothing_is_forgotten_repeated_or_unapproved);

const POLICY: &str = "tools.mail.class = 'external'\ntools.look.class = 'read'\nroles.coder = { tools = ['*'], write = ['table:ledger'] }";
const TOOLS: [&str; 4] = ["crm_execute", "shop_pay", "mail", "look"];

/// What the agents and their approvers saw and did. Each call is identified by a unique marker in
/// its arguments.
#[derive(Default)]
struct Observations {
    answers: Vec<(String, String)>,
    signed: Vec<String>,
    /// The targets of the tools that the caller executes.
    released: Vec<String>,
}

struct Worker<'a> {
    agent: Agent,
    approver: Browser,
    observed: &'a Mutex<Observations>,
}

/// Returns the HTTP status and the body, or `None` if no gate answered.
async fn send(request: RequestBuilder) -> Option<(u16, Value)> {
    let response =
        request.send().await.ok().filter(|response| !response.status().is_server_error())?;
    Some((
        response.status().as_u16(),
        serde_json::from_slice(&response.bytes().await.ok()?).unwrap_or_default(),
    ))
}

impl Worker<'_> {
    /// Sends `request` again until a gate answers, and records the answer.
    async fn send_until_answered(&self, marker: &str, request: RequestBuilder) -> Value {
        loop {
            if let Some((code, answer)) = send(request.try_clone().unwrap()).await {
                assert!(code == 200 || code == 409, "{answer}");
                let mut observed = self.observed.lock().unwrap();
                observed.answers.push((
                    answer["id"].as_str().unwrap().to_owned(),
                    answer["status"].as_str().unwrap().to_owned(),
                ));
                observed.released.extend((answer["execute"] == true).then(|| marker.to_owned()));
                return answer;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn sign(&self, marker: &str, action: &Value) -> Option<()> {
        let post = |path, body| {
            send(
                self.approver
                    .request(Method::POST, path)
                    .header("origin", &self.approver.origin)
                    .json(&body),
            )
        };
        let intent = json!({ "intent": { "approve": { "action": action["id"], "envelope": action["envelope_hash"] } } });
        let options =
            serde_json::from_str(post("/console/begin_prompt", intent).await?.1.as_str()?).ok()?;
        self.observed.lock().unwrap().signed.push(marker.to_owned());
        post("/console/finish_prompt", json!({ "credential": self.approver.assertion(options) }))
            .await
            .map(drop)
    }

    /// Proposes a call, has it signed and commits it. One call in five is committed without a
    /// signature.
    async fn run_to_end(&self, marker: &str, number: usize) {
        let tool = TOOLS[number % TOOLS.len()];
        let args = if tool == "crm_execute" {
            json!({ "sql": format!("INSERT INTO ledger VALUES ('{marker}')") })
        } else {
            json!({ "word": marker })
        };
        let proposal = || {
            self.agent
                .request(Method::POST, "/v1/actions")
                .header("idempotency-key", marker)
                .json(&json!({ "tool": tool, "args": args }))
        };
        let action = self.send_until_answered(marker, proposal()).await;
        if action["status"] == "needs_approval" {
            while !number.is_multiple_of(5)
                && self.send_until_answered(marker, proposal()).await["status"] == "needs_approval"
            {
                self.sign(marker, &action).await;
            }
            let path = format!("/v1/actions/{}/commit", action["id"].as_str().unwrap());
            let commit = || {
                self.send_until_answered(
                    marker,
                    self.agent
                        .request(Method::POST, &path)
                        .json(&json!({ "envelope_hash": action["envelope_hash"], "args": args })),
                )
            };
            tokio::join!(commit(), commit());
        }
        assert_eq!(self.send_until_answered(marker, proposal()).await["id"], action["id"]);
    }
}

/// Starts nginx, which spreads requests over `ports` and sends none twice.
fn proxy(gate: &TestGate, ports: &[u16]) -> ServerProcess {
    let servers: String =
        ports.iter().map(|port| format!("server 127.0.0.1:{port} max_fails=0;")).collect();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path {name};"))
        .concat();
    let site = format!(
        "server {{ listen {}; location / {{ proxy_pass http://gates; proxy_http_version 1.1; }} }}",
        gate.config().listen
    );
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {folders} upstream gates {{ {servers} }} {site} }}"
    );
    std::fs::write(gate.folder.path().join("nginx.conf"), config).unwrap();
    let nginx = Command::new("nginx")
        .args(["-e", "nginx.log", "-c", "nginx.conf", "-p"])
        .arg(gate.folder.path())
        .spawn();
    ServerProcess(nginx.expect("run this under scripts/with-nginx"))
}

async fn nothing_is_forgotten_repeated_or_unapproved(db: Db) {
    let [kills, seed] = [("KILLS", 12), ("SEED", 1)]
        .map(|(name, default)| std::env::var(name).map_or(default, |value| value.parse().unwrap()));
    let (service, crm) = (
        MockService::start().await,
        TargetDatabase::new(db, "CREATE TABLE ledger (word TEXT)").await,
    );
    let targets = format!(
        "[connectors.crm]\nkind = 'sql'\nurl = '{}'\n[connectors.shop]\nkind = 'http'\nurl = '{}/api'\ntools.pay = {{ method = 'POST', path = '/refunds', schema = {{}} }}",
        crm.url, service.url
    );
    let mut gate = TestGate::with_connectors(db, POLICY, |_| targets).await;
    let ((agent, admin), observed, mut workers) =
        (gate.coder_and_admin().await, Mutex::default(), Vec::new());
    for number in 0..4 {
        workers.push(Worker {
            agent: agent.clone(),
            approver: gate
                .enrol_confirmed(&admin, &format!("approver{number}"), Approver, &[])
                .await,
            observed: &observed,
        });
    }
    gate.shut_down().await;

    let (own, program) = (gate.config().listen.port(), Program::at(gate.folder.path()));
    let ports =
        if db == Db::Sqlite { vec![own] } else { vec![free_port(), free_port(), free_port()] };
    let config = std::fs::read_to_string(gate.folder.path().join("countersign.toml")).unwrap();
    for port in &ports {
        let config = format!(
            "public_url = '{}'\n{}",
            gate.url,
            config.replacen(&own.to_string(), &port.to_string(), 1)
        );
        std::fs::write(gate.folder.path().join(format!("{port}.toml")), config).unwrap();
    }
    let start =
        |port: &u16| Some(block_in_place(|| program.start(&format!("serve --config {port}.toml"))));
    let (_proxy, mut gates) = (
        (db == Db::Postgres).then(|| proxy(&gate, &ports)),
        Vec::from_iter(ports.iter().map(start)),
    );
    let is_over = AtomicBool::new(false);
    let working = join_all(workers.iter().enumerate().map(async |(index, worker)| {
        for number in (index..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            let marker = format!("w{index}-{number}");
            tokio::time::timeout(Duration::from_secs(120), worker.run_to_end(&marker, number))
                .await
                .expect(&marker);
        }
    }));
    let killing = || {
        let mut random = StdRng::seed_from_u64(seed);
        for _ in 0..kills {
            std::thread::sleep(Duration::from_micros(random.random_range(0..300_000)));
            let victim = random.random_range(0..gates.len());
            gates[victim] = None;
            gates[victim] = start(&ports[victim]);
        }
        is_over.store(true, Ordering::Relaxed);
    };
    let runtime = tokio::runtime::Handle::current();
    block_in_place(|| {
        std::thread::scope(|scope| {
            (scope.spawn(killing), runtime.block_on(working)).0.join().unwrap()
        })
    });
    wait_until(async || {
        gate.query_column("SELECT status FROM actions WHERE status = 'running'").await.is_empty()
    })
    .await;

    let export = gate.run("audit export").assert_ok().stdout;
    std::fs::write(gate.folder.path().join("export"), &export).unwrap();
    gate.run(&format!("verify export --key {}", gate.run("audit key").assert_ok().stdout.trim()))
        .assert_ok();
    let mut observed = observed.into_inner().unwrap();
    observed.released.extend(crm.query_column("SELECT word FROM ledger").await);
    observed.released.extend(
        service.writes().iter().map(|request| request.body["word"].as_str().unwrap().to_owned()),
    );
    println!("{kills} kills; actions by their last status: {:?}", check(&export, &observed));
}

fn check(export: &str, observed: &Observations) -> BTreeMap<String, usize> {
    let (mut steps, mut calls) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
    for entry in export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let Some(id) = entry["action"].as_str().map(str::to_owned) else { continue };
        let (args, tool) = (
            &entry["payload"]["proposal"]["args"],
            &entry["payload"]["proposal"]["envelope"]["tool"],
        );
        if let Some(marker) =
            args["word"].as_str().or(args["sql"].as_str().and_then(|sql| sql.split('\'').nth(1)))
        {
            assert!(
                calls.insert(marker.to_owned(), (id.clone(), tool.clone())).is_none(),
                "{marker} has two actions"
            );
        }
        steps.entry(id).or_default().push(entry["kind"].as_str().unwrap().replace("action.", ""));
    }
    for (id, status) in &observed.answers {
        assert!(steps[id].contains(status), "the answer `{status}` for {id} was forgotten");
    }
    let (mut effects, mut tally) = (HashMap::<_, usize>::new(), BTreeMap::new());
    observed.released.iter().for_each(|marker| *effects.entry(marker).or_default() += 1);
    assert!(effects.keys().all(|marker| calls.contains_key(*marker)));
    for (marker, (id, tool)) in &calls {
        let (last, times) = (steps[id].last().unwrap(), effects.get(marker).copied().unwrap_or(0));
        let allowed = match last.as_str() {
            "succeeded" => 1..=1,
            "released" | "unknown" => 0..=1,
            _ => 0..=0,
        };
        assert!(allowed.contains(&times), "{marker} is {last}, and took effect {times} times");
        assert!(
            times == 0 || tool == "look" || observed.signed.contains(marker),
            "{marker} ran unapproved"
        );
        *tally.entry(last.clone()).or_default() += 1;
    }
    assert!(
        ["succeeded", "released", "needs_approval"]
            .iter()
            .all(|status| tally.contains_key(*status)),
        "{tally:?}"
    );
    tally
}
