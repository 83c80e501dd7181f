//! Measures how much longer an allowed MCP call takes through the gate than directly.
//!
//! The client and the upstream server both use `rmcp`. The upstream server is a second copy of this
//! program.

mod common;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use common::{Running, Site, percentile};
use countersign_http_client as http_client;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::{RequestContext, RunningService};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{
    StreamableHttpClientTransport, StreamableHttpServerConfig, StreamableHttpService,
    TokioChildProcess,
};
use rmcp::{ErrorData, RoleClient, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

const POLICY: &str =
    "tools.web_text.class = 'read'\ntools.pipe_text.class = 'read'\nroles.agent.tools = ['*']";
/// The size of the result in bytes, and the number of calls to time.
const LOADS: [(usize, usize); 3] = [(100, 3000), (64 << 10, 500), (1 << 20, 200)];

struct Upstream;

impl ServerHandler for Upstream {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let schema = serde_json::Map::from_iter([("type".to_owned(), json!("object"))]);
        Ok(ListToolsResult::with_all_items(vec![Tool::new("text", "Gives text.", schema)]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let size =
            call.arguments.and_then(|args| args.get("size").and_then(Value::as_u64)).unwrap_or(0);
        let line = "    let total = items.iter().map(price).sum();\n";
        let text = line.repeat((size as usize).div_ceil(line.len()));
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("pipe") => {
            drop(Upstream.serve((tokio::io::stdin(), tokio::io::stdout())).await?.waiting().await?)
        }
        Some("web") => serve_web().await?,
        _ => compare().await?,
    }
    Ok(())
}

async fn serve_web() -> Result<()> {
    use axum::serve::ListenerExt;
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let service = StreamableHttpService::<_, NeverSessionManager>::new(
        || Ok(Upstream),
        Default::default(),
        config,
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/mcp", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await?)
}

type Client = RunningService<RoleClient, ()>;

async fn by_url(url: &str, token: &str) -> Result<Client> {
    let config = StreamableHttpClientTransportConfig::with_uri(url).auth_header(token);
    Ok(()
        .serve(StreamableHttpClientTransport::with_client(
            http_client::client(&url.parse()?)?,
            config,
        ))
        .await?)
}

async fn by_command(command: Command) -> Result<Client> {
    Ok(().serve(TokioChildProcess::new(tokio::process::Command::from(command))?).await?)
}

async fn compare() -> Result<()> {
    let this_program = std::env::current_exe()?;
    let mut web = Running(Command::new(&this_program).arg("web").stdout(Stdio::piped()).spawn()?);
    let url = BufReader::new(web.0.stdout.as_mut().context("no stdout")?)
        .lines()
        .next()
        .context("no URL")??;
    let connectors = format!(
        "connectors.web = {{ kind = 'mcp', url = '{url}' }}\n\
         connectors.pipe = {{ kind = 'mcp', command = ['{}', 'pipe'] }}",
        this_program.display()
    );
    let site = Site::new(&connectors, POLICY)?;
    let (token, _gate) = (site.token("bot", "agent")?, site.serve()?);
    let gate = format!("http://{}/mcp", site.address);
    let (mut pipe, mut bridge) = (Command::new(&this_program), site.program());
    pipe.arg("pipe");
    bridge.args(["mcp", "--url", &gate]).env("COUNTERSIGN_TOKEN", &token);
    let transports = [
        ("HTTP", by_url(&url, "none").await?, by_url(&gate, &token).await?, "web_text"),
        ("stdio", by_command(pipe).await?, by_command(bridge).await?, "pipe_text"),
    ];
    println!("transport   result bytes   direct ms   through ms   longer by");
    for (name, direct, through, tool) in &transports {
        for (size, calls) in LOADS {
            let (direct, through) = (
                median_ms(direct, "text", size, calls).await?,
                median_ms(through, tool, size, calls).await?,
            );
            println!(
                "{name:<9} {size:>14} {direct:>11.2} {through:>12.2} {:>11.2}",
                through - direct
            );
        }
    }
    Ok(())
}

async fn median_ms(client: &Client, tool: &'static str, size: usize, calls: usize) -> Result<f64> {
    let mut times = Vec::new();
    for number in 0..calls {
        let args =
            serde_json::Map::from_iter([("size".into(), size.into()), ("n".into(), number.into())]);
        let started = Instant::now();
        let result =
            client.call_tool(CallToolRequestParams::new(tool).with_arguments(args)).await?;
        times.push(started.elapsed());
        let text = result.content.first().and_then(|block| block.as_text());
        ensure!(
            result.is_error != Some(true) && text.is_some_and(|block| block.text.len() >= size),
            "{result:?}"
        );
    }
    Ok(percentile(&mut times, 50))
}
