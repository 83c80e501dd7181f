//! The `git` connector, with real repositories.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::{Agent, Browser, Db, Reply, TestGate, git};

on_both_databases!(only_the_approved_commit_is_published);

const POLICY: &str = "
[roles.coder]
tools = ['app_*']
write = ['name:main', 'name:topic', 'name:v*']
never = ['path:**/.env']

[[routes]]
name = 'topics'
tools = ['app_push']
when = 'args.branch == \"topic\"'
control = 'allow'
";

struct Project {
    gate: TestGate,
    agent: Agent,
    admin: Browser,
}

impl Project {
    async fn new(db: Db) -> Self {
        let connector = |folder: &Path| {
            git(folder, "init --bare -b main origin.git");
            git(folder, "init -b main work");
            let check = format!(
                "cat app.txt; ! grep -q bug app.txt && test ! -e {}/flaky",
                folder.display()
            );
            format!(
                "[connectors.app]\nkind = 'git'\nrepository = 'work'\nremote = 'origin.git'\nchecks.tests = ['sh', '-c', '{check}']"
            )
        };
        let gate = TestGate::with_connectors(db, POLICY, connector).await;
        let (agent, admin) = gate.coder_and_admin().await;
        let project = Self { gate, agent, admin };
        project.commit("app.txt", "one");
        project.git("push ../origin.git main");
        project
    }

    fn git(&self, arguments: &str) -> String {
        git(&self.gate.folder.path().join("work"), arguments)
    }

    fn commit(&self, path: &str, text: &str) -> String {
        fs::write(self.gate.folder.path().join("work").join(path), format!("{text}\n")).unwrap();
        self.git("add -f .");
        self.git(&format!("commit -m Say-{text}"));
        self.git("rev-parse HEAD")
    }

    fn mirror(&self) -> PathBuf {
        self.gate.folder.path().join("data/git/app")
    }

    fn published(&self, name: &str) -> String {
        git(
            &self.gate.folder.path().join("origin.git"),
            &format!("for-each-ref --format=%(objectname) {name}"),
        )
    }

    async fn push(&self, args: Value) -> Reply {
        self.agent.propose("app_push", args).await
    }

    async fn sign_and_commit(&self, action: &Reply) -> Reply {
        self.admin.approve(action).await.assert_ok();
        self.agent.commit(action).await
    }
}

