//! The command line, as a new operator meets it.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use tempfile::TempDir;

use crate::harness::{Agent, Browser, Program};

fn initialised() -> (TempDir, Program, String) {
    let folder = tempfile::tempdir().unwrap();
    let program = Program::at(folder.path());
    let url = format!(
        "http://localhost:{}",
        TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
    );
    program.run(&format!("init --public-url {url}")).assert_ok();
    (folder, program, url)
}

#[tokio::test(flavor = "multi_thread")]
async fn from_init_to_an_approved_write() {
    let (folder, program, url) = initialised();
    let token = program.run("agents add bot --role coder").assert_ok().stdout;
    let _server = program.serve();
    let link = program.run("people invite first --role admin --group ops").assert_ok().stdout;
    assert_eq!((token.lines().count(), link.lines().count()), (1, 1));

    let (agent, admin) = (Agent::new(&url, token.trim()), Browser::new(&url));
    admin.get("/healthz").await.assert_ok();
    admin.enrol(link.trim()).await.assert_ok();
    let action = agent.write("config/a.toml", "x").await.assert_status("needs_approval");
    admin.approve(&action).await.assert_ok();
    agent.commit(&action).await.assert_status("succeeded");
    assert_eq!(fs::read_to_string(folder.path().join("repo/config/a.toml")).unwrap(), "x");

    assert_eq!(program.run("agents list").assert_ok().stdout, "NAME  ROLE   OWNER\nbot   coder\n");
    assert!(program.run("people list").assert_ok().stdout.contains("first  admin  active  ops"));
    for file in fs::read_dir(folder.path().join("data")).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().mode() & 0o077, 0);
    }
}

#[test]
fn a_mistyped_command_gets_a_suggestion() {
    let (folder, program, _) = initialised();
    program.run("init").assert_fails_with(&["countersign.toml already exists"]);
    program.run("agents add bot --role codr").assert_fails_with(&["did you mean `coder`?"]);
    program.run("agents add builder --role coder").assert_ok();
    program.run("agents add builder --role coder").assert_fails_with(&["already an agent"]);
    program.run("agents revoke biulder").assert_fails_with(&["did you mean `builder`?"]);
    program.run("agents list --tenant acme").assert_fails_with(&["no tenant `acme`"]);
    program.run("people invite a\u{200B} --role admin").assert_fails_with(&["a<U+200B>"]);
    program.run("serve --config elsewhere.toml").assert_fails_with(&["countersign init"]);

    // A revocation works even when the policy and a connector are broken.
    fs::write(folder.path().join("policy.toml"), "broken").unwrap();
    fs::remove_dir(folder.path().join("repo")).unwrap();
    program.run("agents revoke builder").assert_ok();
}

#[test]
fn a_configuration_error_names_its_line_and_its_fix() {
    let (folder, program, _) = initialised();
    let connector = |name, rest| format!("[connectors.{name}]\nkind = 'files'\n{rest}");
    for (text, position, fix) in [
        ("\nlisen = 'x'".to_owned(), ":2:1", "did you mean `listen`?"),
        ("listen = '8700'".to_owned(), ":1:10", "127.0.0.1:8700"),
        ("listen = 8700".to_owned(), ":1:10", "in quotes"),
        ("data = “data”".to_owned(), ":1:8", "straight quotes"),
        (r#"data = "C:\gate""#.to_owned(), ":1:", "single quotes"),
        ("public_url = 'http://127.0.0.1:9000'".to_owned(), ":1:14", "http://localhost:9000"),
        ("public_url = 'http://gate.test'".to_owned(), ":1:14", "https://gate.test"),
        ("public_url = 'https://gate.test/gate'".to_owned(), ":1:14", "use `https://gate.test`"),
        ("public_url = 'gate.test:443'".to_owned(), ":1:14", "start it with `https://`"),
        ("listen = '127.0.0.1:0'\ndatabase = 'mysql://a'".to_owned(), ":2:12", "postgres://"),
        (
            "listen = '127.0.0.1:0'\ndatabase = { env = 'UNSET_URL' }".to_owned(),
            ":2:12",
            "`UNSET_URL` is not set",
        ),
        ("[notfy.oncall]".to_owned(), ":1:2", "did you mean `notify`"),
        (connector("my_repo", "root = 'repo'"), ":1:13", "`my-repo`"),
        (connector("repo", "rot = 'repo'"), ":3:1", "did you mean `root`?"),
        (
            format!("listen = '127.0.0.1:0'\n{}", connector("repo", "root = 'absent'")),
            ":4:8",
            "create it",
        ),
    ] {
        fs::write(folder.path().join("countersign.toml"), text).unwrap();
        program.run("serve").assert_fails_with(&[&format!("countersign.toml{position}"), fix]);
    }
}

#[test]
fn a_failure_to_start_says_what_to_do() {
    let (folder, program, url) = initialised();
    let (config, policy) =
        (folder.path().join("countersign.toml"), folder.path().join("policy.toml"));
    let text = fs::read_to_string(&config).unwrap();

    let taken = TcpListener::bind(url.replace("http://localhost", "127.0.0.1")).unwrap();
    program.run("serve").assert_fails_with(&["cannot listen", "choose another"]);
    drop(taken);

    fs::write(&config, text.replace("data = \"data\"", "data = \"policy.toml/data\"")).unwrap();
    program.run("serve").assert_fails_with(&["cannot write to the data folder", "point `data`"]);

    let down = format!(
        "database = 'postgres://gate:hunter2@localhost/gate?host={}'\n{text}",
        folder.path().display()
    );
    fs::write(&config, down).unwrap();
    let output = program.run("serve").assert_fails_with(&["cannot open PostgreSQL", "is running"]);
    assert!(!output.stderr.contains("hunter2"));

    fs::write(&config, &text).unwrap();
    fs::write(&policy, "[roles.coder]\ntools = ['repo_wrte']").unwrap();
    program.run("serve").assert_fails_with(&["policy.toml:2:10", "did you mean `repo_write`?"]);
}
