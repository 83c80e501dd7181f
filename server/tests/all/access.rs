//! Calls every endpoint and server function as every kind of caller, and compares the results with
//! the table in docs/access.md.

use countersign_types::PersonRole::{Admin, Approver, Auditor};
use countersign_types::team::FreezeTarget;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Agent, Browser, Db, OVERRULABLE_VALIDATOR, POLICY, TestGate, default_tenant};

const DOCUMENTED: &str = include_str!("../../../docs/access.md");
const INTENTS: [&str; 8] =
    ["enrol", "sign_in", "approve", "confirm", "invite", "add_agent", "add_passkey", "thaw"];

enum Caller {
    Agent(Agent),
    Person(Box<Browser>),
}

struct Fixture {
    gate: TestGate,
    owner: Agent,
    admin: Browser,
    link: String,
    /// A counter that makes each action differ from the earlier ones.
    number: u32,
}

impl Fixture {
    /// Returns the URL and the body of a request that would succeed for someone with the right to
    /// make it.
    async fn request(&mut self, path: &str, intent: Option<&str>) -> (String, Value) {
        self.number += 1;
        let to = self.number.to_string();
        let action = match path.ends_with("undo") || path.ends_with("citations") {
            true => self.owner.write(&to, "x").await,
            false if path.ends_with("contest") => {
                self.owner.propose("refund", json!({ "amount": 21, "doubtful": to })).await
            }
            false => self.owner.propose_email(&to).await,
        };
        let body = match (path, intent) {
            ("/v1/actions" | "/v1/survey", _) => {
                json!({ "tool": "send_email", "args": { "to": to } })
            }
            ("/v1/actions/{id}/commit" | "/v1/actions/{id}/outcome", _) => {
                self.admin.approve(&action).await.assert_ok();
                match path.ends_with("commit") {
                    true => {
                        json!({ "envelope_hash": action["envelope_hash"], "args": { "to": to } })
                    }
                    false => {
                        self.owner.commit_email(&action, &to).await.assert_status("released");
                        json!({ "status": "succeeded" })
                    }
                }
            }
            ("/v1/actions/{id}/undo", _) => json!({}),
            ("/v1/actions/{id}/citations", _) => json!({ "citations": [{ "source": "a" }] }),
            ("/v1/actions/{id}/contest", _) => json!({ "reason": "It is sound" }),
            ("/console/check_policy", _) => json!({ "source": "" }),
            ("/policy", _) => {
                json!(format!("do=propose&version=1&source=[roles.r{to}]"))
            }
            ("/freeze", _) => json!("target=role+reader"),
            ("/actions/{id}/edit", _) => json!(format!("value=other{to}")),
            ("/console/settle", _) => {
                self.admin.approve(&action).await.assert_ok();
                self.owner.commit_email(&action, &to).await.assert_status("released");
                self.owner
                    .post_to_action(&action, "outcome", json!({ "status": "unknown" }))
                    .await
                    .assert_status("unknown");
                json!({ "action": action.id(), "took_effect": true })
            }
            ("/mcp", _) => json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" }),
            ("/v1/runs", _) => json!({ "role": "reader" }),
            ("/console/reject", _) => json!({ "action": action.id(), "reason": "" }),
            ("/console/send_back", _) => json!({ "action": action.id(), "feedback": "Shorter" }),
            ("/console/escalate", _) => json!({ "action": action.id(), "note": "" }),
            ("/console/undo" | "/console/reveal", _) => json!({ "action": action.id() }),
            ("/console/revoke_grant", _) => {
                let write = self
                    .owner
                    .propose_in_run(
                        &to,
                        "repo_write",
                        json!({ "path": format!("guarded/{to}"), "content": "" }),
                    )
                    .await;
                self.admin.grant(&write, "call").await.assert_ok();
                self.owner.commit(&write).await.assert_status("succeeded");
                json!({ "action": write.id() })
            }
            ("/console/finish_prompt", _) => json!({ "credential": "{}" }),
            (_, Some("enrol")) => json!({ "intent": { "enrol": { "secret": self.link } } }),
            (_, Some("approve")) => json!({ "intent": Browser::approval_intent(&action) }),
            (_, Some("confirm")) => {
                json!({ "intent": self.gate.confirmation_intent("unconfirmed").await })
            }
            (_, Some("invite")) => {
                json!({ "intent": { "direct": { "invite": { "name": to, "powers": { "role": "admin", "groups": [] } } } } })
            }
            (_, Some("add_agent")) => {
                json!({ "intent": { "direct": { "add_agent": { "name": to, "role": "coder" } } } })
            }
            (_, Some("thaw")) => {
                let role = FreezeTarget::Role("planner".to_owned());
                self.gate.gate().freezes.freeze(&default_tenant(), &role, "admin").await.unwrap();
                json!({ "intent": { "direct": { "thaw": role } } })
            }
            (_, Some("add_passkey")) => json!({ "intent": { "direct": "add_passkey" } }),
            (_, intent) => json!({ "intent": intent }),
        };
        let asset = format!("{}.css", countersign_assets::STEM);
        let path = path
            .replace("/events", "/events?action={id}")
            .replace("/review", "/review?action={id}")
            .replace("{id}", action.id());
        (path.replace("{secret}", &self.link).replace("{name}", &asset), body)
    }