async fn only_the_approved_commit_is_published(db: Db) {
    let project = Project::new(db).await;
    let (first, approved) =
        (project.published("refs/heads/main"), project.commit("app.txt", "two"));
    let push = project.push(json!({ "branch": "main" })).await.assert_status("needs_approval");
    let card = project.admin.card(&push).await.assert_contains("Push 1 commit to main");
    card.assert_contains("Say-two").assert_contains("app.txt").assert_contains("Passed");
    project.admin.approve(&push).await.assert_ok();
    project.commit("app.txt", "three");
    project.agent.commit(&push).await.assert_status("succeeded");
    assert_eq!(project.published("refs/heads/main"), approved);

    let undo = project.agent.undo(&push).await.assert_status("needs_approval");
    project.admin.card(&undo).await.assert_contains("Commits that would be lost");
    project.sign_and_commit(&undo).await.assert_status("succeeded");
    assert_eq!(project.published("refs/heads/main"), first);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_approval_binds_the_remote_head_and_the_checks() {
    let project = Project::new(Db::Sqlite).await;
    let between = project.commit("app.txt", "two");
    project.commit("app.txt", "three");
    let push = project.push(json!({ "branch": "main" })).await;
    project.git("push ../origin.git HEAD~:refs/heads/main");
    project.sign_and_commit(&push).await.assert_refused("stale", "target_changed");

    let push = project.push(json!({ "branch": "main" })).await;
    fs::write(project.gate.folder.path().join("flaky"), "").unwrap();
    project.sign_and_commit(&push).await.assert_refused("stale", "target_changed");
    assert_eq!(project.published("refs/heads/main"), between);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forced_push_or_a_failing_check_asks_where_a_plain_push_would_not() {
    let project = Project::new(Db::Sqlite).await;
    project.git("switch -c topic");
    let kept = project.commit("app.txt", "two");
    let first = project.push(json!({ "branch": "topic" })).await.assert_status("succeeded");
    assert_eq!(project.push(json!({ "branch": "topic" })).await.id(), first.id());
    project.commit("app.txt", "bug");
    let failing = project.push(json!({ "branch": "topic" })).await.assert_status("needs_approval");
    project.admin.card(&failing).await.assert_contains("The check tests fails");
    project.admin.reject(&failing, "no").await.assert_ok();
    project.push(json!({ "branch": "topic" })).await.assert_status("rejected");

    project.git("reset --hard main");
    let other = project.commit("app.txt", "other");
    project
        .push(json!({ "branch": "topic" }))
        .await
        .assert_status("blocked")
        .assert_contains("force");
    let forced = project
        .push(json!({ "branch": "topic", "force": true }))
        .await
        .assert_status("needs_approval");
    project.admin.card(&forced).await.assert_contains("loses 1 commit").assert_contains("Say-two");
    assert_eq!(project.published("refs/heads/topic"), kept);
    project.sign_and_commit(&forced).await.assert_status("succeeded");
    assert_eq!(project.published("refs/heads/topic"), other);
    project.agent.undo(&first).await.assert_contains("has moved since");
}

#[tokio::test(flavor = "multi_thread")]
async fn tags_are_published_and_a_repository_cannot_hide_or_redirect_a_push() {
    let project = Project::new(Db::Sqlite).await;
    project.git("tag -a v1 -m First");
    project.git("config url.nowhere.insteadOf /");
    let tag = project.agent.propose("app_tag", json!({ "tag": "v1" })).await;
    project.admin.card(&tag).await.assert_contains("Publish the tag v1").assert_contains("First");
    project.sign_and_commit(&tag).await.assert_status("succeeded");
    assert_eq!(project.published("refs/tags/v1"), project.git("rev-parse v1"));
    for tag in ["v1:refs/heads/main", "v*", "v1^"] {
        project.agent.propose("app_tag", json!({ "tag": tag })).await.assert_status("denied");
    }

    project.commit(".gitattributes", "*\t-diff");
    project.commit("app.txt", "hidden");
    let push = project.push(json!({ "branch": "main" })).await;
    assert!(project.admin.card_text(&push).await.matches("hidden").count() >= 3);
    project.admin.reject(&push, "no").await.assert_ok();
    project.commit(".env", "KEY=1");
    project.git("rm .env");
    project.git("commit -m Tidy");
    project
        .push(json!({ "branch": "main" }))
        .await
        .assert_status("denied")
        .assert_reason("forbidden_path");

    project.git("push ../origin.git main main~4:refs/heads/topic");
    project.git("branch topic");
    project.push(json!({ "branch": "topic" })).await.assert_status("succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shallow_clone_never_publishes_another_branch() {
    let project = Project::new(Db::Sqlite).await;
    let (folder, first) = (project.gate.folder.path(), project.published("refs/heads/main"));
    project.commit("app.txt", "two");
    project.push(json!({ "branch": "main" })).await.assert_status("needs_approval");

    git(folder, "init -b topic elsewhere");
    for message in ["First", "Second"] {
        git(&folder.join("elsewhere"), &format!("commit --allow-empty -m {message}"));
    }
    let elsewhere = format!("file://{}/elsewhere", folder.display());
    project.git(&format!("fetch --depth 1 {elsewhere} topic:topic"));
    project
        .push(json!({ "branch": "topic" }))
        .await
        .assert_status("blocked")
        .assert_contains("--unshallow");
    assert_eq!(project.published("refs/heads"), first);

    project.git(&format!("fetch --unshallow {elsewhere} topic"));
    project.push(json!({ "branch": "topic" })).await.assert_status("succeeded");
    assert_eq!(project.published("refs/heads/topic"), project.git("rev-parse topic"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_push_with_lfs_files_is_refused() {
    let project = Project::new(Db::Sqlite).await;
    project.git("switch -c topic");
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 9", 7);
    fs::write(project.gate.folder.path().join("work/a model.bin"), pointer).unwrap();
    project.commit("app.txt", "two");
    project
        .push(json!({ "branch": "topic" }))
        .await
        .assert_status("blocked")
        .assert_contains("`a model.bin`");
    assert_eq!(project.published("refs/heads/topic"), "");

    project.git("push ../origin.git topic");
    let next = project.commit("app.txt", "three");
    project.push(json!({ "branch": "topic" })).await.assert_status("succeeded");
    assert_eq!(project.published("refs/heads/topic"), next);
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_that_a_killed_fetch_left_are_removed() {
    let project = Project::new(Db::Sqlite).await;
    project.git("switch -c topic");
    project.commit("app.txt", "two");
    project.push(json!({ "branch": "topic" })).await.assert_status("succeeded");
    for lock in ["refs/ours", "refs/theirs/heads/topic", "packed-refs", "shallow"] {
        fs::write(project.mirror().join(format!("{lock}.lock")), "").unwrap();
    }
    let next = project.commit("app.txt", "three");
    project.push(json!({ "branch": "topic" })).await.assert_status("succeeded");
    assert_eq!(project.published("refs/heads/topic"), next);
}

#[tokio::test(flavor = "multi_thread")]
async fn erasing_a_push_takes_its_commit_out_of_the_mirror() {
    let project = Project::new(Db::Sqlite).await;
    project.git("switch -c topic");
    let replaced = project.commit("app.txt", "replaced");
    project.push(json!({ "branch": "topic" })).await.assert_status("succeeded");
    project.git("reset --hard main");
    project.commit("app.txt", "forced");
    let forced = project.push(json!({ "branch": "topic", "force": true })).await;
    project.sign_and_commit(&forced).await.assert_status("succeeded");

    project.git("switch main");
    let private = project.commit("app.txt", "private");
    let withdrawn = project.push(json!({ "branch": "main" })).await;
    project
        .agent
        .post_to_action(&withdrawn, "cancel", json!(null))
        .await
        .assert_status("cancelled");
    let objects = || git(&project.mirror(), "cat-file --batch-all-objects --batch-check");
    assert!(objects().contains(&private));
    project
        .gate
        .run(&format!("audit erase {} --yes", withdrawn.id()))
        .assert_prints(&["Erased 1 action"]);
    assert!(!objects().contains(&private));

    project.sign_and_commit(&project.agent.undo(&forced).await).await.assert_status("succeeded");
    assert_eq!(project.published("refs/heads/topic"), replaced);
}
