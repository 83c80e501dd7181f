//! Validators, step checks, machine reviewers and overrules.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_types::PersonRole::Approver;
use ed25519_dalek::{Signature, VerifyingKey};
use serde_json::{Value, json};

use crate::harness::{
    Agent, Browser, Db, MockService, Program, RecordedRequest, Reply, SqlFixture, TestGate,
    wait_until,
};

on_both_databases!(an_invariant_sees_each_changed_row, a_person_overrules_a_contested_rejection);

const ROLE: &str = "tools.pay = { class = 'external', secret = ['pin'] }\ntools.note = { class = 'reversible_write' }\n\
    tools.rotate = { class = 'credential' }\nroles.coder = { tools = ['*'], write = ['path:**'] }\n";

/// Starts a gate with `routes`, which may name the validators `judge`, `second`, `logic`, `mind`,
/// `silent` and `down`.
async fn start(db: Db, routes: &str) -> (TestGate, MockService, Agent, Browser) {
    let service = MockService::start().await;
    let table = |(name, path, more): (&str, &str, &str)| {
        format!(
            "[validators.{name}]\nurl = '{}/{path}'\nheaders.x-key = 'its-own-key'\n{more}\n",
            service.url
        )
    };
    let tables = [
        ("judge", "judge/a", "kind = 'http'"),
        ("second", "judge/silent", "kind = 'http'\ntimeout = '25s'"),
        ("logic", "judge/b", "kind = 'http'\nchecks = 'steps'"),
        (
            "mind",
            "v1",
            "kind = 'model'\nmodel = 'small'\ninstructions = 'Be strict.'\nparameters.temperature = 0",
        ),
        ("silent", "judge/silent", "kind = 'http'\ntimeout = '50ms'"),
        ("down", "api/broken", "kind = 'http'"),
    ];
    let gate =
        TestGate::with_connectors(db, &format!("{ROLE}{routes}"), |_| tables.map(table).concat())
            .await;
    let (agent, admin) = gate.coder_and_admin().await;
    (gate, service, agent, admin)
}

