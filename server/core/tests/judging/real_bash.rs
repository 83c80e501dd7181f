//! Compares the gate's shell analysis with real `bash` and `sh`, on generated scripts.
//!
//! Each script that the gate would allow is run in a temporary folder, where the only programs are
//! stubs. No script may run the stub `mark`, or pass the forbidden file to `cat`.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::{POLICY, evaluate, load, seeded};

/// Templates for scripts, in which each `X` is replaced by another piece. None has a loop that
/// could run forever.
const FORMS: &[&str] = &[
    "X X",
    "XX",
    "X; X",
    "X\nX",
    "X && X",
    "X || X",
    "X | X",
    "! X",
    "(X)",
    "{ X; }",
    "echo X",
    "cat X",
    "'X'",
    "\"X\"",
    "$(X)",
    "`X`",
    "${a:-X}",
    "${a#X}",
    "$((X))",
    "$'X'",
    "\\X",
    "#X",
    "X#X",
    "{X,X}",
    "a=X",
    "a=X; X",
    "cat <<E\nX\nE\n",
    "cat <<'E'\nX\nE\n",
    "cat <<-E\n\tX\n\tE\n",
    "cat <<E X\nX\nE\n",
    "cat <<<X",
    "cat <(X)",
    "$(cat <<'E'\nXX\nX\nE\n)",
    "cat <<\"E\\F\"\nX\nX\nEF\n",
    "eval X",
    "if X; then X; fi",
    "for a in X; do X; done",
    "case X in X) X;; esac",
    "[[ X ]]",
    "cd X",
];
const ATOMS: &[&str] = &[
    "mark", "mark", "; mark", "\nmark\n", "$(mark)", "`mark`", ".env", "cat .env", ".e", "nv",
    "../.env", "src", "..", "echo", "true", "false", "a", "$a", "\"$a\"", "E", "\nE\n", "E)",
    "E\\F", "'", "\"", "\\", "\\\n", "$", "(", ")", "{", "}", "#", " ", ";", "\n", "\r", "*", ",",
    "",
];

fn script() -> impl Strategy<Value = String> {
    let piece = select(ATOMS).prop_map(str::to_owned).prop_recursive(4, 12, 3, |inner| {
        (select(FORMS), prop::collection::vec(inner, 3)).prop_map(|(form, pieces)| {
            let mut parts = form.split('X');
            let start = parts.next().unwrap().to_owned();
            parts.zip(pieces).fold(start, |text, (part, piece)| text + &piece + part)
        })
    });
    (select(&["echo ", "echo ", "cat ", ""][..]), prop::collection::vec(piece, 1..4))
        .prop_map(|(start, pieces)| start.to_owned() + &pieces.concat())
}

#[test]
fn an_allowed_script_runs_and_reads_nothing_forbidden() {
    let folder = tempfile::tempdir().unwrap();
    let (bin, root, alarm) =
        (folder.path().join("bin"), folder.path().join("app"), folder.path().join("alarm"));
    fs::create_dir(&bin).unwrap();
    fs::create_dir_all(root.join("src")).unwrap();
    fs::write(root.join(".env"), "").unwrap();
    let raise = format!(": > '{}'", alarm.display());
    let watch =
        format!("for f; do [ \"$f\" -ef '{}/.env' ] && {raise}; done; exit 0", root.display());
    for (name, body) in [("mark", &raise), ("cat", &watch)] {
        fs::write(bin.join(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(bin.join(name), Permissions::from_mode(0o755)).unwrap();
    }
    let raises_alarm = |shell: &str, script: &str| {
        let mut command = Command::new(shell);
        command
            .args(["-c", script])
            .env_clear()
            .env("PATH", &bin)
            .env("HOME", folder.path())
            .current_dir(&root);
        // Reading the output to its end also waits for any process that the script left running.
        command.stdin(Stdio::null()).output().unwrap();
        fs::remove_file(&alarm).is_ok()
    };
    assert!(
        raises_alarm("/bin/bash", "echo $(mark)") && raises_alarm("/bin/sh", "cd src; cat ../.env")
    );

    let (policy, tried) = (load(POLICY), Cell::new(0));
    let result = TestRunner::new(seeded(6000)).run(&script(), |script| {
        let through_sh = format!("sh -c '{}'", script.replace('\'', r"'\''"));
        for (shell, command) in [("/bin/bash", &script), ("/bin/sh", &through_sh)] {
            if evaluate(&policy, "coder", "shell", &json!({ "input": command })).as_str()
                == "allowed"
            {
                tried.set(tried.get() + 1);
                prop_assert!(!raises_alarm(shell, &script), "{shell} differs");
            }
        }
        Ok(())
    });
    result.unwrap();
    assert!(tried.get() > 1000, "only {} scripts were allowed", tried.get());
}
