//! The `files` connector.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use countersign_core::hash::sha256;
use serde_json::json;

use crate::harness::{Agent, Db, POLICY, Program, TestGate, wait_until};

on_both_databases!(each_tool_does_its_job, a_write_is_undone_unless_its_file_has_changed_since);

async fn each_tool_does_its_job(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let run = async |tool, args| {
        agent.propose(tool, args).await.assert_status("succeeded")["result"].clone()
    };

    run("repo_write", json!({ "path": "src/résumé final.txt", "content": "one\r\ntwo\r\n" })).await;
    run("repo_edit", json!({ "path": "src/résumé final.txt", "old": "two", "new": "2" })).await;
    run("repo_move", json!({ "source": "src", "destination": "lib/text" })).await;
    let read = run("repo_read", json!({ "path": gate.path("lib/text/résumé final.txt") })).await;
    assert_eq!(
        read,
        json!({ "content": "one\r\n2\r\n", "version": format!("sha256:{}", sha256("one\r\n2\r\n")) })
    );
    let listed = run("repo_list", json!({ "path": "." })).await;
    assert_eq!(listed, json!({ "entries": [{ "name": "lib", "kind": "folder" }] }));
    agent
        .propose("repo_read", json!({ "path": "src/a" }))
        .await
        .assert_status("failed")
        .assert_contains("does not exist");

    let delete = agent
        .propose("repo_delete", json!({ "path": "lib" }))
        .await
        .assert_status("needs_approval");
    assert!(admin.card_text(&delete).await.contains("Approve 1 file once"));
    admin.approve(&delete).await.assert_ok();
    agent.commit(&delete).await.assert_status("succeeded");
    assert_eq!(fs::read_dir(gate.path("")).unwrap().count(), 0);
}

