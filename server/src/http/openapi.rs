//! The OpenAPI 3.1 document.

use countersign_types::ActionId;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::operation::{Operation, Parameter};
use countersign_protocol::ProblemDetails;

pub fn document(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = Map::new();
    for operation in operations {
        if let Value::Object(methods) = paths.entry(operation.endpoint.path).or_insert(json!({})) {
            methods.insert(
                operation.endpoint.method.to_lowercase(),
                describe(operation, &mut schemas),
            );
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Countersign",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "The API for agents. The token fixes the tenant, the agent and the role.",
        },
        "paths": paths,
        "security": [{ "token": [] }],
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas.take_definitions(true),
        },
    })
}

fn describe(operation: &Operation, schemas: &mut SchemaGenerator) -> Value {
    let parameter = |Parameter { name, place, schema, description }: &Parameter| json!({ "name": name, "in": place, "schema": schema(), "description": description });
    let mut parameters: Vec<_> = operation.parameters.iter().map(parameter).collect();
    if operation.endpoint.path.contains("{id}") {
        let schema = schemas.subschema_for::<ActionId>();
        parameters.push(json!({ "name": "id", "in": "path", "required": true, "schema": schema }));
    }
    let reply = json!({ "application/json": { "schema": (operation.reply)(schemas) } });
    let problem = json!({ "application/problem+json": { "schema": schemas.subschema_for::<ProblemDetails>() } });
    let responses = [
        ("200", "The answer. A denial is one too.", &reply),
        ("409", "Refused. The answer says why.", &reply),
        ("4XX", "A malformed request or a wrong token. Nothing changed.", &problem),
        ("503", "The gate could not read or write its records. Nothing is permitted.", &problem),
    ];
    let responses =
        responses.into_iter().filter(|(code, ..)| operation.may_refuse || *code != "409");
    let responses: Map<_, _> = responses
        .map(|(code, says, content)| {
            (code.into(), json!({ "description": says, "content": content }))
        })
        .collect();
    let mut described = Map::from_iter([
        ("operationId".into(), operation.id.into()),
        ("summary".into(), operation.summary.into()),
        ("parameters".into(), parameters.into()),
        ("responses".into(), responses.into()),
    ]);
    if let Some(body) = operation.body {
        let content = json!({ "application/json": { "schema": body(schemas) } });
        described.insert("requestBody".into(), json!({ "required": true, "content": content }));
    }
    described.into()
}
