//! Measures how long the policy takes to evaluate one call, and how that time grows with the input.
//!
//! Set `TRAFFIC=calls.jsonl` to also replay a file of calls under the `coding` preset.

use std::collections::HashSet;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use countersign_core::policy::{Call, Evidence, MeasuredCall, Platform, Policy, Verdict};
use countersign_types::{Scope, ValidatorVerdict};
use serde_json::{Value, json};

const COMMANDS: [&str; 6] = [
    "git status",
    "cd src && grep -n 'fn main' app.rs lib.rs | head -20",
    "cargo test --workspace 2>&1 | tail -30",
    "git add -A && git commit -m \"Split the parser (no change in behaviour)\"",
    "sed -i 's/old_name/new_name/g' src/a.rs src/b.rs && rm src/c.rs",
    "find src -name '*.rs' -type f | sort | wc -l",
];
const QUERY: &str = "WITH won AS (SELECT account_id, sum(amount) AS total FROM leads WHERE stage = 'won' GROUP BY 1) \
    SELECT a.name, rank() OVER (ORDER BY total DESC) FROM won JOIN accounts a ON a.id = account_id";

fn main() -> Result<()> {
    println!("roles   load ms   path µs   shell µs   sql µs");
    for roles in [50, 5000] {
        bench_typical_calls(roles)?;
    }
    bench_invariant()?;
    bench_large_inputs()?;
    std::env::var("TRAFFIC").map_or(Ok(()), |path| replay_traffic(&path))
}