/// Returns arguments that make the mock validator answer with `verdict` and the keys of `more`.
fn args_for_verdict(verdict: &str, more: Value) -> Value {
    let mut answer = more;
    answer["verdict"] = verdict.into();
    json!({ "say": answer.to_string() })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_gets_a_signed_envelope_and_none_of_the_agents_words() {
    let (gate, service, agent, admin) =
        start(Db::Sqlite, "routes = [{ name = 'r', control = 'approve', validators = ['judge'] }]")
            .await;
    let mut args = args_for_verdict("pass", json!({ "evidence": { "limit": "within it" } }));
    args["pin"] = "correct horse".into();
    let steps = json!([{ "premise": "my thinking", "conclusion": "so" }]);
    let call = json!({ "tool": "pay", "args": args, "reason": "my thinking", "turn": "my thinking", "preview": { "why": "my thinking" }, "steps": steps });
    let pay = agent.post("/v1/actions", call.clone()).await.assert_status("needs_approval");
    assert_eq!(agent.post("/v1/actions", call).await.id(), pay.id());
    agent.write("a", "new\n").await.assert_status("needs_approval");

    let [RecordedRequest { headers, body: asked, .. }, write] =
        service.writes().try_into().unwrap();
    assert!(
        asked["envelope"]["action"] == pay["id"]
            && !asked.to_string().contains("thinking")
            && !asked.to_string().contains("horse"),
        "{asked}"
    );
    assert_eq!(write.body["preview"]["changes"][0]["hunks"][0]["text"], "+new\n");
    let header = |name: &str| headers[name].to_str().unwrap();
    let key = hex::decode(
        std::fs::read_to_string(gate.folder.path().join("data/signing.pub")).unwrap().trim(),
    )
    .unwrap();
    let signature = Signature::from_slice(
        &BASE64_STANDARD.decode(header("webhook-signature").strip_prefix("v1a,").unwrap()).unwrap(),
    )
    .unwrap();
    let signed = format!("{}.{}.{asked}", header("webhook-id"), header("webhook-timestamp"));
    VerifyingKey::try_from(key.as_slice())
        .unwrap()
        .verify_strict(signed.as_bytes(), &signature)
        .unwrap();
    assert!(header("x-key") == "its-own-key" && !headers.contains_key("authorization"));

    admin.card(&pay).await.assert_contains("validator judge").assert_contains("within it");
    admin.approve(&pay).await.assert_ok();
    assert!(
        gate.run(&format!("audit receipt {}", pay.id()))
            .assert_prints(&["within it", "validations_hash"])
            .stdout
            .ends_with('\n')
    );
    agent.commit_args(&pay, args).await.assert_status("released");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_answer_and_each_fault_has_its_status() {
    let route = |name: &str| {
        format!(
            "{{ name = '{name}', control = 'allow', when = \"agent == '{name}'\", validators = ['{name}'] }}"
        )
    };
    let (gate, service, _, admin) = start(
        Db::Sqlite,
        &format!("routes = [{}]", ["judge", "mind", "silent", "down"].map(route).join(",")),
    )
    .await;
    for name in ["judge", "mind"] {
        let agent = gate.agent(name, "coder").await;
        agent.propose("pay", args_for_verdict("pass", json!({}))).await.assert_status("released");
        let rejection = args_for_verdict(
            "reject",
            json!({ "feedback": "Ask for less, its-own-key", "evidence": "the limit is 7" }),
        );
        let rejected = agent
            .propose("note", rejection.clone())
            .await
            .assert_status("needs_revision")
            .assert_reason("validator_rejected")
            .assert_contains("Ask for less, [hidden]");
        assert!(rejected["next"] == "revise" && !rejected.text.contains("limit is 7"));
        assert_eq!(agent.propose_with_key("new", "note", rejection).await.id(), rejected.id());
        agent
            .post_to_action(&rejected, "contest", json!({ "reason": "No" }))
            .await
            .assert_code(409);

        let unsure = agent
            .propose_in_run("r", "note", args_for_verdict("unsure", json!({})))
            .await
            .assert_status("needs_approval");
        admin.grant(&unsure, "run").await.assert_code(400);
        admin.approve(&unsure).await.assert_ok();
        agent
            .commit_args(&unsure, args_for_verdict("unsure", json!({})))
            .await
            .assert_status("released");
        for answer in [
            "",
            "yes",
            "{}",
            r#"["pass"]"#,
            r#"{"verdict":"PASS"}"#,
            r#"{"verdict":"reject","verdict":"pass"}"#,
            r#"{"verdict":"pass"} {}"#,
        ] {
            agent
                .propose("note", json!({ "say": answer }))
                .await
                .assert_status("blocked")
                .assert_reason("validator_failed");
        }
    }
    for (name, cause) in [("silent", "no answer within 50ms"), ("down", "502")] {
        let blocked = gate
            .agent(name, "coder")
            .await
            .propose("note", json!({}))
            .await
            .assert_status("blocked")
            .assert_reason("validator_failed");
        admin.card(&blocked).await.assert_contains(cause);
    }

    gate.agent("other", "coder").await.propose("note", json!({})).await.assert_status("released");
    let asked =
        service.writes().into_iter().find(|request| request.line.contains("chat")).unwrap().body;
    assert!(asked["messages"][0]["content"].as_str().unwrap().ends_with("Be strict."));
    assert_eq!(
        json!([
            asked["model"],
            asked["temperature"],
            asked["response_format"]["json_schema"]["strict"]
        ]),
        json!(["small", 0, true])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn validators_run_side_by_side_and_hold_up_nothing_else() {
    let routes = "routes = [{ name = 'r', tools = ['pay'], control = 'allow', validators = ['second', 'silent'] }]";
    let (_gate, service, agent, _) = start(Db::Sqlite, routes).await;
    let other = agent.clone();
    let slow = tokio::spawn(async move { other.propose("pay", json!({})).await });
    // The second is asked while the first has yet to answer.
    wait_until(async || service.writes().len() == 2).await;
    agent.propose("note", json!({})).await.assert_status("released");
    assert!(!slow.is_finished());
    slow.abort();
}

async fn an_invariant_sees_each_changed_row(db: Db) {
    let schema = "CREATE TABLE accounts (id INTEGER PRIMARY KEY, owner TEXT, balance INTEGER); INSERT INTO accounts VALUES (1, 'it''s', 50), (2, NULL, 5)";
    let policy = "roles.coder = { tools = ['*'], write = ['table:*', 'path:**'] }\n\
        validators.solvent = { require = \"rows.all(r, r.after.balance >= 0 && !has(r.after.owner))\", feedback = 'No overdrafts' }\n\
        validators.tidy = { require = \"files.all(f, f.added.all(line, !line.contains('TODO')))\", feedback = 'Finish it' }\n\
        routes = [{ name = 'sql', tools = ['crm_execute'], control = 'allow', validators = ['solvent', 'expected'] }, \
        { name = 'files', tools = ['repo_write'], control = 'allow', validators = ['tidy'] }]";
    let bank = SqlFixture::new(db, schema, policy, "").await;
    let run = async |sql: &str, expect: Value| {
        bank.agent
            .post(
                "/v1/actions",
                json!({ "tool": "crm_execute", "args": { "sql": sql }, "expect": expect }),
            )
            .await
    };
    let (large, small) =
        ("UPDATE accounts SET balance = balance - 10", "UPDATE accounts SET balance = balance - 5");
    run(large, json!({ "count": 2 }))
        .await
        .assert_status("needs_revision")
        .assert_contains("No overdrafts");
    run(small, Value::Null).await.assert_status("needs_revision").assert_contains("Send `expect`");
    run(small, json!({ "count": 1 }))
        .await
        .assert_status("needs_revision")
        .assert_contains("You expected 1, and it would change 2 rows");
    run(small, json!({ "resources": ["table:other"] }))
        .await
        .assert_status("needs_revision")
        .assert_contains("[table:accounts]");
    run("DELETE FROM accounts", json!({ "count": 2 }))
        .await
        .assert_status("blocked")
        .assert_reason("validator_failed");
    assert_eq!(bank.crm.count("accounts WHERE balance IN (50, 5)").await, 2);
    run(small, json!({ "count": 2, "resources": ["table:accounts"] }))
        .await
        .assert_status("succeeded");

    // The target has changed, so the same call is checked afresh.
    bank.crm.execute("UPDATE accounts SET balance = 100").await;
    run(large, json!({ "count": 2 })).await.assert_status("succeeded");
    run("UPDATE accounts SET balance = 1, owner = 'it''s mine'", json!({ "count": 2 }))
        .await
        .assert_status("needs_revision");
    bank.agent
        .write("a", "one\nTODO\n")
        .await
        .assert_status("needs_revision")
        .assert_contains("Finish it");
    bank.agent.write("a", "one\n").await.assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_step_is_checked_alone_and_the_one_that_fails_is_named() {
    let (_gate, service, agent, admin) =
        start(Db::Sqlite, "routes = [{ name = 'r', control = 'allow', validators = ['logic'] }]")
            .await;
    let step = |premise: &str, verdict: &str| json!({ "premise": premise, "conclusion": json!({ "verdict": verdict, "feedback": "It does not follow" }).to_string(), "sources": ["ticket"] });
    let propose_with_steps = async |steps: Value| {
        agent
            .post(
                "/v1/actions",
                json!({ "tool": "pay", "args": { "payee": "acme" }, "steps": steps }),
            )
            .await
    };
    let rejected = propose_with_steps(json!([
        step("first", "pass"),
        step("second", "reject"),
        step("third", "pass")
    ]))
    .await
    .assert_status("needs_revision");
    assert!(rejected["message"].as_str().unwrap().ends_with("Reason: Step 2: It does not follow"));
    for RecordedRequest { body: asked, .. } in service.writes() {
        assert_eq!(
            ["first", "second", "third", "acme"]
                .iter()
                .filter(|marker| asked.to_string().contains(*marker))
                .count(),
            1
        );
    }
    admin
        .card(&rejected)
        .await
        .assert_contains("validator logic, on step 2")
        .assert_contains("[ticket]");
    let padded = propose_with_steps(json!([step("other", "pass"), step("second", "reject")])).await;
    assert_eq!(padded.id(), rejected.id());
    propose_with_steps(json!(vec![step("a", "pass"); 21])).await.assert_error(400, "at most 20");
    agent
        .post_to_action(
            &propose_with_steps(json!([])).await.assert_status("needs_approval"),
            "cancel",
            json!({}),
        )
        .await
        .assert_ok();
    propose_with_steps(json!([step("first", "pass"), step("mended", "pass")]))
        .await
        .assert_status("released");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_machine_decides_only_with_evidence_and_only_what_its_route_covers() {
    let routes = "tools.copy = { class = 'external', resources = { paths = 'file' } }\n\
        routes = [{ name = 'machine', tools = ['pay', 'rotate'], control = 'approve', reviewer = 'judge' }, \
        { name = 'large', tools = ['pay'], when = 'has(args.large)', control = 'approve' }, \
        { name = 'scratch', tools = ['copy'], touches = ['path:tmp/**'], control = 'approve', reviewer = 'judge' }]";
    let (gate, _service, agent, admin) = start(Db::Sqlite, routes).await;
    let sure = |more: Value| {
        Value::from_iter(
            args_for_verdict("pass", json!({ "evidence": "It is small" }))
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .chain(more.as_object().unwrap().clone()),
        )
    };
    let pay = agent.propose("pay", sure(json!({}))).await.assert_status("released");
    admin
        .card(&pay)
        .await
        .assert_contains("Approved by machine reviewer judge, and by no person")
        .assert_contains("It is small");
    admin.page("/audit?event=released").await.assert_contains("machine reviewer judge");
    gate.run("audit export --format csv").assert_prints(&[",machine reviewer judge,"]);
    gate.verify(&gate.run("audit export").assert_ok().stdout, "")
        .assert_prints(&["machine reviewer judge, and no person, approved"]);

    agent
        .propose("pay", args_for_verdict("pass", json!({ "evidence": " " })))
        .await
        .assert_status("needs_approval");
    agent
        .propose("pay", args_for_verdict("unsure", json!({})))
        .await
        .assert_status("needs_approval");
    agent
        .propose("pay", args_for_verdict("reject", json!({})))
        .await
        .assert_status("needs_revision");
    agent.propose("pay", sure(json!({ "large": true }))).await.assert_status("needs_approval");
    agent.propose("copy", sure(json!({ "paths": ["tmp/a"] }))).await.assert_status("released");
    agent
        .propose("copy", sure(json!({ "paths": ["tmp/b", "src/b"] })))
        .await
        .assert_status("needs_approval");
    agent
        .propose("copy", sure(json!({ "paths": ["TMP/c"] })))
        .await
        .assert_status("needs_approval");
    agent
        .propose("rotate", sure(json!({})))
        .await
        .assert_status("denied")
        .assert_reason("forbidden_class");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credential_is_lifted_only_by_name_and_with_a_validator_and_a_person() {
    let routes = "tools.other = { class = 'credential' }\nroutes = [{ name = 'all', control = 'approve', validators = ['judge'] }, \
        { name = 'keys', tools = ['rotate'], when = 'args.key == \"test\"', control = 'approve', validators = ['judge'], scopes = ['run'] }]";
    let (gate, _service, agent, admin) = start(Db::Sqlite, routes).await;
    agent.propose("other", json!({})).await.assert_status("denied");
    agent
        .propose("rotate", json!({ "key": "live" }))
        .await
        .assert_status("denied")
        .assert_reason("forbidden_class");
    let rotation = agent
        .propose_in_run("r", "rotate", json!({ "key": "test" }))
        .await
        .assert_status("needs_approval");
    admin.grant(&rotation, "run").await.assert_code(400);
    admin.approve(&rotation).await.assert_ok();
    agent.commit_args(&rotation, json!({ "key": "test" })).await.assert_status("released");

    for (route, cause) in [
        ("classes = ['credential'], control = 'approve'", "cannot lift"),
        ("classes = ['credential'], control = 'allow', validators = ['judge']", "cannot lift"),
        (
            "classes = ['credential'], control = 'approve', validators = ['judge'], reviewer = 'judge'",
            "cannot lift",
        ),
        ("control = 'approve', validators = ['juge']", "did you mean `judge`"),
        ("control = 'approve', reviewer = 'logic'", "cannot be a reviewer"),
        ("control = 'approve', overrule = true", "runs no validator"),
    ] {
        std::fs::write(
            gate.folder.path().join("policy.toml"),
            format!("{ROLE}routes = [{{ name = 'r', {route} }}]"),
        )
        .unwrap();
        Program::at(gate.folder.path()).run("check").assert_fails_with(&["policy.toml:5", cause]);
    }
}

async fn a_person_overrules_a_contested_rejection(db: Db) {
    let routes = "routes = [{ name = 'r', control = 'allow', validators = ['judge'], overrule = true, approvers = ['senior'] }]";
    let (gate, service, agent, admin) = start(db, routes).await;
    let senior = gate.enrol_confirmed(&admin, "senior", Approver, &[]).await;
    let [args, other] = ["Too high", "Too late"]
        .map(|feedback| args_for_verdict("reject", json!({ "feedback": feedback })));
    let (rejected, upheld) = (
        agent.propose("pay", args.clone()).await.assert_status("needs_revision"),
        agent.propose("pay", other).await,
    );
    assert_eq!(rejected["may_contest"], true);
    admin.approve(&rejected).await.assert_code(409);
    let contest = async |action: &Reply, reason: &str| {
        agent.post_to_action(action, "contest", json!({ "reason": reason })).await
    };
    contest(&rejected, " ").await.assert_error(400, "why the validator is wrong");
    let contested =
        contest(&rejected, "The limit was raised").await.assert_status("needs_approval");
    assert_eq!(
        (contest(&rejected, "Again").await.id(), service.writes().len()),
        (contested.id(), 2)
    );
    senior.reject(&contest(&upheld, "Please").await, "").await.assert_ok();
    contest(&upheld, "Please!").await.assert_status("rejected");

    agent
        .commit_args(&contested, args.clone())
        .await
        .assert_refused("needs_approval", "not_approved");
    senior
        .card(&contested)
        .await
        .assert_contains("you overrule")
        .assert_contains("Too high")
        .assert_contains("The limit was raised");
    admin.approve(&contested).await.assert_code(403);
    senior.approve(&contested).await.assert_ok();
    agent.commit_args(&contested, args).await.assert_status("released");
    gate.verify(&gate.run(&format!("audit receipt {}", contested.id())).assert_ok().stdout, "")
        .assert_prints(&["senior (approver", "overruling judge"]);
    let chart = gate
        .gate()
        .views
        .denies_page(&gate.person("admin").await, Default::default(), "UTC")
        .await
        .unwrap();
    assert_eq!(
        (&*chart.validators[0].role, chart.validators[0].counts),
        ("coder", [0, 0, 0, 0, 2, 2, 1])
    );
    admin.page("/denies").await.assert_contains("50.0%").assert_contains("of 2 asked; 0 sent back");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_is_no_way_around_a_validator() {
    let (_gate, _service, agent, admin) =
        start(Db::Sqlite, "routes = [{ name = 'r', control = 'approve', validators = ['judge'] }]")
            .await;
    let granting = agent.propose_in_run("r", "note", json!({})).await;
    admin.grant(&granting, "run").await.assert_ok();
    agent.commit_args(&granting, json!({})).await.assert_status("released");
    for (verdict, status) in
        [("pass", "released"), ("reject", "needs_revision"), ("unsure", "needs_approval")]
    {
        agent
            .propose_in_run("r", "note", args_for_verdict(verdict, json!({})))
            .await
            .assert_status(status);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_dismisses_a_reviewer_only_as_a_reviewer() {
    let routes = "routes = [{ name = 'check', control = 'allow', validators = ['judge'] }, \
        { name = 'review', control = 'approve', reviewer = 'judge' }, { name = 'big', control = 'approve', when = 'has(args.big)' }]";
    let (_gate, _service, agent, admin) = start(Db::Sqlite, routes).await;
    let granting = agent.propose_in_run("r", "note", json!({ "big": 1 })).await;
    admin.grant(&granting, "run").await.assert_ok();
    agent.commit_args(&granting, json!({ "big": 1 })).await.assert_status("released");
    agent
        .propose_in_run("r", "note", args_for_verdict("pass", json!({})))
        .await
        .assert_status("released");
    agent
        .propose_in_run("r", "note", args_for_verdict("reject", json!({})))
        .await
        .assert_status("needs_revision");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_that_a_validator_never_sees_does_not_ask_it_again() {
    let (_gate, service, agent, _) = start(
        Db::Sqlite,
        "routes = [{ name = 'r', tools = ['pay'], control = 'approve', reviewer = 'judge' }]",
    )
    .await;
    for steps in [json!([]), json!([{ "premise": "a", "conclusion": "b" }])] {
        agent
            .post(
                "/v1/actions",
                json!({ "tool": "pay", "args": args_for_verdict("reject", json!({})), "steps": steps }),
            )
            .await
            .assert_status("needs_revision");
    }
    assert_eq!(service.writes().len(), 1);
    agent
        .post(
            "/v1/actions",
            json!({ "tool": "repo_list", "args": { "path": "." }, "expect": { "count": 0 } }),
        )
        .await
        .assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_move_is_no_way_around_an_invariant() {
    let routes = "validators.clean = { require = \"files.all(f, !f.path.startsWith('pub/') || !('bad' in f.added))\", feedback = 'No' }\n\
        routes = [{ name = 'r', control = 'allow', validators = ['clean'] }]";
    let (_gate, _service, agent, _) = start(Db::Sqlite, routes).await;
    agent.write("pub/a", "bad\n").await.assert_status("needs_revision");
    agent.write("a", "bad\n").await.assert_status("succeeded");
    let to = |path| agent.propose("repo_move", json!({ "source": "a", "destination": path }));
    to("pub/a").await.assert_status("blocked").assert_reason("validator_failed");
    to("b").await.assert_status("succeeded");
}
