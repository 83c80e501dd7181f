//! The little JSON-RPC that is needed to answer a message which cannot be handled.

use rmcp::model::ErrorCode;
use serde::Deserialize;
use serde_json::{Value, json};

/// Returns the `id` of a message, even if strict parsing would refuse the rest of the message.
pub fn message_id(message: &[u8]) -> Option<Value> {
    #[derive(Deserialize)]
    struct Head {
        id: Value,
    }
    serde_json::from_slice::<Head>(message).ok().map(|head| head.id)
}

/// Returns the error response to the request `id`.
pub fn error_response(id: &Value, code: ErrorCode, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}