fn load(source: &str) -> Result<Policy> {
    Policy::load(source, &Platform::default())
        .map_err(|diagnostic| anyhow!(diagnostic.render("policy", source)))
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Times typical calls under a policy with `roles` roles. Each role has its own folder, lists and
/// route, and the calls cycle through the roles.
fn bench_typical_calls(roles: usize) -> Result<()> {
    let mut source = String::from("[commands]\n'cargo test' = 'reversible_write'\n[tools]\n");
    for (tool, kind) in [("read", "path"), ("shell", "command"), ("sql", "sql")] {
        source += &format!("{tool} = {{ class = 'read', resources = {{ input = '{kind}' }} }}\n");
    }
    for n in 0..roles {
        source += &format!(
            "[roles.role{n}]\nroot = '/w/team{n}'\ntools = ['read', 'shell', 'sql']\nrun = ['*']\n\
             read = ['path:docs/**', 'path:*.md', 'path:**', 'table:*']\nwrite = ['path:src/**', 'path:out{n}/*']\n\
             never = ['path:keys/**', 'path:**/.env', 'path:**/*.pem', 'path:~/.ssh/**']\n\
             [[routes]]\nname = 'route{n}'\nroles = ['role{n}']\ntouches = ['path:src/migrations/**']\ncontrol = 'approve'\n"
        );
    }
    let started = Instant::now();
    let policy = load(&source)?;
    let loading = started.elapsed();
    let names: Vec<_> = (0..roles).map(|n| format!("role{n}")).collect();
    let time = |tool: &str, texts: &[&str]| -> Result<f64> {
        let args: Vec<_> = texts.iter().map(|text| json!({ "input": text })).collect();
        let (started, calls) = (Instant::now(), 60_000);
        for (role, args) in names.iter().cycle().step_by(7).zip(args.iter().cycle()).take(calls) {
            let verdict = policy
                .evaluate_offline(&Call::new(role, tool, black_box(args)), &Evidence::default())
                .decision
                .verdict;
            ensure!(verdict.reason().is_none(), "{args}: {}", verdict.why());
        }
        Ok(micros(started.elapsed()) / calls as f64)
    };
    let path = time("read", &["src/server/http/intake.rs", "README.md", "docs/../src/lib.rs"])?;
    let shell = time("shell", &COMMANDS)?;
    let sql = time("sql", &[QUERY])?;
    println!("{roles:>5} {:>9.1} {path:>9.2} {shell:>10.1} {sql:>8.1}", micros(loading) / 1e3);
    Ok(())
}

/// Times what checking one invariant adds to a call.
fn bench_invariant() -> Result<()> {
    let policy = load(
        "tools.pay.class = 'external'\nroles.clerk.tools = ['pay']\nvalidators.adds-up = { feedback = 'No', \
         require = \"args.lines.map(l, l.amount).sum() == args.total && args.currency in ['EUR', 'USD']\" }",
    )?;
    let args = json!({ "lines": vec![json!({ "item": "a", "amount": 5 }); 10], "total": 50, "currency": "EUR" });
    let call = Call::new("clerk", "pay", &args);
    let calls = 60_000;
    let analysis = policy.analyze(&call).map_err(|verdict| anyhow!("{verdict:?}"))?;
    let measured = MeasuredCall { call: &call, analysis: &analysis, count: None, facts: None };
    let started = Instant::now();
    for _ in 0..calls {
        let result = policy.check_invariant("adds-up", black_box(measured), None, || None);
        ensure!(result.is_some_and(|validation| validation.verdict == ValidatorVerdict::Pass));
    }
    println!(
        "\nan invariant over ten lines: {:.1} µs",
        micros(started.elapsed()) / f64::from(calls)
    );
    Ok(())
}

/// Times the awkward inputs of `shapes.txt` at several sizes, and prints the slowest at each size.
fn bench_large_inputs() -> Result<()> {
    let policy = load(include_str!("../tests/judging/policy.toml"))?;
    println!("\ninput bytes   slowest ms   shape");
    for size in [1_000, 10_000, 100_000, 1_000_000] {
        let mut slowest = (Duration::ZERO, "");
        for line in include_str!("../tests/judging/shapes.txt").lines().skip(1) {
            let fields: Vec<_> = line.split('¦').collect();
            let [role, tool, start, open, middle, close] =
                fields.try_into().map_err(|_| anyhow!("{line}"))?;
            let times = size / (open.len() + close.len());
            let text = format!("{start}{}{middle}{}", open.repeat(times), close.repeat(times));
            let args = json!({ "input": text.replace('⏎', "\n") });
            let started = Instant::now();
            black_box(policy.evaluate_offline(&Call::new(role, tool, &args), &Evidence::default()));
            slowest = slowest.max((started.elapsed(), line));
        }
        println!("{size:>11} {:>12.1}   {}", micros(slowest.0) / 1e3, slowest.1);
    }
    Ok(())
}

/// Replays the calls in the file at `path`, and prints how many would prompt or be denied.
///
/// The approver is assumed to choose the `resource` scope whenever it is offered. Nothing is
/// executed.
fn replay_traffic(path: &str) -> Result<()> {
    let policy = load(include_str!("../../presets/coding.toml"))?;
    let mut times = Vec::new();
    let mut granted = HashSet::new();
    let (mut prompts, mut prompts_without_grants, mut denials) = (0, 0, 0);
    for line in std::fs::read_to_string(path).context("TRAFFIC must be an absolute path")?.lines() {
        let line: Value = serde_json::from_str(line)?;
        let text = |key| line.get(key).and_then(Value::as_str);
        let call = Call::new(
            "coder",
            text("tool").context("no tool")?,
            line.get("args").context("no args")?,
        );
        let started = Instant::now();
        let verdict = policy
            .evaluate_offline(
                &Call { root: text("root"), cwd: text("cwd"), ..call },
                &Evidence::default(),
            )
            .decision
            .verdict;
        times.push(started.elapsed());
        prompts_without_grants += usize::from(matches!(verdict, Verdict::NeedsApproval(_)));
        match verdict {
            Verdict::Allowed { .. } => {}
            Verdict::NeedsApproval(ask) if ask.scopes.contains(&Scope::Resource) => {
                prompts += usize::from(!ask.resources.iter().all(|name| granted.contains(name)));
                granted.extend(ask.resources);
            }
            Verdict::NeedsApproval(_) => prompts += 1,
            Verdict::Denied(_) | Verdict::Blocked { .. } => denials += 1,
        }
    }
    times.sort_unstable();
    let per_100 = |count: usize| 100.0 * count as f64 / times.len() as f64;
    let percentile = |rank: usize| times.get(times.len() * rank / 100).copied().map_or(0.0, micros);
    println!(
        "\n{} calls: {:.1} prompts ({:.1} without grants) and {:.1} denials per 100",
        times.len(),
        per_100(prompts),
        per_100(prompts_without_grants),
        per_100(denials)
    );
    println!("p50 {:.1} µs, p99 {:.1} µs", percentile(50), percentile(99));
    Ok(())
}
