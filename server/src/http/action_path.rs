//! The extractor for the `{id}` in a path that names an action.

use std::convert::Infallible;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::operation::ParamLocation;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use countersign_runtime::Error;
use countersign_types::ActionId;
use schemars::json_schema;

use super::openapi;

/// The action that a request's path names.
///
/// Extraction never fails. The handler calls [`ActionPath::id`], so that a malformed id is reported
/// only after the caller has been authenticated and the body has been checked.
pub struct ActionPath(Option<ActionId>);

impl ActionPath {
    /// Returns the id. A malformed id gets the same error as one that does not exist.
    pub fn id(&self) -> Result<ActionId, Error> {
        self.0.ok_or_else(Error::no_such_action)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for ActionPath {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let path = Path::<String>::from_request_parts(parts, state).await;
        Ok(Self(path.ok().and_then(|Path(id)| id.parse().ok())))
    }
}

impl OperationInput for ActionPath {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let id = context.schema.subschema_for::<ActionId>();
        let parameters = json_schema!({ "properties": { "id": id }, "required": ["id"] });
        openapi::add_parameters(context, operation, ParamLocation::Path, parameters);
    }
}