async fn a_write_is_undone_unless_its_file_has_changed_since(db: Db) {
    let gate = TestGate::start(db).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let old = b"\x00\xff binary";
    gate.write("a", old);
    fs::set_permissions(gate.path("a"), Permissions::from_mode(0o750)).unwrap();
    let before = fs::metadata(gate.path("a")).unwrap();
    let action = agent.write("a", "new").await.assert_status("succeeded");

    let after = fs::metadata(gate.path("a")).unwrap();
    assert!(
        after.mode() == before.mode() && after.ino() != before.ino(),
        "replaced whole, with its mode"
    );

    let undo = agent.undo(&action).await.assert_status("needs_approval");
    admin.approve(&undo).await.assert_ok();
    agent.commit(&undo).await.assert_status("succeeded");
    assert_eq!(fs::read(gate.path("a")).unwrap(), old);
    assert_eq!(fs::metadata(gate.path("a")).unwrap().mode(), before.mode());

    let action = agent.write("b", "new").await;
    gate.write("b", "mine");
    agent.undo(&action).await.assert_status("blocked").assert_contains("changed since");
    gate.write("b", "new");
    let link =
        Program::at(gate.folder.path()).run(&format!("undo {}", action.id())).assert_ok().stdout;
    admin.approve_from_page(link.trim().rsplit('/').next().unwrap()).await.assert_ok();
    wait_until(async || !gate.path("b").exists()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn unusual_files_get_a_truthful_preview() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    type Case = (Option<&'static [u8]>, &'static str, &'static [&'static str]);
    let cases: [Case; 8] = [
        (None, "", &["New empty file", "Approve 0 lines"]),
        (None, "a\nb\n", &["New file", "+2 −0"]),
        (Some(b"a\n"), "", &["The file becomes empty", "+0 −1"]),
        (Some(b"a\n"), "a\n", &["The contents stay the same"]),
        (Some(b"a\n"), "a", &["No line feed at the end", "+1 −1"]),
        (Some(b"a\r\nb\r\n"), "a\nb\n", &["from CRLF to LF", "−a[CR]", "Approve 4 lines"]),
        (Some(b"a\r\nb\r\n"), "a\r\nc\r\n", &["+1 −1"]),
        (
            Some(b"\x89PNG\x00"),
            "text\n",
            &["Replaces 5 bytes that are not UTF-8 text", "Approve 10 bytes", "+text"],
        ),
    ];
    for (number, (old, new, expected)) in cases.into_iter().enumerate() {
        let path = format!("guarded/{number}");
        if let Some(old) = old {
            gate.write(&path, old);
        }
        let card = admin.card_text(&agent.write(&path, new).await).await;
        expected
            .iter()
            .for_each(|fragment| assert!(card.contains(fragment), "no `{fragment}` in {card}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_too_large_to_keep_makes_its_write_irreversible() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    for (name, size, fragment) in [
        ("hashed", 17 << 20, "17,825,792 bytes, too many to show or keep"),
        ("stamped", 5 << 30, "5,368,709,120 bytes, too many to show, keep or hash"),
    ] {
        let file = File::create(gate.path(name)).unwrap();
        file.set_len(size).unwrap();
        let action = agent.write(name, "small").await.assert_status("needs_approval");
        assert_eq!(action["class"], "irreversible_write");
        let card = admin.card_text(&action).await;
        assert!(card.contains(fragment) && card.contains("too large to save"), "{card}");

        admin.approve(&action).await.assert_ok();
        std::os::unix::fs::FileExt::write_all_at(&file, b"!", size / 2).unwrap();
        agent.commit(&action).await.assert_refused("stale", "target_changed");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn links_and_folders_cannot_carry_a_call_past_the_policy() {
    let gate = TestGate::start(Db::Sqlite).await;
    let agent = gate.agent("bot", "coder").await;
    for file in ["keys/a", "app/deep/.env", "guarded/a", "../outside/a"] {
        gate.write(file, "secret");
    }
    let outside = gate.path("../outside").canonicalize().unwrap();
    let links = [
        ("up", "../outside"),
        ("far", outside.to_str().unwrap()),
        ("key", "keys/a"),
        ("loose", "guarded/a"),
    ];
    links.iter().for_each(|(name, target)| symlink(target, gate.path(name)).unwrap());

    for path in [
        "up/a",
        "up/new",
        "far/a",
        "key",
        "key/below",
        "KEYS/a",
        "../outside/a",
        "/etc/hostname",
        "~/a",
    ] {
        agent
            .propose("repo_read", json!({ "path": path }))
            .await
            .assert_status("denied")
            .assert_reason("forbidden_path");
        let edit = json!({ "path": path, "old": "guess", "new": "" });
        agent
            .propose("repo_edit", edit)
            .await
            .assert_status("denied")
            .assert_reason("forbidden_path");
    }
    agent.write("/dev/null", "x").await.assert_status("denied");
    agent.write("loose", "x").await.assert_status("needs_approval");
    agent
        .propose("repo_delete", json!({ "path": "app" }))
        .await
        .assert_status("denied")
        .assert_reason("forbidden_path");
    agent
        .propose("repo_move", json!({ "source": "app", "destination": "b" }))
        .await
        .assert_status("denied");
    agent
        .propose("repo_move", json!({ "source": "key", "destination": "b" }))
        .await
        .assert_status("succeeded");
    assert_eq!(fs::read_link(gate.path("b")).unwrap().to_str(), Some("keys/a"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gates_own_files_are_out_of_reach_inside_a_root() {
    let mut gate = TestGate::start(Db::Sqlite).await;
    let config = gate.folder.path().join("countersign.toml");
    fs::write(
        &config,
        fs::read_to_string(&config).unwrap().replace("root = \"repo\"", "root = \".\""),
    )
    .unwrap();
    gate.restart().await;
    let agent = gate.agent("bot", "coder").await;
    for path in ["policy.toml", "Countersign.toml", "data/countersign.db", "data/new"] {
        agent.write(path, "x").await.assert_status("denied").assert_reason("forbidden_path");
    }
    agent.write("notes.txt", "x").await.assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_measured_is_blocked_with_its_cause() {
    let gate = TestGate::start(Db::Sqlite).await;
    let agent = gate.agent("bot", "coder").await;
    gate.write("dir/a", "aaa\r\nb\r\n");
    gate.write("locked", "x");
    fs::set_permissions(gate.path("locked"), Permissions::from_mode(0o444)).unwrap();
    symlink("nowhere", gate.path("dangling")).unwrap();
    std::os::unix::net::UnixListener::bind(gate.path("socket")).unwrap();
    let long = format!("new/{}", "n".repeat(256));
    let edit = |old| ("repo_edit", json!({ "path": "dir/a", "old": old, "new": "" }));
    let write = |path: &str| ("repo_write", json!({ "path": path, "content": "" }));
    let rename = |to| ("repo_move", json!({ "source": "dir", "destination": to }));
    for ((tool, args), cause) in [
        (edit("aa"), "more than once"),
        (edit("z"), "does not contain"),
        (edit("a\nb"), "CRLF"),
        (write("dir"), "is a folder"),
        (write("dir/a/b"), "Not a directory"),
        (write("locked"), "read-only"),
        (write(&long), "255 bytes"),
        (write("dangling"), "broken link"),
        (write("socket"), "not a file"),
        (rename("locked"), "already exists"),
        (rename("dir/inner"), "into itself"),
    ] {
        agent
            .propose(tool, args)
            .await
            .assert_status("blocked")
            .assert_reason("preview_failed")
            .assert_contains(cause);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_can_test_the_measured_count_and_never_a_supplied_one() {
    let route = "[[routes]]\nname = 'big'\nwhen = 'count > 3'\ncontrol = 'approve'\n";
    let gate = TestGate::with_policy(Db::Sqlite, &format!("{POLICY}{route}")).await;
    let agent = gate.agent("bot", "coder").await;
    agent.write("a", "1\n2\n3\n").await.assert_status("succeeded");
    agent.write("b", "1\n2\n3\n4\n").await.assert_status("needs_approval");
    let claim = json!({ "tool": "read_file", "args": { "path": "a" }, "preview": { "count": 1 } });
    agent.post("/v1/actions", claim).await.assert_status("blocked").assert_reason("policy_error");
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_into_one_new_folder_can_race() {
    let gate = TestGate::start(Db::Sqlite).await;
    let agent = gate.agent("bot", "coder").await;
    let write = async |n: u32| {
        agent.write(&format!("{}/a/b/c/{n}", n / 8), "x").await.assert_status("succeeded")
    };
    futures_util::future::join_all((0..64).map(write)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_read_is_answered_whole_and_logged_by_its_hash() {
    let gate = TestGate::start(Db::Sqlite).await;
    let agent = gate.agent("bot", "coder").await;
    let content = "x".repeat(100_000);
    gate.write("a", &content);
    let read = agent.propose("repo_read", json!({ "path": "a" })).await;
    assert_eq!(read["result"]["content"], content);
    let logged = &agent.get_action(&read).await["result"]["omitted"];
    assert_eq!(logged["sha256"], sha256(read["result"].to_string()).to_string());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recheck_that_fails_says_why() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let action = agent.write("guarded/a", "x").await;
    admin.approve(&action).await.assert_ok();
    fs::remove_dir(gate.path("")).unwrap();
    agent
        .commit(&action)
        .await
        .assert_refused("stale", "target_changed")
        .assert_error(409, "root cannot be opened");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pending_delete_of_a_folder_holds_its_contents() {
    let gate = TestGate::start(Db::Sqlite).await;
    let (first, second) = (gate.agent("a", "coder").await, gate.agent("b", "coder").await);
    gate.write("d/f", "x");
    let delete =
        first.propose("repo_delete", json!({ "path": "d" })).await.assert_status("needs_approval");
    second.write("d/f", "y").await.assert_status("blocked").assert_reason("held");
    first.post_to_action(&delete, "cancel", json!(null)).await.assert_status("cancelled");
    first.propose("repo_delete", json!({ "path": "d/f" })).await.assert_status("needs_approval");
    second
        .propose("repo_move", json!({ "source": "d", "destination": "e" }))
        .await
        .assert_reason("held");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_is_held_until_the_last_of_a_runs_writes_ends() {
    let policy = "[tools.stamp]\nclass = 'reversible_write'\nresources = { to = 'name' }\n\
        [roles.stamper]\ntools = ['stamp']\nwrite = ['name:*']";
    let gate = TestGate::with_policy(Db::Sqlite, &[POLICY, policy].concat()).await;
    let (first, second) = (gate.agent("a", "coder").await, gate.agent("b", "coder").await);
    let waiting = [first.write("guarded/a", "A").await, first.write("guarded/a", "B").await];
    for action in waiting.iter().rev() {
        second.write("guarded/a", "C").await.assert_status("blocked").assert_reason("held");
        first.post_to_action(action, "cancel", json!(null)).await.assert_status("cancelled");
    }
    second.write("guarded/a", "C").await.assert_status("needs_approval");

    let (first, second) = (gate.agent("c", "stamper").await, gate.agent("d", "stamper").await);
    let stamp = async |agent: &Agent| agent.propose("stamp", json!({ "to": "x" })).await;
    let released = [stamp(&first).await, stamp(&first).await];
    for action in released.iter().rev() {
        stamp(&second).await.assert_reason("held");
        first.post_to_action(action, "outcome", json!({ "status": "succeeded" })).await.assert_ok();
    }
    for _ in 0..40 {
        stamp(&second).await.assert_status("released");
    }
    assert_eq!(gate.query_column("SELECT tenant FROM holds").await.len(), 1 + 17);
}
