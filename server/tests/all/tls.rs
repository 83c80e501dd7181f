//! `sslmode` and `sslrootcert` mean what they do to libpq, on a PostgreSQL server of this test's own.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Db, Program, TestGate, free_port};

/// Makes two authorities, a certificate from the first for `localhost`, one for the user `holder`
/// and a self-signed one. Then starts a server on loopback.
const START: &str = r#"
set -eu
key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
for name in right wrong; do openssl req -x509 $key -subj /CN=$name -keyout $name.key -out $name.crt; done
openssl req -x509 $key -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout own.key -out own.crt
for name in localhost holder; do
    openssl req -x509 $key -subj /CN=$name -CA right.crt -CAkey right.key -keyout $name.key -out $name.crt \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:$name
done
echo 'p@ss word%' >password
initdb --pgdata data --username gate --pwfile password --auth scram-sha-256 --encoding UTF8 --locale C --no-sync
printf 'hostssl all holder 127.0.0.1/32 cert\nhostssl all all 127.0.0.1/32 scram-sha-256\n' >data/pg_hba.conf
cat >>data/postgresql.conf <<END
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
port = $PORT
fsync = off
timezone = 'Europe/Zurich'
ssl = on
ssl_cert_file = '../localhost.crt'
ssl_key_file = '../localhost.key'
ssl_ca_file = '../right.crt'
END
echo 'CREATE ROLE holder LOGIN' | postgres --single -D data postgres
pg_ctl start --pgdata data --log log --wait
"#;
const USE_SELF_SIGNED: &str = "cp own.crt localhost.crt && cp own.key localhost.key && pg_ctl restart --pgdata data --log log --wait";

struct Server {
    folder: TempDir,
    port: u16,
}

impl Server {
    fn start() -> Self {
        let server = Self { folder: tempfile::tempdir().unwrap(), port: free_port() };
        server.shell(START);
        server
    }

    fn shell(&self, script: &str) {
        // PostgreSQL refuses to run as root.
        let as_owner = r#"if [ "$(id -u)" = 0 ]; then chown nobody .
            exec setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups sh -c "$0"; fi; exec sh -c "$0""#;
        let mut command = Command::new("sh");
        command.args(["-c", as_owner, script]).env("PORT", self.port.to_string());
        let output = command.current_dir(self.folder.path()).output().unwrap();
        assert!(output.status.success() || std::thread::panicking(), "{output:?}");
    }

    /// Returns the server's URL. In `parameters`, `@` stands for the folder of the certificates.
    fn url(&self, host: &str, parameters: &str) -> String {
        let parameters = parameters.replace('@', &format!("{}/", self.folder.path().display()));
        format!("postgres://gate:p%40ss%20word%25@{host}:{}/postgres?{parameters}", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shell("pg_ctl stop --pgdata data --mode immediate");
    }
}

fn psql_connects(url: &str, home: &Path) -> bool {
    let mut psql = Command::new("psql");
    psql.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", home);
    psql.args(["--no-psqlrc", "--no-password", "--command", "SELECT 1", url]);
    psql.output().unwrap().status.success()
}

/// Returns whether a command can use `url` as the gate's own database.
fn gate_connects(url: &str, program: &Program, folder: &Path) -> bool {
    fs::write(folder.join("countersign.toml"), format!("database = '{url}'")).unwrap();
    let output = program.run("agents list");
    assert!(
        !output.stderr.contains("ss%20word") && !output.stderr.contains("ss word"),
        "{}",
        output.stderr
    );
    output.code == 0
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gate_and_its_connectors_connect_only_where_libpq_does() {
    let server = Server::start();
    let cases = [
        ("localhost", "sslmode=require", true),
        ("localhost", "sslmode=require&sslrootcert=@right.crt", true),
        ("localhost", "sslmode=require&sslrootcert=@wrong.crt", false),
        ("localhost", "sslmode=prefer&sslrootcert=@wrong.crt", false),
        ("localhost", "sslmode=allow", true),
        ("localhost", "sslmode=disable", false),
        ("localhost", "sslmode=verify-ca", false),
        ("localhost", "sslmode=verify-full&sslrootcert=@right.crt", true),
        ("localhost", "sslmode=verify-full&sslrootcert=@wrong.crt", false),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=@right.crt", true),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=@right.crt", false),
        ("localhost", "sslmode=require&user=holder", false),
    ];
    let urls = cases.map(|(host, parameters, _)| server.url(host, parameters));
    let holder = server.url("localhost", "user=holder&sslcert=@holder.crt&sslkey=@holder.key");
    let connectors = |_: &Path| {
        let all = urls.iter().chain([&holder]).enumerate();
        all.map(|(n, url)| format!("[connectors.db{n}]\nkind = 'sql'\nurl = '{url}'\n")).collect()
    };
    let gate =
        TestGate::with_connectors(Db::Sqlite, "roles.coder.tools = ['db*']", connectors).await;
    let agent = gate.agent("bot", "coder").await;
    let query = async |n: usize, sql: &str| {
        agent.propose(&format!("db{n}_query"), json!({ "sql": sql })).await
    };

    let home = tempfile::tempdir().unwrap();
    let (home, right) = (home.path(), server.folder.path().join("right.crt"));
    fs::write(home.join("policy.toml"), "").unwrap();
    // The system trusts the server's authority. That must not count where `sslrootcert` names another.
    fs::copy(&right, home.join("system.crt")).unwrap();
    let mut program = Program::at(home);
    program.shell_setup = "SSL_CERT_FILE=system.crt";
    for (n, (url, (.., connects))) in urls.iter().zip(cases).enumerate() {
        assert_eq!(psql_connects(url, home), connects, "psql: {url}");
        assert_eq!(gate_connects(url, &program, home), connects, "its own database: {url}");
        let answer = query(n, "SELECT 1").await;
        assert_eq!(answer["status"] == "succeeded", connects, "{url}: {}", answer.text);
    }
    query(2, "SELECT 1").await.assert_contains("invalid peer certificate");
    // This user may not read the server's configuration, and gets its time zone all the same.
    let answer = query(urls.len(), "SELECT CAST('2027-01-05 09:00' AS timestamptz)").await;
    assert_eq!(answer["result"]["rows"], json!([["2027-01-05 09:00:00+01"]]), "{}", answer.text);

    for (parameters, connects) in [
        ("sslmode=verify-full", true),
        ("sslrootcert=system", true),
        ("sslmode=require&sslrootcert=system", false),
        ("sslmode=require&sslrootcert=@missing.crt", false),
    ] {
        let url = server.url("localhost", parameters);
        assert_eq!(gate_connects(&url, &program, home), connects, "{url}");
    }

    server.shell(USE_SELF_SIGNED);
    let pinned = server.url("localhost", "sslmode=verify-full&sslrootcert=@own.crt");
    assert!(psql_connects(&pinned, home) && gate_connects(&pinned, &program, home));
    fs::create_dir(home.join(".postgresql")).unwrap();
    fs::copy(&right, home.join(".postgresql/root.crt")).unwrap();
    assert!(!psql_connects(&urls[0], home) && !gate_connects(&urls[0], &program, home));
}
