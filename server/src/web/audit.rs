//! The handlers of the security team's pages, and of their downloads.

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use countersign_app::pages::PageContent;
use countersign_runtime::Error;
use countersign_types::ExportFormat;
use countersign_types::audit::AuditFilter;
use futures_util::stream;
use serde::Deserialize;

use super::page_request::PageRequest;
use crate::http::ActionPath;

/// The query parameters of the audit pages, apart from the search terms.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AuditQuery {
    since: String,
    until: String,
    tz: String,
    before: Option<u64>,
    format: Option<ExportFormat>,
}

/// Parses the request's query into a search filter and the other parameters.
fn parse_query(page: &PageRequest) -> Result<(AuditFilter, AuditQuery), Error> {
    let query: AuditQuery = page.query()?;
    let term = |(name, value): (String, String)| {
        Some((name.parse().ok()?, Some(value.trim().to_owned()).filter(|text| !text.is_empty())?))
    };
    let zone = if query.tz.is_empty() { &page.zone } else { &query.tz };
    let [since, until, zone] = [&query.since, &query.until, zone].map(String::clone);
    Ok((
        AuditFilter {
            terms: page.query_pairs().into_iter().filter_map(term).collect(),
            since,
            until,
            zone,
        },
        query,
    ))
}

pub async fn denies(page: PageRequest) -> Response {
    let load = async {
        page.gate()
            .views
            .denies_page(&page.viewer, page.query()?, &page.zone)
            .await
            .map(PageContent::Denies)
    };
    page.show(load).await
}

pub async fn search(page: PageRequest) -> Response {
    let attempt = async {
        let (filter, query) = parse_query(&page)?;
        let results = page.gate().audit.audit_page(&page.viewer, filter, query.before).await?;
        let status = if results.error.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        Ok(page.show_with_status(status, Ok(PageContent::Audit(results))).await)
    };
    page.respond(attempt).await
}

pub async fn action_history(page: PageRequest, path: ActionPath) -> Response {
    let load = async {
        page.gate()
            .audit
            .action_history(&page.viewer, path.id()?, &page.zone)
            .await
            .map(PageContent::ActionHistory)
    };
    page.show(load).await
}

pub async fn export(page: PageRequest) -> Response {
    let attempt = async {
        let (filter, query) = parse_query(&page)?;
        let format = query.format.unwrap_or(ExportFormat::Jsonl);
        let mut chunks =
            page.gate().audit.export_as_viewer(&page.viewer, &filter, format).await?.chunks;
        let name = match format {
            ExportFormat::Jsonl | ExportFormat::Csv => format!("audit.{format}"),
            ExportFormat::Ocsf | ExportFormat::Receipts => format!("{format}.jsonl"),
        };
        Ok(download(
            &name,
            Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context))),
        ))
    };
    page.respond(attempt).await
}

pub async fn receipt(page: PageRequest, path: ActionPath) -> Response {
    let attempt = async {
        let id = path.id()?;
        Ok(download(
            &format!("receipt-{id}.json"),
            page.gate().audit.receipt_as_viewer(&page.viewer, id).await?.into(),
        ))
    };
    page.respond(attempt).await
}

fn download(name: &str, body: Body) -> Response {
    let disposition = format!("attachment; filename=\"{name}\"");
    ([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, &disposition)], body)
        .into_response()
}
