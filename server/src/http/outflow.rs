//! Sends a large answer, and gives its memory back as soon as it has gone or its reader has stalled.

use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use countersign_gate::RequestMemory;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

const PIECE_BYTES: usize = 64 << 10;
const READ_WITHIN: Duration = Duration::from_secs(120);

/// Returns `response` with a body that keeps `memory` reserved until it has been read.
pub fn send_counted(mut response: Response, memory: RequestMemory) -> Response {
    if let Some(length) = response.body().size_hint().exact() {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    response.map(|body| {
        let (sender, mut receiver) = mpsc::channel(2);
        tokio::spawn(pass_on(body, sender, memory));
        let pieces = stream::poll_fn(move |context| {
            let cut_off = || Some(Err(io::Error::other("the answer was cut off")));
            receiver.poll_recv(context).map(|sent| sent.map_or_else(cut_off, |piece| piece.map(Ok)))
        });
        Body::from_stream(pieces.fuse())
    })
}

/// Sends copies of small pieces, so that the connection never holds on to a whole frame. It sends
/// `None` after the last.
async fn pass_on(
    body: Body,
    reader: mpsc::Sender<Option<Bytes>>,
    memory: RequestMemory,
) -> Option<()> {
    let mut frames = body.into_data_stream();
    loop {
        let frame = tokio::select! {
            frame = frames.next() => frame,
            () = reader.closed() => return None,
        };
        let deadline = Instant::now() + READ_WITHIN;
        let send = async |piece| timeout_at(deadline, reader.send(piece)).await.ok()?.ok();
        let Some(frame) = frame.transpose().ok()? else { return send(None).await };
        if frame.len() > PIECE_BYTES {
            memory.keep_for_answer(frame.len());
        }
        for piece in frame.chunks(PIECE_BYTES) {
            send(Some(Bytes::copy_from_slice(piece))).await?;
        }
    }
}
