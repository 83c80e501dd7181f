//! `countersign exec`.

use std::fs;
use std::io::{BufRead, BufReader};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{CommandOutput, Db, Program, TestGate, closed_url};

async fn exec(program: &Program, arguments: &str) -> CommandOutput {
    let (program, arguments) = (program.clone(), format!("exec {arguments}"));
    tokio::task::spawn_blocking(move || program.run_with_input(&arguments, b"piped\n"))
        .await
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_runs_only_once_released_and_each_refusal_has_its_status() {
    let gate = TestGate::with_policy(Db::Sqlite, include_str!("../../presets/coding.toml")).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let program = Program::at(&gate.path("")).for_agent(&gate.url, &agent.token);
    assert_eq!(exec(&program, "-- cat").await.assert_ok().stdout, "piped\n");
    assert_eq!(exec(&program, "-- echo $HOME;a>b").await.assert_ok().stdout, "$HOME;a>b\n");
    assert_eq!(exec(&program, "-- ls missing").await.code, 2);
    assert_eq!(gate.logged_steps().await[4..], ["released", "failed"]);
    assert_eq!(
        exec(&program, "-- cat .env")
            .await
            .assert_fails_with(&["forbidden_path", "did not run", "do not try another way"])
            .code,
        120
    );
    exec(&program.clone().for_agent(&closed_url(), "x"), "-- ls").await.assert_code(125);
    assert_eq!(exec(&program, "--key k -- true").await.code, 0);
    exec(&program, "--key k -- true").await.assert_code(124);

    gate.write("a", "one");
    assert_eq!(
        exec(&program, "--timeout 0 -- rm a").await.assert_fails_with(&["/actions/"]).code,
        122
    );
    admin.approve_first().await;
    assert_eq!(gate.read("a"), "one");
    exec(&program, "--timeout 0 -- rm a").await.assert_ok();
    assert!(!gate.path("a").exists());

    gate.write("b", "one");
    let (output, ()) = tokio::join!(exec(&program, "-- rm b"), async {
        let waiting = admin.first_waiting().await;
        gate.write("b", "two");
        admin.approve_from_page(waiting.id()).await.assert_ok();
    });
    assert_eq!(output.code, 123);
    let (output, _) = tokio::join!(exec(&program, "-- rm b"), async {
        admin.reject(&admin.first_waiting().await, "Keep it").await.assert_ok()
    });
    assert_eq!(
        (output.assert_fails_with(&["Keep it"]).code, gate.read("b")),
        (121, "two".to_owned())
    );

    fs::write(gate.path("die.sh"), "test -z \"$COUNTERSIGN_TOKEN\" && kill -TERM $$").unwrap();
    for (command, code) in
        [("-- sh die.sh", 143), ("-- no-such-program", 127), ("-- ./die.sh", 126)]
    {
        let (output, ()) =
            tokio::join!(exec(&program, command), async { admin.approve_first().await });
        assert_eq!(output.code, code, "{command}: {}", output.stderr);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_never_takes_over_an_action_that_has_another() {
    let gate = TestGate::with_policy(Db::Sqlite, include_str!("../../presets/coding.toml")).await;
    let (agent, admin) = gate.coder_and_admin().await;
    let program = Program::at(&gate.path("")).for_agent(&gate.url, &agent.token);
    exec(&program, "--timeout 0 -- rm a").await.assert_code(122);
    admin.approve_first().await;
    exec(&program, "--timeout 0 --key k -- rm a").await.assert_code(122);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_during_the_wait_cancels_the_action_and_says_so() {
    let gate = TestGate::with_policy(Db::Sqlite, include_str!("../../presets/coding.toml")).await;
    let agent = gate.agent("bot", "coder").await;
    gate.write("a", "one");
    let mut child =
        Program::at(&gate.path("")).for_agent(&gate.url, &agent.token).spawn("exec -- rm a");
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("waiting for approval"));
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(lines.next().unwrap().contains("did not run"));
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert_eq!(gate.logged_steps().await, ["needs_approval", "cancelled"]);
    assert_eq!(gate.read("a"), "one");
}
