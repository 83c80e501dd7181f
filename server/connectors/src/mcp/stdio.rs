//! The transport to an upstream server that runs as a child process of the gate.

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

use super::interceptor::Interceptor;
use super::transport::MAX_MESSAGE_BYTES;
use crate::process::ProcessGroup;

/// How long a server has to exit after its stdin is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LOG_LINE_BYTES: usize = 4096;
const BUFFER_BYTES: usize = 64 << 10;

/// A child process that exchanges one JSON-RPC message per line on stdin and stdout.
pub(super) struct StdioTransport {
    group: ProcessGroup,
    input: Arc<Mutex<Option<ChildStdin>>>,
    output: BufReader<ChildStdout>,
    /// The line being read. Stored here because `rmcp` may cancel a read halfway.
    line: Vec<u8>,
    interceptor: Arc<Interceptor>,
}

impl StdioTransport {
    /// Starts `command`, and passes each line of its stderr to `log`.
    pub fn spawn(
        mut command: Command,
        interceptor: Arc<Interceptor>,
        log: impl Fn(&str) + Send + 'static,
    ) -> io::Result<Self> {
        let mut group = ProcessGroup::spawn(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        )?;
        let input = group.leader.stdin.take();
        let output = group.leader.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        if let Some(stderr) = group.leader.stderr.take() {
            tokio::spawn(forward_stderr(stderr, log));
        }
        let output = BufReader::with_capacity(BUFFER_BYTES, output);
        Ok(Self {
            group,
            input: Arc::new(Mutex::new(input)),
            output,
            line: Vec::new(),
            interceptor,
        })
    }
}

/// Appends to `line` until a line feed, or until it has `limit` bytes. Returns false if nothing
/// could be read.
async fn read_line(
    from: &mut (impl AsyncBufRead + Unpin),
    line: &mut Vec<u8>,
    limit: usize,
) -> bool {
    matches!(from.take((limit - line.len()) as u64).read_until(b'\n', line).await, Ok(1..))
}

async fn forward_stderr(stderr: ChildStderr, log: impl Fn(&str)) {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    while read_line(&mut stderr, &mut line, MAX_LOG_LINE_BYTES).await {
        log(String::from_utf8_lossy(&line).trim_end());
        line.clear();
    }
}

impl Transport<RoleClient> for StdioTransport {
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

    /// Skips lines that are not messages, such as a server's greeting. A line that is too long ends
    /// the connection.
    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while read_line(&mut self.output, &mut self.line, MAX_MESSAGE_BYTES).await
            && self.line.ends_with(b"\n")
        {
            let text = String::from_utf8(std::mem::take(&mut self.line));
            let text =
                text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
            if let Some(message) =
                self.interceptor.intercept(text).and_then(|text| serde_json::from_str(&text).ok())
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
        drop(tokio::time::timeout(EXIT_TIMEOUT, exiting).await);
        Ok(())
    }
}
