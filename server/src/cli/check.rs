//! `countersign check`: evaluates calls offline, so that a team's CI fails when a role is widened.

use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use countersign_core::json;
use countersign_core::policy::{Call, Denial, Evidence, Platform, Policy, Verdict};
use countersign_disk::text_file::TextFile;
use countersign_types::escape::escape_hidden;
use countersign_types::{Class, Reason, ResourceName, Scope, Tenant};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{CONFIG_FILE, POLICY_FILE, output};
use crate::config::Config;

#[derive(Args)]
pub struct Options {
    /// JSON Lines of {"role", "tool", "args"}, with optional "cwd", "root", "count", "lookup" and "expect"; by default, standard input
    calls: Option<PathBuf>,
    #[command(flatten)]
    source: PolicyOptions,
}

/// The options that locate a policy, for commands that need no running gate.
#[derive(Args)]
pub(super) struct PolicyOptions {
    /// The policy; by default the configuration's, or policy.toml
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// The configuration, which says which tools the connectors offer. By default, a
    /// countersign.toml beside the policy
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The tenant whose entitlements apply
    #[arg(long, value_name = "NAME", default_value = Tenant::DEFAULT)]
    tenant: String,
}

/// One line of input: a call, and the verdict that is expected for it.
#[derive(Deserialize)]
#[serde(expecting = "an object with `role`, `tool` and `args`")]
struct TestCase {
    role: String,
    tool: String,
    args: Value,
    cwd: Option<String>,
    root: Option<String>,
    /// `count` and `lookup` stand in for what a live gate would measure and look up.
    count: Option<u64>,
    lookup: Option<Value>,
    #[serde(default)]
    expect: Map<String, Value>,
}

/// One line of output.
#[derive(Serialize)]
struct VerdictOutput<'a> {
    status: &'a str,
    class: Option<Class>,
    reason: Option<Reason>,
    asks: &'a [ResourceName],
    scopes: &'a [Scope],
    why: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    validators: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reviewers: Vec<&'a str>,
}

/// Exits with 0 if every verdict is as expected, 1 if one is not, and 2 if the policy or the calls
/// cannot be loaded.
pub fn run(options: &Options) -> ExitCode {
    match load_policy(&options.source)
        .and_then(|(_, policy, _)| check_calls(&policy, options.calls.as_deref()))
    {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => output::report_error(&error, ExitCode::from(2)),
    }
}

/// Loads the policy that `options` name, and prints its warnings.
pub(super) fn load_policy(options: &PolicyOptions) -> Result<(TextFile, Policy, Platform)> {
    let named = options.policy.as_deref().unwrap_or(Path::new(POLICY_FILE));
    let beside = Some(named.with_file_name(CONFIG_FILE)).filter(|path| path.exists());
    let (file, platform) = match options.config.clone().or(beside) {
        Some(path) => {
            let config = Config::load(&path)?;
            let tenant = Tenant::new(&options.tenant);
            let configured = config.policy_path(&tenant)?;
            (
                TextFile::read(options.policy.as_deref().unwrap_or(configured))?,
                config.settings.platform(&tenant),
            )
        }
        None => (TextFile::read(named)?, Platform::default()),
    };
    let policy =
        Policy::load(&file.text, &platform).map_err(|diagnostic| file.error(diagnostic))?;
    policy.warnings.iter().for_each(|warning| eprintln!("warning: {}", file.report(warning)));
    Ok((file, policy, platform))
}

/// Prints a verdict for each call, and returns whether all were as expected.
fn check_calls(policy: &Policy, calls: Option<&Path>) -> Result<bool> {
    let calls = match calls.filter(|path| *path != "-") {
        Some(path) => TextFile::read(path)?,
        None if calls.is_none() && io::stdin().is_terminal() => {
            eprintln!("The policy loads. Give a file of calls to evaluate them.");
            return Ok(true);
        }
        None => {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
            TextFile::decode(Path::new("stdin"), &bytes)?
        }
    };
    if calls.text.trim().is_empty() {
        eprintln!("The policy loads, and {} has no calls to evaluate.", calls.path.display());
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let mut is_as_expected = true;
    for (text, number) in calls.text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
        let (verdict, failures) = check_line(policy, text)?;
        writeln!(out, "{verdict}")?;
        for failure in failures {
            eprintln!("{}:{number}: {}", calls.path.display(), escape_hidden(&failure));
            is_as_expected = false;
        }
    }
    out.flush()?;
    Ok(is_as_expected)
}

/// Evaluates one test case. Returns the verdict as JSON, and a message for each unmet expectation.
fn check_line(policy: &Policy, text: &str) -> Result<(String, Vec<String>)> {
    let line = json::parse(text.as_bytes()).map_err(|error| error.to_string()).and_then(|value| {
        serde_path_to_error::deserialize::<_, TestCase>(value).map_err(|error| error.to_string())
    });
    let (class, verdict) = match &line {
        Ok(TestCase { role, tool, args, cwd, root, count, lookup, .. }) => {
            let call =
                Call { cwd: cwd.as_deref(), root: root.as_deref(), ..Call::new(role, tool, args) };
            // A test case cannot name an owner. Supply one, so that a route that asks the owner
            // still works.
            let call = Call { owner: Some("the owner"), ..call };
            let evidence =
                Evidence { count: *count, lookup: lookup.clone(), ..Evidence::default() };
            let evaluation = policy.evaluate_offline(&call, &evidence);
            (evaluation.analysis.map(|analysis| analysis.class()), evaluation.decision.verdict)
        }
        Err(cause) => (None, Verdict::Denied(Denial::new(Reason::InvalidArguments, cause))),
    };
    let (asks, scopes) = match &verdict {
        Verdict::NeedsApproval(ask) => (ask.resources.as_slice(), ask.scopes.as_slice()),
        _ => Default::default(),
    };
    let validator_names = |is_reviewer| {
        verdict
            .validators()
            .iter()
            .filter(|validator| validator.is_reviewer == is_reviewer)
            .map(|validator| validator.name.as_str())
            .collect()
    };
    let output = VerdictOutput {
        status: verdict.as_str(),
        class,
        reason: verdict.reason(),
        asks,
        scopes,
        why: verdict.why(),
        validators: validator_names(false),
        reviewers: validator_names(true),
    };
    let failures = match line {
        Ok(line) if line.expect.is_empty() => Vec::new(),
        Ok(line) => mismatches(&line.expect, &serde_json::to_value(&output)?, output.why),
        Err(cause) => vec![cause],
    };
    Ok((serde_json::to_string(&output)?, failures))
}

/// Returns a message for each key of `expect` that the verdict does not match. An expected array
/// also matches any one of its items.
fn mismatches(expect: &Map<String, Value>, actual: &Value, why: &str) -> Vec<String> {
    let mismatch = |(key, expected): (&String, &Value)| match actual.get(key) {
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
