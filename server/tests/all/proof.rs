//! Exports and receipts, and how `countersign verify` detects that they were tampered with.

use countersign_core::checkpoint::Checkpoint;
use countersign_core::hash::sha256_of_parts;
use countersign_core::key::GateKey;
use countersign_core::merkle::{self, MerkleTree};
use countersign_types::PersonRole::Approver;
use serde_json::{Value, json};

use crate::harness::{Db, Program, Reply, TestGate, default_tenant};

on_both_databases!(a_receipt_outlives_its_signers, a_later_export_extends_an_earlier_checkpoint);

/// Starts a gate on which two people have signed a refund, and the admin has signed two mails.
/// Returns the gate and the refund.
async fn history(db: Db) -> (TestGate, Reply) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let refund = agent.propose("refund", json!({ "amount": 900 })).await;
    for name in ["first", "second"] {
        gate.enrol_confirmed(&admin, name, Approver, &["finance"])
            .await
            .approve(&refund)
            .await
            .assert_ok();
    }
    agent.commit_args(&refund, json!({ "amount": 900 })).await.assert_status("released");
    agent.write("keys/a", "x").await.assert_status("denied");
    for to in ["a", "b"] {
        admin.approve(&agent.propose_email(to).await).await.assert_ok();
    }
    (gate, refund)
}

async fn a_receipt_outlives_its_signers(db: Db) {
    let (gate, refund) = history(db).await;
    gate.gate().admin.revoke_person(&default_tenant(), "first").await.unwrap();
    let receipt = gate.run(&format!("audit receipt {}", refund.id())).assert_ok().stdout;
    let signers = "first (approver, group finance; scope once) and second (approver, group finance; scope once) approved";
    gate.verify(&receipt, "").assert_prints(&[
        signers,
        refund.id(),
        "has the status released",
        "1 receipt",
    ]);
    gate.verify(&receipt.replace(":900", ":901"), "").assert_fails_with(&["not the entries"]);
    let mut tampered: Value = serde_json::from_str(&receipt).unwrap();
    tampered["proofs"].as_array_mut().unwrap().swap(0, 1);
    gate.verify(&tampered.to_string(), "").assert_fails_with(&["proof of entry"]);

    gate.verify(&gate.run("audit export --format receipts").assert_ok().stdout, "")
        .assert_prints(&[signers, "4 receipts"]);
    let part = gate.run("audit export --tool refund").assert_ok().stdout;
    assert!(!part.contains("send_email"));
    gate.verify(&part, "").assert_prints(&[signers, "part of the log"]);
    let fewer: String =
        part.split_inclusive('\n').filter(|line| !line.contains("action.released")).collect();
    gate.verify(&fewer, "").assert_fails_with(&["not the lines"]);
}

async fn a_later_export_extends_an_earlier_checkpoint(db: Db) {
    let (gate, _) = history(db).await;
    let (early, path) =
        (gate.run("audit export").assert_ok().stdout, gate.folder.path().join("head"));
    std::fs::write(
        &path,
        gate.run("audit checkpoint").assert_ok().stdout.trim().replace('\n', "\r\n"),
    )
    .unwrap();
    gate.agent("other", "coder").await.write("a", "x").await.assert_status("succeeded");
    gate.verify(&gate.run("audit export").assert_ok().stdout, "--checkpoint head")
        .assert_prints(&["extends"]);
    std::fs::write(&path, gate.run("audit checkpoint").assert_ok().stdout).unwrap();
    gate.verify(&early, "--checkpoint head").assert_fails_with(&["does not extend"]);

    gate.execute("UPDATE log SET kind = 'action.released' WHERE kind = 'action.denied'").await;
    gate.run("audit export").assert_fails_with(&["not as it was signed"]);
}