    async fn status(
        &mut self,
        caller: &Caller,
        method: &str,
        path: &str,
        intent: Option<&str>,
    ) -> u16 {
        let (url, body) = self.request(path, intent).await;
        let method = Method::from_bytes(method.as_bytes()).unwrap();
        let request = match caller {
            Caller::Agent(agent) => {
                agent.request(method, &url).header("accept", "application/json, text/event-stream")
            }
            Caller::Person(browser) => {
                // Each attempt starts from a session with no prompt open.
                browser.finish_prompt("{}").await;
                browser.request(method, &url)
            }
        };
        // Only a page sends its origin, and no page may speak MCP.
        let is_page = matches!(caller, Caller::Person(_)) || path != "/mcp";
        let request = if is_page { request.header("origin", &self.gate.url) } else { request };
        let request = match body {
            Value::String(form) => request.body(form),
            body => request.json(&body),
        };
        let response = request.send().await.unwrap();
        let redirects_to_result =
            response.headers().get("location").is_some_and(|to| to.as_bytes().starts_with(b"/a"));
        if redirects_to_result { 200 } else { response.status().as_u16() }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn who_can_do_what_matches_the_manual() {
    let gate = TestGate::with_policy(Db::Sqlite, &[POLICY, OVERRULABLE_VALIDATOR].concat()).await;
    let (owner, admin) = gate.coder_and_admin().await;
    let person = |browser| Caller::Person(Box::new(browser));
    let everyone = [
        ("Nobody", person(Browser::new(&gate.url))),
        ("The agent", Caller::Agent(owner.clone())),
        ("Another agent", Caller::Agent(gate.agent("other", "coder").await)),
        ("Foreign agent", Caller::Agent(gate.agent_in("acme", "bot", "coder").await)),
        ("Unconfirmed", person(gate.enrol("default", "unconfirmed", Admin, &[]).await)),
        ("Revoked", person(gate.enrol_confirmed(&admin, "revoked", Admin, &[]).await)),
        ("Auditor", person(gate.enrol_confirmed(&admin, "auditor", Auditor, &[]).await)),
        ("Approver", person(gate.enrol_confirmed(&admin, "approver", Approver, &[]).await)),
        ("Admin", person(gate.enrol_confirmed(&admin, "second", Admin, &[]).await)),
        ("Foreign admin", person(gate.enrol("acme", "admin", Admin, &[]).await)),
    ];
    gate.gate().admin.revoke_person(&default_tenant(), "revoked").await.unwrap();
    let link = gate.gate().admin.invite(&default_tenant(), "invited", Approver, &[]).await.unwrap();
    let link = link.rsplit('/').next().unwrap().to_owned();
    let mut fixture = Fixture { gate, owner, admin, link, number: 0 };

    let mut endpoints = countersign::endpoints::list();
    // Signing out comes last, since it ends the sessions, and the API first, before any freeze.
    endpoints.sort_by_key(|(method, path)| {
        (*path == "/logout", !path.starts_with("/v1"), path.clone(), method.clone())
    });
    let mut table = format!(
        "| Request |{}\n|---|{}\n",
        everyone.each_ref().map(|(name, _)| format!(" {name} |")).concat(),
        "---|".repeat(everyone.len())
    );
    for (method, path) in endpoints {
        let intents =
            if path.ends_with("begin_prompt") { INTENTS.map(Some).to_vec() } else { vec![None] };
        for intent in intents {
            table += &format!(
                "| `{method} {path}`{} |",
                intent.map(|intent| format!(" {intent}")).unwrap_or_default()
            );
            for (_, caller) in &everyone {
                table += &match fixture.status(caller, &method, &path, intent).await {
                    200 => " **yes** |".to_owned(),
                    status => format!(" {status} |"),
                };
            }
            table.push('\n');
        }
    }
    let documented: String =
        DOCUMENTED.split_inclusive('\n').filter(|line| line.starts_with('|')).collect();
    assert!(
        documented == table,
        "docs/access.md does not have this table; if it is right, put it there:\n{table}"
    );
}
