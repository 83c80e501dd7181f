//! The `[validators.NAME]` tables.

use std::time::Duration;

use countersign_core::diagnostic::Diagnostic;
use countersign_core::policy::{EXPECTED_VALIDATOR, SCHEMA_VALIDATOR};
use countersign_gate::{ModelSettings, ValidatorSettings};
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::connector::{ConfigReader, parse_timeout};
use super::file::SpannedString;
use super::secret::{SecretSource, Secrets};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// A hook gives up on the gate after 30 seconds, so a validator must answer sooner.
const MAX_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ValidatorTable {
    kind: ValidatorKind,
    url: Spanned<SecretSource>,
    #[serde(default)]
    headers: Secrets,
    timeout: Option<SpannedString>,
    #[serde(default)]
    checks: ValidatorSubject,
    model: Option<String>,
    instructions: Option<String>,
    parameters: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ValidatorKind {
    Http,
    Model,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ValidatorSubject {
    #[default]
    Action,
    Steps,
}

impl ConfigReader<'_> {
    pub fn read_validator(
        &mut self,
        name: &SpannedString,
        file: &ValidatorTable,
    ) -> Result<ValidatorSettings, Diagnostic> {
        let invalid = |what: &str| Diagnostic::new(name.span(), format!("`{name}` {what}"));
        if [EXPECTED_VALIDATOR, SCHEMA_VALIDATOR].contains(&name.get_ref().as_str()) {
            return Err(invalid("is the name of a built-in validator"));
        }
        let model = match (
            &file.kind,
            file.model.clone(),
            file.instructions.clone(),
            file.parameters.clone(),
        ) {
            (ValidatorKind::Http, None, None, None) => None,
            (ValidatorKind::Http, ..) => {
                return Err(invalid("has `model`, `instructions` or `parameters`")
                    .with_help(r#"those are for kind = "model""#));
            }
            (ValidatorKind::Model, None, ..) => {
                return Err(
                    invalid("has no `model`").with_help("name one that its endpoint serves")
                );
            }
            (ValidatorKind::Model, Some(name), instructions, parameters) => Some(ModelSettings {
                name,
                instructions: instructions.unwrap_or_default(),
                parameters: parameters.unwrap_or_default(),
            }),
        };
        let timeout = Some(parse_timeout(&file.timeout, DEFAULT_TIMEOUT)?)
            .filter(|time| *time <= MAX_TIMEOUT);
        let timeout = timeout.ok_or_else(|| {
            invalid("has a `timeout` of over 25 s")
                .with_help("the agent waits for the validator, and gives up soon after that time")
        })?;
        let url = self.read_http_url(&file.url)?;
        let headers = self.read_headers(&file.headers)?;
        Ok(ValidatorSettings {
            url,
            headers,
            timeout,
            checks_steps: file.checks == ValidatorSubject::Steps,
            model,
        })
    }
}
