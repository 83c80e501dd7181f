//! `countersign selftest` and `countersign doctor`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use countersign_types::PersonRole::Admin;
use serde_json::json;

use crate::harness::{Db, MockService, Program, TestGate, closed_url};

#[test]
fn the_boundary_holds_with_no_configuration() {
    let folder = tempfile::tempdir().unwrap();
    let table = Program::at(folder.path()).run("selftest").assert_ok().stdout;
    assert_eq!((table.matches(" passed ").count(), table.lines().count()), (8, 9), "{table}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policys_forbidden_calls_reach_no_real_connector() {
    let (service, folder) = (MockService::start().await, tempfile::tempdir().unwrap());
    let config = format!(
        "[connectors.up]\nkind = 'mcp'\nurl = '{0}/mcp'\n[connectors.crm]\nkind = 'sql'\nurl = 'sqlite:missing.db'\n\
         [validators.judge]\nkind = 'http'\nurl = '{0}/judge/a'",
        service.url
    );
    let policy = "tools.up_get = { class = 'read', resources = { path = 'path' } }\ntools.sh = { class = 'read', resources = { line = 'command' } }\n\
        roles.a = { tools = ['up_get', 'crm_query'], read = ['path:a/**', 'table:a'], never = ['path:a/keys/*'] }\n\
        roles.b = { tools = ['*'], write = ['path:b/**', 'table:b'], run = ['cat'], never = ['command:rm'] }\n\
        routes = [{ name = 'r', control = 'approve', validators = ['judge'] }]";
    fs::write(folder.path().join("countersign.toml"), config).unwrap();
    fs::write(folder.path().join("policy.toml"), policy).unwrap();
    let program = Program::at(folder.path());
    let output = tokio::task::spawn_blocking(move || program.run("selftest --policy policy.toml"))
        .await
        .unwrap();
    let rows: Vec<_> = output
        .assert_ok()
        .stdout
        .lines()
        .skip(9)
        .map(|row| Vec::from_iter(row.split_whitespace()).join(" "))
        .collect();
    assert_eq!(
        rows,
        [
            "What role a may not do passed 5 calls denied",
            "What role b may not do passed 5 calls denied"
        ]
    );
    assert!(
        service.shop.lock().unwrap().requests.is_empty()
            && fs::read_dir(folder.path()).unwrap().count() == 2
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_reports_each_weakness_and_no_other() {
    let sound = "roles.coder = { tools = ['repo_read', 'repo_write'], write = ['path:src/**'] }";
    let gate = TestGate::with_policy(Db::Sqlite, sound).await;
    let (_, admin) = gate.coder_and_admin().await;
    gate.enrol_confirmed(&admin, "second", Admin, &[]).await;
    let mode = |gate: &TestGate, name: &str, mode| {
        fs::set_permissions(gate.folder.path().join(name), fs::Permissions::from_mode(mode))
            .unwrap()
    };
    ["countersign.toml", "policy.toml"].into_iter().for_each(|name| mode(&gate, name, 0o644));
    assert_eq!(gate.run("doctor").assert_ok().stdout, "");

    let weak = "tools.vague = {}\ntools.mail = { class = 'external' }\ntools.look = { class = 'read' }\n\
        roles.coder = { tools = ['repo_write', 'shop_*', 'mail', 'look'], write = ['path:src/**'] }\n\
        roles.other = { tools = ['repo_write', 'shop_*'], write = ['path:**'] }\nroutes = [{ name = 'r', tools = ['mail'], control = 'allow' }]";
    let closed = closed_url();
    let settings = format!(
        "[connectors.shop]\nkind = 'http'\nurl = '{closed}'\ntools.pay = {{ method = 'POST', path = '/pay', schema = {{ type = 'object' }} }}\n\
         [validators.judge]\nkind = 'http'\nurl = '{closed}'"
    );
    let gate = TestGate::with_connectors(Db::Sqlite, weak, |_| settings).await;
    gate.agent("bot", "coder")
        .await
        .post("/v1/actions", json!({ "tool": "look", "args": {}, "root": gate.path("") }))
        .await
        .assert_status("released");
    mode(&gate, "data", 0o755);
    mode(&gate, "policy.toml", 0o666);
    gate.prepend_config(&format!("public_url = '{}'", closed.replace("127.0.0.1", "localhost")));
    let output = gate.run("doctor").assert_fails_with(&["findings"]);
    for fragment in [
        "Tools with no class: vague\n  Give each",
        "with no validator: mail, shop_pay\n",
        "with no budget: mail\n",
        "could run without the gate: mail\n",
        "the same things: coder and other (path:src/**)\n",
        "credential of connector shop: coder, other\n",
        "No admin has a passkey yet",
        "Connector shop does not answer",
        "Validator judge does not answer",
        "own system user: bot in",
        "data or secrets: data\n",
        "write the gate's files: policy.toml\n",
        "which is the passkeys' origin",
    ] {
        assert!(output.stdout.contains(fragment), "no `{fragment}` in {}", output.stdout);
    }
}
