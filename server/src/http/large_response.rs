//! Sends a large response, and frees its memory reservation as soon as it is sent or its reader
//! stalls.

use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use countersign_gate::RequestMemory;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

const CHUNK_BYTES: usize = 64 << 10;
/// How long a client may take to read one frame of the body.
const CLIENT_READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns `response` with a body that keeps `memory` reserved until it has been read.
pub fn with_memory_reserved(mut response: Response, memory: RequestMemory) -> Response {
    if let Some(length) = response.body().size_hint().exact() {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    response.map(|body| {
        let (sender, mut receiver) = mpsc::channel(2);
        tokio::spawn(forward_chunks(body, sender, memory));
        let pieces = stream::poll_fn(move |context| {
            let cut_off = || Some(Err(io::Error::other("the answer was cut off")));
            receiver.poll_recv(context).map(|sent| sent.map_or_else(cut_off, |piece| piece.map(Ok)))
        });
        Body::from_stream(pieces.fuse())
    })
}

/// Forwards `body` in small copied chunks, followed by `None`. The copies keep the connection from
/// holding a whole frame in memory.
async fn forward_chunks(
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
        let deadline = Instant::now() + CLIENT_READ_TIMEOUT;
        let send = async |piece| timeout_at(deadline, reader.send(piece)).await.ok()?.ok();
        let Some(frame) = frame.transpose().ok()? else { return send(None).await };
        if frame.len() > CHUNK_BYTES {
            memory.shrink_to_answer(frame.len());
        }
        for piece in frame.chunks(CHUNK_BYTES) {
            send(Some(Bytes::copy_from_slice(piece))).await?;
        }
    }
}
