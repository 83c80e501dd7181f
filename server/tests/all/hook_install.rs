//! Installing a hook in a user's or a project's settings, and removing it again.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::harness::hook::HookFixture;

#[tokio::test(flavor = "multi_thread")]
async fn a_second_install_is_refused_and_a_command_that_only_mentions_the_hook_is_left() {
    let fixture = HookFixture::new().await;
    let host = fixture.host("claude-code");
    let theirs = json!({ "hooks": { "PreToolUse": [{ "hooks": [{ "type": "command", "command": "audit && countersign hook claude-code" }] }] } });
    host.write(".claude/settings.json", &theirs.to_string());
    host.program.run("hook uninstall claude-code --project");
    assert_eq!(
        fs::read_to_string(host.project.join(".claude/settings.json")).unwrap(),
        theirs.to_string()
    );

    host.write(".claude/settings.json", "{}");
    host.program.run("hook install claude-code").assert_ok();
    host.program
        .run("hook install claude-code --project")
        .assert_fails_with(&["has the hook already"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn installing_loses_nothing_and_has_an_inverse() {
    let fixture = HookFixture::new().await;
    let theirs = "{\n    \"model\": \"m\",\n    \"hooks\": {\n        \"PreToolUse\": [\n            {\"matcher\": \"Bash\", \"hooks\": [{\"type\": \"command\", \"command\": \"lint\"}]}\n        ]\n    },\n    \"big\": 12345678901234567890123\n}\n";
    let commented = "// Mine.\r\n{\r\n\t\"theme\": \"dark\" // Keep.\r\n}\r\n";
    for (name, file, text) in [
        ("claude-code", ".claude/settings.json", theirs),
        ("codex", ".codex/hooks.json", theirs),
        ("gemini", ".gemini/settings.json", commented),
    ] {
        let (host, file, real) = (
            fixture.host(name),
            fixture.home.path().join(file),
            fixture.home.path().join("dotfile"),
        );
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&real, text).unwrap();
        symlink(&real, &file).unwrap();

        let shown = host.program.run(&format!("hook install {name}")).assert_ok().stdout;
        let installed = fs::read_to_string(&real).unwrap();
        assert!(
            shown
                .lines()
                .any(|line| line.starts_with('+') && line.contains(&format!("hook {name}"))),
            "{shown}"
        );
        assert!(file.is_symlink() && !installed.contains(&fixture.token));
        assert_eq!(installed.contains("\"onFailure\": \"block\""), name != "gemini");
        host.program.run(&format!("hook install {name}")).assert_ok();
        assert_eq!(fs::read_to_string(&real).unwrap(), installed);

        // The command works as it is written, with none of our variables.
        let command = installed.lines().find_map(|line| {
            line.trim().strip_prefix("\"command\": \"").filter(|command| command.contains("exit 2"))
        });
        let command = command.unwrap().trim_end_matches([',', '"']);
        host.write("event", &host.shell("ls").to_string());
        let run = |command: &str| {
            let mut shell = std::process::Command::new("/bin/sh");
            shell
                .args(["-c", &format!("exec <event; {command}")])
                .env_clear()
                .env("HOME", fixture.home.path());
            shell.current_dir(&host.project).output().unwrap().status.code()
        };
        assert_eq!((run(command), run(&format!("/gone{command}"))), (Some(0), Some(2)));

        host.program.run(&format!("hook uninstall {name}")).assert_ok();
        assert_eq!(fs::read_to_string(&real).unwrap(), text);
    }

    let (host, file) = (fixture.host("claude-code"), fixture.home.path().join("dotfile"));
    for (text, cause) in [
        ("{\"a\": 1,}", "line 1"),
        (commented, "line 1"),
        ("[]", "not a JSON object"),
        ("{\"hooks\": 1}", "not an object"),
        ("{\"hooks\": {}, \"hooks\": {}}", "twice"),
        ("{\"disableAllHooks\": true}", "turns all hooks off"),
    ] {
        fs::write(&file, text).unwrap();
        host.program.run("hook install claude-code").assert_fails_with(&[cause]);
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}
