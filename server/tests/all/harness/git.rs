//! Runs git, with none of the user's own settings.

use std::path::Path;
use std::process::Command;

/// Runs git in `folder` with the space-separated `arguments`, and returns its output.
pub fn git(folder: &Path, arguments: &str) -> String {
    let mut command = Command::new("git");
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(folder);
    command.args(["-c", "user.name=Agent", "-c", "user.email=agent@example.com"]);
    let output = command.args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
