//! Settles an unknown outcome from the service's own record of the request.

use serde_json::{Map, Value};

use super::PathTemplate;

/// The fields of a response that may contain a list of records.
const LIST_FIELDS: [&str; 4] = ["data", "items", "records", "results"];
/// The fields of a record that say nothing about whether its request succeeded.
const NEUTRAL_FIELDS: [&str; 4] = ["id", "created", "created_at", "createdAt"];
const SUCCESS_STATUSES: [&str; 3] = ["succeeded", "completed", "paid"];

/// Where a service keeps its record of a request, and how to read it.
#[derive(Clone, Debug)]
pub struct RecordLookup {
    /// The path to read. Its `{action}` is the idempotency key that the request was sent with.
    pub path: PathTemplate,
    /// The fields and values in the record of a request that succeeded. Empty if none are
    /// configured.
    pub succeeded: Map<String, Value>,
    /// The fields and values in the record of a request that failed permanently.
    pub failed: Map<String, Value>,
}

impl RecordLookup {
    /// Returns whether the request sent with `key` and `args` took effect, or `None` if `answer`
    /// proves neither.
    pub(super) fn took_effect(&self, answer: &Value, key: &str, args: &Value) -> Option<bool> {
        let records = candidates(answer).filter(|record| mentions_key(record, key));
        let mut verdicts = records.map(|record| self.shows_success(record.as_object()?, key, args));
        let first = verdicts.next()??;
        verdicts.all(|verdict| verdict == Some(first)).then_some(first)
    }

    /// Returns whether one record proves success or failure, or `None` if it proves neither.
    fn shows_success(&self, record: &Map<String, Value>, key: &str, args: &Value) -> Option<bool> {
        let has_all = |wanted: &Map<String, Value>| {
            !wanted.is_empty() && wanted.iter().all(|(name, value)| record.get(name) == Some(value))
        };
        // A field that the gate does not understand could mean that the request failed.
        let is_understood = |(name, value): (&String, &Value)| match name.as_str() {
            "status" => SUCCESS_STATUSES.iter().any(|status| value == status),
            _ => {
                value == key
                    || NEUTRAL_FIELDS.contains(&name.as_str())
                    || args.get(name) == Some(value)
            }
        };
        let has_succeeded = match self.succeeded.is_empty() {
            true => record.iter().all(is_understood),
            false => has_all(&self.succeeded),
        };
        let has_failed = has_all(&self.failed);
        (has_succeeded != has_failed).then_some(has_succeeded)
    }
}

/// Returns the values in `answer` that may be records: the items of its list, or else the answer
/// itself.
fn candidates(answer: &Value) -> impl Iterator<Item = &Value> {
    let mut lists =
        [answer].into_iter().chain(LIST_FIELDS.iter().filter_map(|name| answer.get(name)));
    lists.find_map(Value::as_array).map_or(std::slice::from_ref(answer), Vec::as_slice).iter()
}

/// Returns whether `key` is `value`, or the value of one of its fields at any depth.
fn mentions_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(members) => members.values().any(|member| mentions_key(member, key)),
        value => value == key,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn took_effect(succeeded: Value, failed: Value, answer: Value) -> Option<bool> {
        let [succeeded, failed] =
            [succeeded, failed].map(|members| members.as_object().cloned().unwrap_or_default());
        let record =
            RecordLookup { path: PathTemplate::new("/{action}").unwrap(), succeeded, failed };
        record.took_effect(&answer, "K", &json!({ "amount": 5 }))
    }

    #[test]
    fn by_default_only_a_record_that_cannot_mean_failure_proves_success() {
        for answer in [
            json!({ "key": "K" }),
            json!([{ "key": "other", "status": "declined" }, { "key": "K", "id": 1, "amount": 5 }]),
            json!({ "data": [{ "key": "K", "status": "succeeded" }], "has_more": false }),
        ] {
            assert_eq!(
                took_effect(Value::Null, Value::Null, answer.clone()),
                Some(true),
                "{answer}"
            );
        }
        for answer in [
            json!({ "key": "K", "found": false }),
            json!([{ "key": "K", "status": "declined" }]),
            json!([{ "key": "K", "status": "pending" }]),
            json!([{ "key": "K", "amount": 4 }]),
            json!([{ "key": "K" }, { "key": "K", "status": "reversed" }]),
            json!({ "key": "K", "data": [] }),
            json!({ "query": { "key": "K" }, "total": 0 }),
            json!({ "errors": [{ "key": "K" }] }),
            json!({ "key": "K", "message": "no such record" }),
            json!(["K"]),
            json!("K"),
        ] {
            assert_eq!(took_effect(Value::Null, Value::Null, answer.clone()), None, "{answer}");
        }
    }

    #[test]
    fn the_operator_can_say_what_success_and_failure_look_like() {
        for (state, verdict) in [("settled", Some(true)), ("void", Some(false)), ("open", None)] {
            let answer = json!([{ "metadata": { "key": "K" }, "state": state, "fee": 1 }]);
            let found =
                took_effect(json!({ "state": "settled" }), json!({ "state": "void" }), answer);
            assert_eq!(found, verdict);
        }
    }
}
