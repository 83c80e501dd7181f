//! The OpenAPI 3.1 document.
//!
//! `aide` derives each operation from its handler's signature, so the two cannot drift apart.

use aide::axum::ApiRouter;
use aide::generate::{self, GenContext};
use aide::openapi::{MediaType, OpenApi, Operation, Response, SchemaObject, SecurityScheme};
use aide::operation::{self, ParamLocation};
use countersign_gate::Gate;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};

/// Returns the document for the router that `endpoints` builds.
///
/// `aide` collects schemas in a thread-local context while a router is built. So the router is
/// built here, once that context has been emptied and configured.
pub fn document(endpoints: fn() -> ApiRouter<Gate>) -> OpenApi {
    generate::reset_context();
    generate::in_context(|context| {
        context.schema = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into())
            .into_generator();
    });
    let bearer_token = SecurityScheme::Http {
        scheme: "bearer".to_owned(),
        bearer_format: None,
        description: None,
        extensions: Default::default(),
    };
    let mut document = OpenApi::default();
    let _ = endpoints().finish_api_with(&mut document, |api| {
        api.title("Countersign")
            .version(env!("CARGO_PKG_VERSION"))
            .description("The API for agents. The token fixes the tenant, the agent and the role.")
            .security_scheme("token", bearer_token)
            .security_requirement("token")
    });
    document
}

/// Documents each property of the object schema `parameters` as a parameter of `operation`.
pub fn add_parameters(
    context: &mut GenContext,
    operation: &mut Operation,
    location: ParamLocation,
    parameters: Schema,
) {
    let parameters = operation::parameters_from_schema(context, parameters, location);
    operation::add_parameters(context, operation, parameters);
}

/// Describes a response whose body is a `T`.
pub fn response<T: JsonSchema>(
    context: &mut GenContext,
    media_type: &str,
    description: &str,
) -> Response {
    let json_schema = context.schema.subschema_for::<T>();
    let schema = SchemaObject { json_schema, external_docs: None, example: None };
    let content = MediaType { schema: Some(schema), ..MediaType::default() };
    Response {
        description: description.to_owned(),
        content: [(media_type.to_owned(), content)].into(),
        ..Response::default()
    }
}
