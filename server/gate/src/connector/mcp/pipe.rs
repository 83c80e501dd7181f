//! An upstream that is a process of the gate's.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;

use super::tap::Tap;
use super::transport::MAX_MESSAGE_BYTES;
use crate::process::Group;

const EXIT_WITHIN: Duration = Duration::from_secs(2);
const MAX_LOG_LINE_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Pipe {
    group: Group,
    input: Arc<Mutex<Option<ChildStdin>>>,
    output: BufReader<ChildStdout>,
    /// Kept here, since the library may drop a read that is half done.
    line: Vec<u8>,
    tap: Arc<Tap>,
}

impl Pipe {
    /// `log` gets each line of its stderr.
    pub fn spawn(
        mut command: Command,
        tap: Arc<Tap>,
        log: impl Fn(&str) + Send + 'static,
    ) -> io::Result<Self> {
        let mut group = Group::spawn(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        )?;
        let (input, output) = (
            group.leader.stdin.take(),
            group.leader.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?,
        );
        group.leader.stderr.take().map(|stderr| tokio::spawn(read_log(stderr, log)));
        let output = BufReader::with_capacity(BUFFER_BYTES, output);
        Ok(Self { group, input: Arc::new(Mutex::new(input)), output, line: Vec::new(), tap })
    }
}

/// Adds to `line` up to a line feed, or `limit` bytes in all. False at the end.
async fn read_line(
    from: &mut (impl AsyncBufRead + Unpin),
    line: &mut Vec<u8>,
    limit: usize,
) -> bool {
    matches!(from.take((limit - line.len()) as u64).read_until(b'\n', line).await, Ok(1..))
}

async fn read_log(stderr: ChildStderr, log: impl Fn(&str)) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while read_line(&mut stderr, &mut line, MAX_LOG_LINE_BYTES).await {
        log(String::from_utf8_lossy(&line).trim_end());
        line.clear();
    }
}

impl Transport<RoleClient> for Pipe {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let input = Arc::clone(&self.input);
        async move {
            let mut line = serde_json::to_vec(&message)?;
            line.push(b'\n');
            input.lock().await.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(&line).await
        }
    }

    /// A line that is no message, such as a server's greeting, is passed over. One that is too long ends it.
    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while read_line(&mut self.output, &mut self.line, MAX_MESSAGE_BYTES).await
            && self.line.ends_with(b"\n")
        {
            let text = String::from_utf8(std::mem::take(&mut self.line));
            let text =
                text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
            if let Some(message) =
                self.tap.filter(text).and_then(|text| serde_json::from_str(&text).ok())
            {
                return Some(message);
            }
        }
        None
    }

    async fn close(&mut self) -> io::Result<()> {
        let exiting = async {
            drop(self.input.lock().await.take());
            self.group.leader.wait().await
        };
        drop(tokio::time::timeout(EXIT_WITHIN, exiting).await);
        Ok(())
    }
}
