//! Each hook, with events as its host writes them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::harness::closed_url;
use crate::harness::hook::{HOSTS, HookFixture, Host, assert_blocked};

#[tokio::test(flavor = "multi_thread")]
async fn a_call_is_released_or_blocked_and_its_outcome_is_reported() {
    let fixture = HookFixture::new().await;
    let failures = [
        json!({ "hook_event_name": "PostToolUseFailure", "error": "Exit code 3\nsecret output" }),
        json!({ "tool_response": { "isError": true } }),
        json!({ "tool_response": { "llmContent": "Output: secret output\nExit Code: 3\n" } }),
    ];
    for (name, failure) in HOSTS.into_iter().zip(failures) {
        let host = fixture.host(name);
        for outcome in [json!({ "tool_response": "secret output" }), failure] {
            let event = host.shell("ls src");
            host.assert_allows(&event).await;
            host.assert_allows(&host.after_event(&event, outcome)).await;
        }
        host.assert_denies(host.shell("cat .env"), "`.env`").await;

        let event = host.shell("echo hello");
        host.assert_allows(&event).await;
        let rewritten = host.after_event(&event, json!({ "tool_input": { "command": "rm -r ." } }));
        assert_blocked(host.hook("", rewritten).await, &["other input"]);
    }
    let each = ["released", "succeeded", "released", "failed", "denied", "released", "unknown"];
    assert_eq!(fixture.gate.logged_steps().await, [each; 3].concat());
    assert!(
        !fixture
            .gate
            .query_column("SELECT payload FROM log")
            .await
            .concat()
            .contains("secret output")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_shows_its_diff_and_is_rechecked_after_approval() {
    let fixture = HookFixture::new().await;
    for host in HOSTS.map(|name| fixture.host(name)) {
        for changes_file in [true, false] {
            host.write("AGENTS.md", "zero\none\n");
            let (output, ()) = tokio::join!(host.hook("", host.edit("AGENTS.md")), async {
                let waiting = fixture.admin.first_waiting().await;
                let card = fixture.admin.card(&waiting).await;
                card.assert_contains("according to the caller")
                    .assert_contains("+1 −1")
                    .assert_contains("zero");
                if changes_file {
                    host.write("AGENTS.md", "mine\none\n");
                }
                fixture.admin.approve_from_page(waiting.id()).await.assert_ok();
            });
            if changes_file {
                assert_blocked(output, &["target_changed"])
            } else {
                drop(output.assert_ok())
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_that_changes_after_approval_does_not_run() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("claude-code");
    for command in ["./deploy.sh", "python3 deploy.sh", "bash deploy.sh"] {
        host.write("deploy.sh", "true");
        let (output, ()) = tokio::join!(host.hook("", host.shell(command)), async {
            let waiting = fixture.admin.first_waiting().await;
            host.write("deploy.sh", "rm -r ~");
            fixture.admin.approve_from_page(waiting.id()).await.assert_ok();
        });
        assert_blocked(output, &["target_changed"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn links_globs_and_folders_are_evaluated_against_the_real_disk() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("claude-code");
    for path in [
        ".env",
        "src/a.rs",
        "deep/er/b.txt",
        "deep/server.key",
        ".claude/settings.json",
        ".env.example",
        ".git/config",
    ] {
        host.write(path, "one\n");
    }
    host.write(".gitignore", ".env\n*.key\n");
    symlink(".env", host.project.join("notes")).unwrap();
    symlink("deep/er", host.project.join("down")).unwrap();
    symlink("../.ssh/new", host.project.join("src/dangling")).unwrap();
    symlink("../.env", host.project.join("deep/up")).unwrap();

    host.assert_denies(
        host.event("Read", json!({ "file_path": host.project.join("notes") })),
        "`.env`",
    )
    .await;
    host.assert_denies(host.edit("notes"), "`.env`").await;
    host.assert_denies(host.shell("echo x > src/dangling"), ".ssh/new").await;
    host.assert_denies(host.shell("cat down/../up"), "`.env`").await;
    host.assert_denies(host.shell("cat deep/s*"), "deep/s").await;
    fs::remove_file(host.project.join("deep/up")).unwrap();
    host.assert_denies(host.shell("cat deep/*"), "deep/server.key").await;
    host.assert_denies(host.shell("cp -r deep copy"), "deep/server.key").await;
    assert_blocked(host.hook(" --timeout 1", host.shell("rm -r deep")).await, &["needs_approval"]);
    host.assert_denies(host.shell("cat .claude/settings.json"), "settings.json").await;
    for path in ["notes", "src/dangling"] {
        fs::remove_file(host.project.join(path)).unwrap();
    }

    let grep = |more: Value| host.event("Grep", more);
    for event in [
        grep(json!({ "pattern": "x" })),
        grep(json!({ "glob": "*.rs" })),
        host.shell("rg x"),
        host.shell("grep -r x src"),
        host.shell("grep -r --include=*.rs x ."),
    ] {
        host.assert_allows(&event).await;
    }
    for event in [
        grep(json!({ "glob": "*" })),
        grep(json!({ "glob": "a,.env" })),
        host.shell("rg -uu x"),
        host.shell("grep -r x ."),
    ] {
        host.assert_denies(event, "forbidden_path").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_project_behind_a_link_is_still_the_project() {
    let fixture = HookFixture::new().await;
    let real = fixture.host("claude-code");
    real.write("src/a.rs", "one\n");
    let host = Host { project: fixture.home.path().join("linked"), ..real.clone() };
    symlink(&real.project, &host.project).unwrap();
    host.assert_allows(&host.edit("src/a.rs")).await;
    host.assert_allows(&host.shell("grep -r x src")).await;
}

/// The host's settings give the hook two seconds, and nobody answers.
#[tokio::test(flavor = "multi_thread")]
async fn the_hook_blocks_before_its_host_would_kill_it_and_the_retry_joins() {
    let fixture = HookFixture::new().await;
    for (host, file, timeout) in [
        ("claude-code", ".claude/settings.json", "2"),
        ("codex", ".codex/hooks.json", "2"),
        ("gemini", ".gemini/settings.json", "2000"),
    ] {
        let (host, file) = (fixture.host(host), fixture.home.path().join(file));
        host.program.run(&format!("hook install {}", host.name)).assert_ok();
        let mut settings: Value =
            serde_json::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
        let before = host.shell("")["hook_event_name"].as_str().unwrap().to_owned();
        settings["hooks"][before][0]["hooks"][0]["timeout"] = timeout.parse().unwrap();
        fs::write(&file, settings.to_string()).unwrap();

        // A hook that ignored the settings would wait for ten minutes.
        assert_blocked(host.hook(" --timeout 600", host.shell("git push")).await, &["Countersign"]);
        let waiting = fixture.admin.first_waiting().await;
        fixture.admin.approve_from_page(waiting.id()).await.assert_ok();
        fs::remove_file(file).unwrap();
        host.assert_allows(&host.shell("git push")).await;
        assert_eq!(fixture.admin.queue().await.len(), 0);
    }
}

/// Starts a server that answers each request with the next of `replies`, and then stays silent.
/// Returns its address.
fn fake_gate(replies: Vec<String>) -> String {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut replies, mut open) = (replies.into_iter(), Vec::new());
        for mut stream in socket.incoming().flatten() {
            assert!(stream.read(&mut [0; 65536]).unwrap() > 0);
            stream.write_all(replies.next().unwrap_or_default().as_bytes()).unwrap();
            open.push(stream);
        }
    });
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn every_failure_blocks() {
    let fixture = HookFixture::new().await;
    let http = |status: &str, kind: &str, body: &str| {
        format!(
            "HTTP/1.1 {status}\r\ncontent-type: {kind}\r\nconnection: close\r\nlocation: {}/v1/actions\r\ncontent-length: {}\r\n\r\n{body}",
            fixture.gate.url,
            body.len()
        )
    };
    let ok = |body: &str| http("200 OK", "application/json", body);
    let mut denial = fixture
        .gate
        .agent("other", "coder")
        .await
        .propose("Bash", json!({ "command": "cat .env" }))
        .await
        .json;
    denial["execute"] = json!(true);
    let nonsense = [
        ok("{}"),
        ok(r#"{"execute":true}"#),
        ok(&denial.to_string()),
        ok("{\"status\":\"rele"),
        http("200 OK", "text/html", "<p>Sign in to the network"),
        http("307 Temporary Redirect", "text/plain", ""),
        http("500 Internal Server Error", "application/json", "{}"),
        "SSH-2.0\r\n".to_owned(),
    ];
    for name in HOSTS {
        let survey = ok(r#"{"root":"/","paths":{}}"#);
        let mut urls = vec![
            closed_url(),
            "gate".to_owned(),
            fake_gate(vec![]),
            fake_gate(vec![survey.clone()]),
        ];
        urls.extend(nonsense.iter().flat_map(|reply| {
            [vec![reply.clone()], vec![survey.clone(), reply.clone()]].map(fake_gate)
        }));
        for url in urls {
            let host = fixture.host_at(name, &url);
            assert_blocked(
                host.hook(" --timeout 1", host.shell("ls")).await,
                &["Countersign stopped"],
            );
        }
        let host = fixture.host(name);
        let twice = host
            .shell("ls")
            .to_string()
            .replace(r#""command":"ls""#, r#""command":"rm -r .","command":"ls""#);
        let mut other = host.shell("ls");
        other["hook_event_name"] = json!("SessionStart");
        for event in [String::new(), "{".to_owned(), "{}".to_owned(), twice, other.to_string()] {
            assert_blocked(host.hook("", event).await, &["event cannot be read"]);
        }
        for token in ["", "csa_wrong"] {
            let host = Host {
                program: host.program.clone().for_agent(&fixture.gate.url, token),
                ..host.clone()
            };
            assert_blocked(host.hook("", host.shell("ls")).await, &["token"]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gemini_call_is_evaluated_as_gemini_will_run_it() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("gemini");
    host.write("sub/.env", "one");
    host.assert_denies(
        host.event("run_shell_command", json!({ "command": "cat config", "dir_path": ".git" })),
        "config",
    )
    .await;
    host.assert_denies(
        host.event("grep_search", json!({ "pattern": "x", "dir_path": "sub" })),
        "sub/.env",
    )
    .await;
    assert_blocked(
        host.hook("", host.event("grep_search", json!({ "pattern": "x", "path": "src" }))).await,
        &["dir_path"],
    );
    assert_blocked(host.hook("", host.edit("elsewhere.txt")).await, &["does not exist"]);
    for path in ["@sub/.env", "sub/%2Eenv", "sub/.env "] {
        let read = host.event("read_file", json!({ "file_path": path }));
        assert_blocked(host.hook("", read).await, &["for another path"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_codex_command_cannot_choose_its_project_or_hide_what_a_move_replaces() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("codex");
    let transcript = fixture.home.path().join("transcript");
    fs::write(&transcript, json!({ "payload": { "cwd": host.project } }).to_string()).unwrap();
    let mut outside = host.shell("cat hosts");
    (outside["cwd"], outside["transcript_path"]) = (json!("/etc"), json!(transcript));
    assert_blocked(host.hook(" --timeout 1", outside).await, &["needs_approval"]);
    fixture.admin.reject(&fixture.admin.first_waiting().await, "").await.assert_ok();

    host.write("a", "one\n");
    host.write("AGENTS.md", "precious\n");
    let patch = "*** Begin Patch\n*** Update File: a\n*** Move to: AGENTS.md\n@@\n-one\n+two\n*** End Patch\n";
    let event = host.event("apply_patch", json!({ "command": patch }));
    assert_blocked(host.hook(" --timeout 1", event).await, &["needs_approval"]);
    let card = fixture.admin.card(&fixture.admin.first_waiting().await).await;
    card.assert_contains("Is replaced by a move").assert_contains("−precious");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gemini_search_that_reads_ignored_files_needs_access_to_them() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("gemini");
    host.write(".gitignore", "*.key\n");
    host.write("tls/server.key", "one");
    let search = host.event("grep_search", json!({ "pattern": "x" }));
    host.assert_allows(&search).await;
    // Gemini adds `context` by itself, which does not count as rewriting the call.
    host.assert_allows(
        &host.after_event(&search, json!({ "tool_input": { "pattern": "x", "context": 50 } })),
    )
    .await;
    assert_eq!(fixture.gate.logged_steps().await, ["released", "succeeded"]);

    host.assert_denies(
        host.event("grep_search", json!({ "pattern": "x", "no_ignore": true })),
        "server.key",
    )
    .await;
    let narrowed = json!({ "pattern": "x", "no_ignore": true, "include_pattern": "*.rs" });
    host.assert_allows(&host.event("grep_search", narrowed)).await;
    let settings = json!({ "context": { "fileFiltering": { "respectGitIgnore": false } } });
    host.write(".gemini/settings.json", &settings.to_string());
    host.assert_denies(search, "server.key").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_would_print_a_token_from_gits_settings_is_denied() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("claude-code");
    host.write("src/a.rs", "one");
    let git = |arguments: &str| {
        let mut git = std::process::Command::new("git");
        git.args(arguments.split(' ')).current_dir(&host.project).env("HOME", fixture.home.path());
        assert!(git.output().unwrap().status.success());
    };
    let printing = [
        "git remote -v",
        "git remote get-url origin",
        "git config remote.origin.url",
        "git -C src config --get remote.origin.url",
        "cd src && git remote --verbose",
        "grep -r origin .",
    ];
    git("init");
    git("remote add origin ssh://git@code.test/app");
    for command in printing {
        host.assert_allows(&host.shell(command)).await;
    }
    git("remote set-url origin https://me:dummy-token@code.test/app");
    for command in printing.into_iter().chain(["git config --list"]) {
        host.assert_denies(host.shell(command), ".git/config").await;
    }
    for command in ["git remote", "git config user.name", "git status", "grep -r x src"] {
        host.assert_allows(&host.shell(command)).await;
    }

    git("remote set-url origin https://code.test/app");
    git("config http.extraHeader Authorization:dummy");
    host.assert_denies(host.shell("git config http.extraheader"), ".git/config").await;
    host.assert_allows(&host.shell("git remote -v")).await;
    git("config --global url.https://me:dummy-token@code.test/.insteadOf https://code.test/");
    host.assert_denies(host.shell("git remote -v"), ".gitconfig").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_goes_on_in_the_background_has_not_succeeded() {
    let fixture = HookFixture::new().await;
    for (name, response) in [
        ("claude-code", json!({ "stdout": "", "interrupted": false, "backgroundTaskId": "b1" })),
        (
            "gemini",
            json!({ "llmContent": "Command is running in background. PID: 7. Initial output:\n" }),
        ),
        ("gemini", json!({ "llmContent": "Command moved to background (PID: 7). Output hidden." })),
    ] {
        let host = fixture.host(name);
        let event = host.shell("cargo test");
        host.assert_allows(&event).await;
        host.assert_allows(&host.after_event(&event, json!({ "tool_response": response }))).await;
    }
    assert_eq!(fixture.gate.logged_steps().await, ["released"; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_exit_status_of_a_codex_command_comes_from_its_transcript() {
    let fixture = HookFixture::new().await;
    let (host, transcript) = (fixture.host("codex"), fixture.home.path().join("transcript"));
    let mut lines = vec![json!({ "payload": { "cwd": host.project } }).to_string()];
    for (turn, exit_code) in [("1", 2), ("2", 0)] {
        let mut event = host.shell("ls missing");
        (event["transcript_path"], event["tool_use_id"], event["turn_id"]) =
            (json!(transcript), json!("c1"), json!(turn));
        host.assert_allows(&event).await;
        let item = json!({ "type": "CommandExecution", "id": "c1", "exit_code": exit_code });
        lines.push(json!({ "payload": { "type": "item_completed", "item": item } }).to_string());
        fs::write(&transcript, lines.join("\n")).unwrap();
        host.assert_allows(&host.after_event(&event, json!({ "tool_response": "" }))).await;
    }
    assert_eq!(fixture.gate.logged_steps().await, ["released", "failed", "released", "succeeded"]);
}