/// Returns the export that someone with the gate's own key could forge: every hash is recomputed,
/// and the checkpoint is signed again.
fn resealed(lines: &[String], key: &GateKey) -> String {
    let (mut tree, mut text) = (MerkleTree::default(), String::new());
    for line in lines {
        let (entry, payload): (Value, _) =
            (serde_json::from_str(line).unwrap(), line.split_once(r#","payload":"#).unwrap().1);
        let word = |name: &str| entry[name].as_str().unwrap();
        let hash = sha256_of_parts(&[
            &hex::decode(word("salt")).unwrap(),
            payload.strip_suffix('}').unwrap().as_bytes(),
        ]);
        let step = entry["action"]
            .as_str()
            .map(|id| format!(" {id} {}", entry["step"]))
            .unwrap_or_default();
        let line = line.replace(word("payload_hash"), &hash.to_string());
        text += &format!("{{\"index\":{},{}\n", tree.size, line.split_once(',').unwrap().1);
        tree.push(
            merkle::leaf_hash(format!("{} {} {hash}{step}", word("at"), word("kind")).as_bytes()),
            drop,
        );
    }
    let head = Checkpoint {
        tenant: default_tenant(),
        size: tree.size,
        root: tree.root(),
        selection: None,
    };
    text + &json!({ "checkpoint": head.sign(key) }).to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_tampering_is_caught() {
    let (gate, _) = history(Db::Sqlite).await;
    let export = gate.run("audit export").assert_ok().stdout;
    gate.verify(&export.replace('\n', "\r\n"), "")
        .assert_prints(&["admin (admin; scope once) approved", "the whole log"]);
    let lines: Vec<_> = export.lines().map(str::to_owned).collect();
    let find = |lines: &[String], fragment: &str| {
        lines.iter().rposition(|line| line.contains(fragment)).unwrap()
    };
    let denial = find(&lines, "action.denied");
    let assert_caught = |tamper: &dyn Fn(&mut Vec<String>), cause: &str| {
        let mut lines = lines.clone();
        tamper(&mut lines);
        gate.verify(&lines.join("\n"), "").assert_fails_with(&[cause]);
    };
    assert_caught(&|lines| lines[denial] = lines[denial].replace("keys/a", "keys/b"), "edited");
    assert_caught(
        &|lines| lines[denial] = lines[denial].replace("action.denied", "action.failed"),
        "edited",
    );
    assert_caught(
        &|lines| lines[denial] = lines[denial].split(r#","salt""#).next().unwrap().to_owned() + "}",
        "no record of erasing",
    );
    assert_caught(&|lines| drop(lines.remove(denial)), "removed or moved");
    assert_caught(&|lines| lines.swap(denial, denial + 1), "removed or moved");
    assert_caught(&|lines| drop(lines.remove(lines.len() - 2)), "covers");
    assert_caught(&|lines| drop(lines.pop()), "cut off");
    assert_caught(&|lines| lines.push(lines[denial].clone()), "more after");
    gate.verify(export.split_at(export.len() / 2).0, "").assert_fails_with(&["does not verify"]);
    let other = TestGate::start(Db::Sqlite).await;
    other
        .verify(&export, "")
        .assert_fails_with(&["not signed with this key", "nothing printed above is proved"]);
    Program::at(gate.folder.path())
        .run("verify policy.toml --key x")
        .assert_fails_with(&["audit key"]);

    // The gate's key cannot stand in for a passkey.
    let (key, entries) = (gate.key(), &lines[..lines.len() - 1]);
    gate.verify(&resealed(entries, &key), "").assert_ok();
    let assert_forgery_caught = |tamper: &dyn Fn(&mut Vec<String>), cause: &str| {
        let mut lines = entries.to_vec();
        tamper(&mut lines);
        gate.verify(&resealed(&lines, &key), "").assert_fails_with(&[cause]);
    };
    let (second, first) =
        (find(entries, "action.approved"), find(&entries[..entries.len() - 1], "action.approved"));
    let member = |line: usize, pointer: &str| {
        serde_json::from_str::<Value>(&entries[line]).unwrap().pointer(pointer).unwrap().to_string()
    };
    let [own, others] =
        [second, first].map(|line| member(line, "/payload/detail/signature/assertion"));
    assert_forgery_caught(&|lines| lines[second] = lines[second].replace(&own, &others), "passkey");
    assert_forgery_caught(
        &|lines| lines[second - 1] = lines[second - 1].replace(r#""to":"b""#, r#""to":"c""#),
        "altered",
    );
    assert_forgery_caught(
        &|lines| {
            lines.retain(|line| !(line.contains("person.confirmed") && line.contains("second")))
        },
        "did not have it",
    );
    assert_forgery_caught(
        &|lines| lines[second] = lines[second].replace("action.approved", "action.released"),
        "ran with no approval",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_under_a_grant_names_its_signer_or_says_that_it_cannot() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let write = async |path: &str| {
        agent.propose_in_run("r", "repo_write", json!({ "path": path, "content": "x" })).await
    };
    let first = write("guarded/a").await;
    admin.grant(&first, "run").await.assert_ok();
    agent.commit(&first).await.assert_status("succeeded");
    let later = write("guarded/b").await.assert_status("succeeded");
    let granted =
        format!("ran under the grant of action {}, by admin (admin; scope run)", first.id());
    gate.verify(
        &gate.run("audit export --touches guarded/b --person admin").assert_ok().stdout,
        "",
    )
    .assert_prints(&[&granted]);
    gate.run("audit export --format csv --touches guarded/b")
        .assert_prints(&["\"admin, by a grant\""]);

    admin.post("/console/revoke_grant", json!({ "action": first.id() })).await.assert_ok();
    let before = gate.run("audit export").assert_ok().stdout;
    gate.run(&format!("audit erase {} --yes", first.id())).assert_ok();
    let receipt = gate.run(&format!("audit receipt {}", later.id())).assert_ok().stdout;
    gate.verify(&receipt, "").assert_prints(&["whose approval is not here, and so is not proved"]);

    // The number of missing payloads equals the number erased, but they are not the erased ones.
    let after = gate.run("audit export").assert_ok().stdout;
    let swap = |(index, line): (usize, &str)| match line.split_once(r#","salt""#) {
        None => before
            .lines()
            .nth(index)
            .filter(|_| line.contains(first.id()))
            .unwrap_or(line)
            .to_owned(),
        Some((start, _)) if start.contains(later.id()) => format!("{start}}}"),
        Some(_) => line.to_owned(),
    };
    gate.verify(&Vec::from_iter(after.lines().enumerate().map(swap)).join("\n"), "")
        .assert_fails_with(&["no record of erasing"]);
    let foreign = gate.agent_in("acme", "bot", "coder").await.write("a", "x").await;
    gate.verify(
        &(receipt
            + &gate
                .run(&format!("audit receipt {} --tenant acme", foreign.id()))
                .assert_ok()
                .stdout),
        "",
    )
    .assert_fails_with(&["different tenant"]);
}
