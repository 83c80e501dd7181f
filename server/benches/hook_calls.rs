//! Times a whole hook process, from start to exit, under the `coding` preset.

mod common;

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use common::{Site, percentile};
use serde_json::json;

const RUNS: usize = 200;

fn main() -> Result<()> {
    let site = Site::new("", include_str!("../presets/coding.toml"))?;
    let (token, _gate) = (site.token("bot", "coder")?, site.serve()?);
    let project = site.folder.path().join("project");
    for number in 0..10_000 {
        let folder = project.join(format!(
            "{}/part{}",
            if number < 300 { "src" } else { "vendor" },
            number / 30
        ));
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(format!("file{number}.rs")), ""))?;
    }
    let source = |lines: usize| {
        (0..lines).map(|n| format!("    let value{n} = compute({n}, limit);\n")).collect::<String>()
    };
    fs::write(project.join("small.rs"), source(300))?;
    fs::write(project.join("large.rs"), source(25_000))?;
    let edit = |file| json!({ "file_path": project.join(file), "old_string": "value200 ", "new_string": "other " });

    println!("{:<28} before p50 ms   p99 ms   after p50 ms", "call");
    for (name, tool, input) in [
        ("read a file", "Read", json!({ "file_path": project.join("small.rs") })),
        (
            "a shell pipeline",
            "Bash",
            json!({ "command": "cd src && git log --oneline | head -5; ls part1/*.rs" }),
        ),
        ("edit 300 lines", "Edit", edit("small.rs")),
        ("edit 25,000 lines", "Edit", edit("large.rs")),
        ("search 300 files", "Grep", json!({ "pattern": "x", "path": project.join("src") })),
        ("search 10,000 files", "Grep", json!({ "pattern": "x" })),
    ] {
        let mut times = [Vec::new(), Vec::new()];
        for number in 0..RUNS {
            for (event, times) in ["PreToolUse", "PostToolUse"].into_iter().zip(&mut times) {
                let event = json!({
                    "session_id": "s", "cwd": project, "hook_event_name": event,
                    "tool_name": tool, "tool_input": input, "tool_use_id": format!("{name} {number}"),
                });
                let mut hook = site.program();
                hook.args(["hook", "claude-code", "--url", &format!("http://{}", site.address)]);
                hook.env_clear().env("HOME", site.folder.path()).env("COUNTERSIGN_TOKEN", &token);
                let started = Instant::now();
                let mut hook = hook.stdin(Stdio::piped()).spawn()?;
                hook.stdin.take().context("no stdin")?.write_all(event.to_string().as_bytes())?;
                ensure!(hook.wait()?.success(), "the hook did not pass `{name}`");
                times.push(started.elapsed());
            }
        }
        let [before, after] = &mut times;
        println!(
            "{name:<28} {:>13.2} {:>8.2} {:>14.2}",
            percentile(before, 50),
            percentile(before, 99),
            percentile(after, 50)
        );
    }
    Ok(())
}
