//! The user's changes to the install config.
//!
//! Objects merge. A list takes the override's length, and each of its entries merges over the one in the same place,
//! so `{"compute": [{"hyperthreading": "Disabled"}]}` keeps the pool's name and size.

use std::sync::LazyLock;

use formwork_api::vocabulary::NetworkType;
use formwork_core::{value, yaml};
use serde_json::Value;

use crate::openshift::Error;

static SCHEMA: LazyLock<Value> =
    LazyLock::new(|| yaml::from_str(include_str!("overrides.yaml")).expect("the table is valid YAML"));

/// Every field that can be overridden, each with an example of its type.
pub fn overridable_fields() -> &'static Value {
    &SCHEMA
}

/// The overrides with each field in its proper letter case, or every problem with its path.
pub fn check_overrides(text: &str) -> Result<Value, Vec<(String, String)>> {
    let parsed = serde_json::from_str::<Value>(value::pasted(text));
    let given =
        parsed.map_err(|error| vec![(String::new(), format!("the overrides must be a JSON object: {error}"))])?;
    let mut problems = Vec::new();
    let mut checked = conform(&given, &SCHEMA, "", &mut problems);
    // OpenShift takes any other spelling for a third party's plugin, and would install none.
    if let Some(field) = checked.pointer_mut("/networking/networkType")
        && let Some(plugin) = field.as_str().and_then(|name| name.parse::<NetworkType>().ok())
    {
        *field = plugin.as_str().into();
    }
    if let Some(bundle) = checked["additionalTrustBundle"].as_str().filter(|bundle| !bundle.is_empty()) {
        problems.extend(value::certificates(bundle).err().map(|why| ("additionalTrustBundle".into(), why)));
    }
    if problems.is_empty() { Ok(checked) } else { Err(problems) }
}

pub(super) fn apply(config: &mut Value, text: &str) -> Result<(), Error> {
    if !text.is_empty() {
        let invalid = |problems: Vec<(String, String)>| {
            let problems = value::listed(problems.iter().map(|(path, why)| format!("{path} {why}")));
            Error(format!("the install-config overrides are invalid: {problems}"))
        };
        lay_over(config, check_overrides(text).map_err(invalid)?);
    }
    Ok(())
}

fn conform(given: &Value, schema: &Value, path: &str, problems: &mut Vec<(String, String)>) -> Value {
    let needed = match (given, schema) {
        (Value::Object(fields), Value::Object(known)) => {
            let mut checked = serde_json::Map::new();
            for (name, field) in fields {
                let at = |name: &str| format!("{path}.{name}").trim_start_matches('.').to_owned();
                if let Some((name, schema)) = known.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
                    if checked.insert(name.clone(), conform(field, schema, &at(name), problems)).is_some() {
                        problems.push((at(name), "is given twice, in different letter cases".into()));
                    }
                } else {
                    let hint = value::did_you_mean(name, known.keys().map(String::as_str));
                    problems.push((at(name), format!("is not a field that can be overridden{hint}")));
                }
            }
            return checked.into();
        }
        (Value::Array(items), Value::Array(schema)) => {
            let item = |(n, item)| conform(item, &schema[0], &format!("{path}[{n}]"), problems);
            return items.iter().enumerate().map(item).collect();
        }
        (Value::Null, _) if !path.is_empty() && !path.ends_with(']') => return Value::Null,
        (Value::String(_), Value::String(_)) | (Value::Bool(_), Value::Bool(_)) => return given.clone(),
        (Value::Number(number), Value::Number(_)) if number.is_u64() => return given.clone(),
        (_, Value::Object(_)) => "a JSON object",
        (_, Value::Array(_)) => "a list",
        (_, Value::Bool(_)) => "true or false",
        (_, Value::Number(_)) => "a whole number",
        _ => "a string",
    };
    problems.push((path.into(), format!("must be {needed}")));
    Value::Null
}

fn lay_over(target: &mut Value, change: Value) {
    match (target, change) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (name, change) in changes {
                lay_over(fields.entry(name).or_insert(Value::Null), change);
            }
        }
        (Value::Array(items), Value::Array(changes)) => {
            items.resize(changes.len(), Value::Null);
            items.iter_mut().zip(changes).for_each(|(item, change)| lay_over(item, change));
        }
        (target, change) => *target = change,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_problem_is_named_by_its_path() {
        let text = r#"{"fips": "yes", "networking": {"networkTyp": "x", "clusterNetwork": [{"hostPrefix": "23"}]}}"#;
        let problems: Vec<_> =
            check_overrides(text).unwrap_err().iter().map(|(at, why)| format!("{at} {why}")).collect();
        assert_eq!(
            problems,
            [
                "fips must be true or false",
                "networking.networkTyp is not a field that can be overridden; did you mean networkType?",
                "networking.clusterNetwork[0].hostPrefix must be a whole number",
            ]
        );
        assert!(check_overrides("null").is_err() && check_overrides(r#"{"additionalTrustBundle": "x"}"#).is_err());
    }

    #[test]
    fn a_known_plugin_gets_its_own_spelling() {
        let checked = check_overrides(r#"{"networking": {"networktype": " ovnkubernetes"}}"#);
        assert_eq!(checked, Ok(json!({"networking": {"networkType": "OVNKubernetes"}})));
    }

    #[test]
    fn a_list_entry_keeps_what_the_override_leaves_out() {
        let mut config = json!({"compute": [{"name": "worker", "replicas": 2}], "featureGates": ["a", "b"]});
        apply(&mut config, r#"{"Compute": [{"hyperthreading": "Disabled"}], "featureGates": ["c"]}"#).unwrap();
        assert_eq!(
            config,
            json!({"compute": [{"name": "worker", "replicas": 2, "hyperthreading": "Disabled"}], "featureGates": ["c"]})
        );
    }
}
