//! The `[validators.NAME]` tables.

use std::time::Duration;

use countersign_core::mistake::Mistake;
use countersign_core::policy::{EXPECTED, SCHEMA};
use countersign_gate::{Model, ValidatorSettings};
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::connector::{Reader, timeout};
use super::file::Text;
use super::secret::{Secret, Secrets};

const USUAL_TIMEOUT: Duration = Duration::from_secs(10);
/// A hook gives up on the gate after 30.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ValidatorFile {
    kind: Kind,
    url: Spanned<Secret>,
    #[serde(default)]
    headers: Secrets,
    timeout: Option<Text>,
    #[serde(default)]
    checks: Checks,
    model: Option<String>,
    instructions: Option<String>,
    parameters: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Http,
    Model,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Checks {
    #[default]
    Action,
    Steps,
}

impl Reader<'_> {
    pub fn validator(
        &mut self,
        name: &Text,
        file: &ValidatorFile,
    ) -> Result<ValidatorSettings, Mistake> {
        let wrong = |what: &str| Mistake::new(name.span(), format!("`{name}` {what}"));
        if [EXPECTED, SCHEMA].contains(&name.get_ref().as_str()) {
            return Err(wrong("is the name of a built-in validator"));
        }
        let model = match (
            &file.kind,
            file.model.clone(),
            file.instructions.clone(),
            file.parameters.clone(),
        ) {
            (Kind::Http, None, None, None) => None,
            (Kind::Http, ..) => {
                return Err(wrong("has `model`, `instructions` or `parameters`")
                    .help(r#"those are for kind = "model""#));
            }
            (Kind::Model, None, ..) => {
                return Err(wrong("has no `model`").help("name one that its endpoint serves"));
            }
            (Kind::Model, Some(name), instructions, parameters) => Some(Model {
                name,
                instructions: instructions.unwrap_or_default(),
                parameters: parameters.unwrap_or_default(),
            }),
        };
        let timeout =
            Some(timeout(&file.timeout, USUAL_TIMEOUT)?).filter(|it| *it <= LONGEST_TIMEOUT);
        let timeout = timeout.ok_or_else(|| {
            wrong("has a `timeout` of over 25 s")
                .help("its caller waits for it, and gives up soon after that")
        })?;
        let (url, headers) = (self.web_url(&file.url)?, self.headers(&file.headers)?);
        Ok(ValidatorSettings {
            url,
            headers,
            timeout,
            checks_steps: file.checks == Checks::Steps,
            model,
        })
    }
}
