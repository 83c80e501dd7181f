//! Hooks in a host's managed settings, which a repository cannot turn off.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use crate::harness::hook::HookFixture;

const HOSTS: [(&str, &str, &str); 3] = [
    ("claude-code", "etc/claude-code/managed-settings.json", "disableAllHooks"),
    ("codex", "etc/codex/hooks.json", "features.hooks"),
    ("gemini", "etc/gemini-cli/settings.json", "hooksConfig.enabled"),
];

fn doctor(fixture: &HookFixture) -> String {
    let config = fixture.gate.folder.path().join("countersign.toml");
    fixture.host("codex").program.run(&format!("doctor --config {}", config.display())).stdout
}

#[tokio::test(flavor = "multi_thread")]
async fn install_and_doctor_say_when_a_repository_can_turn_the_hook_off() {
    let fixture = HookFixture::new().await;
    for (name, _, switch) in HOSTS {
        let (program, install_managed) =
            (fixture.host(name).program, format!("hook install {name} --managed"));
        for printed in
            [program.run(&format!("hook install {name}")).assert_ok().stderr, doctor(&fixture)]
        {
            assert!(printed.contains(switch) && printed.contains(&install_managed), "{printed}");
        }
        program.run(&install_managed).assert_fails_with(&["has the hook already"]);
        program.run(&format!("hook uninstall {name}")).assert_ok();
        for printed in [program.run(&install_managed).assert_ok().stderr, doctor(&fixture)] {
            assert!(!printed.contains("--managed"), "{printed}");
        }
    }
    fs::write(fixture.home.path().join("machine/etc/codex/requirements.toml"), "").unwrap();
    assert!(doctor(&fixture).contains("codex have the hook, and do not keep hooks turned on"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_managed_hook_keeps_hooks_on_and_reads_each_users_own_token() {
    let fixture = HookFixture::new().await;
    let machine = fixture.home.path().join("machine");
    let requirements = machine.join("etc/codex/requirements.toml");
    fs::create_dir_all(requirements.parent().unwrap()).unwrap();
    fs::write(&requirements, "[features]\nhooks = false\n").unwrap();
    let refused = fixture.host("codex").program.run("hook install codex --managed");
    refused.assert_fails_with(&["turns all hooks off"]);
    fs::write(&requirements, "# Ours.\nallowed_approval_policies = ['never']\n").unwrap();

    for (name, file, _) in HOSTS {
        let (mut host, file) = (fixture.host(name), machine.join(file));
        host.program.shell_setup = "umask 077;";
        host.program.run(&format!("hook install {name} --managed")).assert_ok();
        let installed = fs::read_to_string(&file).unwrap();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o644);
        host.program.run(&format!("hook install {name} --managed")).assert_ok();
        assert_eq!(fs::read_to_string(&file).unwrap(), installed);

        let (settings, event): (Value, _) = (installed.parse().unwrap(), host.shell("ls"));
        let hook = &settings["hooks"][event["hook_event_name"].as_str().unwrap()][0]["hooks"][0];
        if name == "gemini" {
            assert_eq!(settings["hooksConfig"]["enabled"], true);
            assert!(hook["name"].as_str().unwrap().len() > 20, "{hook}");
        }
        host.write("event", &event.to_string());
        let run_at_home = |home: &std::path::Path| {
            let script = format!("exec <event; {}", hook["command"].as_str().unwrap());
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", &script]).env_clear().env("HOME", home);
            shell.env("COUNTERSIGN_MANAGED_ROOT", &machine).current_dir(&host.project);
            shell.output().unwrap().status.code()
        };
        assert_eq!(run_at_home(fixture.home.path()), Some(0));
        assert_eq!(run_at_home(&fixture.home.path().join("no token here")), Some(2));

        host.program.run(&format!("hook uninstall {name} --managed")).assert_ok();
        assert!(!fs::read_to_string(&file).unwrap().contains("countersign"));
    }
    assert_eq!(
        fs::read_to_string(&requirements).unwrap(),
        "# Ours.\nallowed_approval_policies = ['never']\n\n[features]\nhooks = true\n"
    );
}
