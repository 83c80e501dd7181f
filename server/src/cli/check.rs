//! Judges calls offline, so that a team's CI fails when a role is widened.

use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use countersign_core::json;
use countersign_core::policy::{Call, Denial, Platform, Policy, Verdict};
use countersign_types::escape::visible;
use countersign_types::{Class, Reason, Scope, Tenant};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{CONFIG_FILE, POLICY_FILE, output};
use crate::config::Config;
use crate::text_file::TextFile;

#[derive(Args)]
pub struct Options {
    /// JSON Lines of {"role", "tool", "args"}, with optional "cwd", "root", "count", "lookup" and "expect"; by default, standard input
    calls: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

/// Where a policy is, for a command that needs no gate.
#[derive(Args)]
pub(super) struct Source {
    /// The policy; by default the configuration's, or policy.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Tells which tools the connectors bring. By default, a countersign.toml beside the policy
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The tenant whose entitlements apply
    #[arg(long, value_name = "NAME", default_value = Tenant::DEFAULT)]
    tenant: String,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `role`, `tool` and `args`")]
struct Line {
    role: String,
    tool: String,
    args: Value,
    cwd: Option<String>,
    root: Option<String>,
    /// What the gate would have measured and looked up.
    count: Option<u64>,
    lookup: Option<Value>,
    #[serde(default)]
    expect: Map<String, Value>,
}

#[derive(Serialize)]
struct Shown<'a> {
    status: &'a str,
    class: Option<Class>,
    reason: Option<Reason>,
    asks: &'a [String],
    scopes: &'a [Scope],
    why: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    validators: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reviewers: Vec<&'a str>,
}

/// 0 if every line is as expected, 1 if one is not, and 2 if there was nothing to judge by.
pub fn run(options: &Options) -> ExitCode {
    match load(&options.source)
        .and_then(|(_, policy, _)| judge_all(&policy, options.calls.as_deref()))
    {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => output::fail(&error, ExitCode::from(2)),
    }
}

pub(super) fn load(options: &Source) -> Result<(TextFile, Policy, Platform)> {
    let named = options.policy.as_deref().unwrap_or(Path::new(POLICY_FILE));
    let beside = Some(named.with_file_name(CONFIG_FILE)).filter(|path| path.exists());
    let (file, platform) = match options.config.clone().or(beside) {
        Some(path) => {
            let (config, tenant) = (Config::load(&path)?, Tenant::new(&options.tenant));
            let own = config.policy_path(&tenant)?;
            (
                TextFile::read(options.policy.as_deref().unwrap_or(own))?,
                config.settings.platform(&tenant),
            )
        }
        None => (TextFile::read(named)?, Platform::default()),
    };
    let policy = Policy::load(&file.text, &platform).map_err(|mistake| file.error(mistake))?;
    policy.warnings.iter().for_each(|warning| eprintln!("warning: {}", file.report(warning)));
    Ok((file, policy, platform))
}

fn judge_all(policy: &Policy, calls: Option<&Path>) -> Result<bool> {
    let calls = match calls.filter(|path| *path != "-") {
        Some(path) => TextFile::read(path)?,
        None if calls.is_none() && io::stdin().is_terminal() => {
            eprintln!("The policy loads. Give a file of calls to judge them.");
            return Ok(true);
        }
        None => {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
            TextFile::decode(Path::new("stdin"), &bytes)?
        }
    };
    if calls.text.trim().is_empty() {
        eprintln!("The policy loads, and {} has no calls to judge.", calls.path.display());
    }
    let (mut out, mut is_as_expected) = (BufWriter::new(io::stdout().lock()), true);
    for (text, number) in calls.text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
        let (shown, faults) = judge_line(policy, text)?;
        writeln!(out, "{shown}")?;
        for fault in faults {
            eprintln!("{}:{number}: {}", calls.path.display(), visible(&fault));
            is_as_expected = false;
        }
    }
    out.flush()?;
    Ok(is_as_expected)
}

/// The verdict as JSON, and each way in which it is not what the line expects.
fn judge_line(policy: &Policy, text: &str) -> Result<(String, Vec<String>)> {
    let line = json::parse(text.as_bytes()).map_err(|error| error.to_string()).and_then(|value| {
        serde_path_to_error::deserialize::<_, Line>(value).map_err(|error| error.to_string())
    });
    let (class, verdict) = match &line {
        Ok(Line { role, tool, args, cwd, root, count, lookup, .. }) => {
            let call =
                Call { cwd: cwd.as_deref(), root: root.as_deref(), ..Call::new(role, tool, args) };
            // No line names an owner, and a route that asks for one is sound all the same.
            let (reading, verdict) = policy.judge_given(
                &Call { owner: Some("the owner"), ..call },
                *count,
                lookup.as_ref(),
            );
            (reading.map(|reading| reading.class()), verdict)
        }
        Err(cause) => (None, Verdict::Denied(Denial::new(Reason::InvalidArguments, cause))),
    };
    let (asks, scopes) = match &verdict {
        Verdict::Ask(ask) => (ask.asks.as_slice(), ask.scopes.as_slice()),
        _ => Default::default(),
    };
    let named = |is_reviewer| {
        verdict
            .demands()
            .iter()
            .filter(|it| it.is_reviewer == is_reviewer)
            .map(|it| it.name.as_str())
            .collect()
    };
    let shown = Shown {
        status: verdict.word(),
        class,
        reason: verdict.reason(),
        asks,
        scopes,
        why: verdict.why(),
        validators: named(false),
        reviewers: named(true),
    };
    let faults = match line {
        Ok(line) if line.expect.is_empty() => Vec::new(),
        Ok(line) => mismatches(&line.expect, &serde_json::to_value(&shown)?, shown.why),
        Err(cause) => vec![cause],
    };
    Ok((serde_json::to_string(&shown)?, faults))
}

fn mismatches(expect: &Map<String, Value>, shown: &Value, why: &str) -> Vec<String> {
    let mismatch = |(key, expected): (&String, &Value)| match shown.get(key) {
        Some(found)
            if expected == found || expected.as_array().is_some_and(|any| any.contains(found)) =>
        {
            None
        }
        Some(found) => Some(format!("expected {key} {expected}, got {found} ({why})")),
        None => Some(format!("a verdict has no `{key}` to expect")),
    };
    expect.iter().filter_map(mismatch).collect()
}
