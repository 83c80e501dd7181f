//! Loads what the security team's pages show, and their downloads.

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use countersign_app::pages::Content;
use countersign_gate::Error;
use countersign_types::Format;
use countersign_types::audit::Filter;
use futures_util::stream;
use serde::Deserialize;

use super::visitor::Visitor;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    since: String,
    until: String,
    tz: String,
    before: Option<u64>,
    format: Option<Format>,
}

fn asked(visitor: &Visitor) -> Result<(Filter, Asked), Error> {
    let asked: Asked = visitor.query()?;
    let term = |(name, value): (String, String)| {
        Some((name.parse().ok()?, Some(value.trim().to_owned()).filter(|it| !it.is_empty())?))
    };
    let zone = if asked.tz.is_empty() { &visitor.zone } else { &asked.tz };
    let [since, until, zone] = [&asked.since, &asked.until, zone].map(String::clone);
    Ok((
        Filter {
            terms: visitor.pairs().into_iter().filter_map(term).collect(),
            since,
            until,
            zone,
        },
        asked,
    ))
}

pub async fn denies(visitor: Visitor) -> Response {
    let load = async {
        visitor
            .gate()
            .denies(&visitor.viewer, visitor.query()?, &visitor.zone)
            .await
            .map(Content::Denies)
    };
    visitor.show(load).await
}

pub async fn trail(visitor: Visitor) -> Response {
    let attempt = async {
        let (filter, asked) = asked(&visitor)?;
        let trail = visitor.gate().trail(&visitor.viewer, filter, asked.before).await?;
        let status = if trail.fault.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        Ok(visitor.show_as(status, Ok(Content::Trail(trail))).await)
    };
    visitor.respond(attempt).await
}

pub async fn story(visitor: Visitor) -> Response {
    let load = async {
        visitor
            .gate()
            .story(&visitor.viewer, visitor.action()?, &visitor.zone)
            .await
            .map(Content::Story)
    };
    visitor.show(load).await
}

pub async fn export(visitor: Visitor) -> Response {
    let attempt = async {
        let (filter, asked) = asked(&visitor)?;
        let format = asked.format.unwrap_or(Format::Jsonl);
        let mut chunks = visitor.gate().export_for(&visitor.viewer, &filter, format).await?.chunks;
        let name = match format {
            Format::Jsonl | Format::Csv => format!("audit.{format}"),
            Format::Ocsf | Format::Receipts => format!("{format}.jsonl"),
        };
        Ok(download(
            &name,
            Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context))),
        ))
    };
    visitor.respond(attempt).await
}

pub async fn receipt(visitor: Visitor) -> Response {
    let attempt = async {
        let id = visitor.action()?;
        Ok(download(
            &format!("receipt-{id}.json"),
            visitor.gate().receipt_for(&visitor.viewer, id).await?.into(),
        ))
    };
    visitor.respond(attempt).await
}

fn download(name: &str, body: Body) -> Response {
    let disposition = format!("attachment; filename=\"{name}\"");
    ([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, &disposition)], body)
        .into_response()
}
