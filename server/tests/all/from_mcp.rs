//! `countersign init --from-mcp`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::Program;

/// Runs `init --from-mcp` on a client's file. Returns the folder, the new configuration and the
/// command's stderr.
fn init_from(name: &str, saved: impl AsRef<[u8]>) -> (tempfile::TempDir, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let tool = |name: &str, properties: Value| json!({ "name": name, "description": "Does it.\n[roles.x]", "annotations": { "readOnlyHint": true }, "inputSchema": { "type": "object", "properties": properties, "required": ["path"] } });
    let tools = [
        tool("read_file", json!({ "path": {} })),
        tool("purge", json!({})),
        tool("archive_list", json!({})),
        tool("get.env", json!({})),
        tool("write_file", json!({ "path": {}, "content": {} })),
        tool("git_add", json!({ "repo_path": {}, "files": { "items": { "type": "string" } } })),
    ];
    fs::create_dir_all(folder.path().join("work")).unwrap();
    fs::write(folder.path().join("work/tools.json"), json!(tools).to_string()).unwrap();
    fs::write(folder.path().join("upstream.py"), include_str!("harness/upstream.py")).unwrap();
    fs::write(folder.path().join(name), saved).unwrap();
    let printed =
        Program::at(folder.path()).run(&format!("init --from-mcp {name}")).assert_ok().stderr;
    let config = fs::read_to_string(folder.path().join("countersign.toml")).unwrap();
    (folder, config, printed)
}

#[test]
fn each_clients_format_gives_the_same_connector() {
    let (args, env) = (r#"["upstream.py", "./work"]"#, r#"{"API_KEY": "k-123456789"}"#);
    let server =
        format!(r#"{{"my_files": {{"command": "python3", "args": {args}, "env": {env}}}}}"#);
    let utf16 = |text: String| {
        ["\u{FEFF}", &text].concat().encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()
    };
    let formats = [
        ("a.json", format!(r#"{{"mcpServers": {server}}}"#).into_bytes()),
        ("a.json", utf16(format!(r#"{{"mcp": {{"servers": {server}}}}}"#))),
        ("a.json", format!("\u{FEFF}// Mine\r\n{{\"servers\": {server}, /* more */ \"inputs\": [],}}\r\n").into_bytes()),
        ("a.json", format!(r#"{{"context_servers": {{"my_files": {{"command": {{"path": "python3", "args": {args}, "env": {env}}}}}}}}}"#).into_bytes()),
        ("a.jsonc", format!(r#"{{"mcp": {{"my_files": {{"type": "local", "command": ["python3", "upstream.py", "./work"], "environment": {env}}}}}}}"#).into_bytes()),
        ("a.toml", format!("[mcp_servers.my_files]\ncommand = 'python3'\nargs = {args}\nenv.API_KEY = 'k-123456789'").into_bytes()),
    ];
    for (name, saved) in formats {
        let (folder, config, printed) = init_from(name, saved);
        assert!(
            printed.contains("`my-files` has 6 tools") && !config.contains("k-123456789"),
            "{printed}{config}"
        );
        let secret = folder.path().join("secrets/my-files-env-API_KEY");
        assert_eq!(
            (
                fs::read_to_string(&secret).unwrap().as_str(),
                secret.metadata().unwrap().permissions().mode() & 0o77
            ),
            ("k-123456789", 0)
        );

        let calls = [
            ("read_file", "a.txt", "allowed"),
            ("read_file", ".env", "denied"),
            ("read_file", "../secrets/my-files-env-API_KEY", "denied"),
            ("write_file", "a.txt", "allowed"),
            ("purge", "", "needs_approval"),
            ("archive_list", "", "needs_approval"),
            ("get.env", "", "denied"),
        ];
        let line = |(tool, path, status)| {
            json!({ "role": "agent", "tool": format!("my-files_{tool}"), "args": { "path": path }, "expect": { "status": status } }).to_string()
        };
        let checked = Program::at(folder.path())
            .run_with_input("check", calls.map(line).join("\n").as_bytes())
            .assert_ok();
        assert_eq!(checked.stderr, "");
    }
}

#[test]
fn the_files_of_git_add_are_resolved_from_its_repository() {
    let server = json!({ "git": { "command": "python3", "args": ["upstream.py", "./work"] } });
    let (folder, ..) = init_from("a.json", json!({ "mcpServers": server }).to_string());
    let line = |(repository, file, status): (&str, &str, &str)| {
        let args = json!({ "path": ".", "repo_path": repository, "files": ["a.txt", file] });
        json!({ "role": "agent", "tool": "git_git_add", "args": args, "expect": { "status": status } })
            .to_string()
    };
    let calls = [
        (".", "b.txt", "needs_approval"),
        (".", ".env", "denied"),
        ("app", ".dev.vars", "denied"),
        (".git", "config", "denied"),
    ];
    Program::at(folder.path())
        .run_with_input("check", calls.map(line).join("\n").as_bytes())
        .assert_ok();
}

#[test]
fn variables_stay_variables_and_what_is_left_out_is_named() {
    let url = crate::harness::closed_url();
    let servers = json!({
        "web": { "type": "http", "url": url, "headers": { "Authorization": "Bearer ${env:NOT_SET}" } },
        "db": { "command": "no-such-program", "args": ["postgres://me:hunter2@localhost/x", "--api-key", "abc", "X-Token: abc", "abc0123456789012345678"] },
        "off": { "command": "x", "disabled": true },
        "old": { "type": "sse", "url": url },
        "gate": { "command": "countersign", "args": ["mcp"] },
    });
    let (_folder, config, printed) = init_from(
        "a.json",
        json!({ "projects": { "/a": { "mcpServers": servers }, "/b": { "mcpServers": servers } } })
            .to_string(),
    );
    assert!(
        config.contains(r#"headers.Authorization = { env = "NOT_SET", prefix = "Bearer " }"#),
        "{config}"
    );
    assert_eq!(
        (
            config.matches("[connectors.").count(),
            config.contains("hunter2"),
            config.contains("abc")
        ),
        (2, false, false)
    );
    for fragment in [
        "`off`: the server is switched off",
        "`old`: the server uses the SSE",
        "`gate`: the server is this gate",
        "`db` did not start",
        "`NOT_SET` is not set",
    ] {
        assert!(printed.contains(fragment), "{fragment}: {printed}");
    }
}

#[test]
fn a_file_with_no_server_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    for (text, cause) in [
        ("{\"mcpServers\": {", "line 1"),
        ("{}", "names no MCP server"),
        (r#"{"mcpServers": {"a": {"args": "b"}}}"#, "Left out `a`: the entry cannot be read: args"),
    ] {
        fs::write(folder.path().join("a.json"), text).unwrap();
        Program::at(folder.path()).run("init --from-mcp a.json").assert_fails_with(&[cause]);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
