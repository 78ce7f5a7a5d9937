//! The final kubeconfig, which trusts the ingress too: `oc login` talks to the OAuth server behind it.

use base64::{Engine, engine::general_purpose::STANDARD};
use formwork_core::{value, yaml};
use serde_json::Value;

use super::Error;

/// Puts `pem` in front of each cluster's certificate authorities.
pub fn with_ingress_ca(kubeconfig: &[u8], pem: &str) -> Result<Vec<u8>, Error> {
    let unusable = || Error("the installer's kubeconfig names no cluster with certificate-authority-data".into());
    let mut config: Value = yaml::from_str(&String::from_utf8_lossy(kubeconfig))?;
    let clusters = config.get_mut("clusters").and_then(Value::as_array_mut).filter(|clusters| !clusters.is_empty());
    for entry in clusters.ok_or_else(unusable)? {
        let field = entry.pointer_mut("/cluster/certificate-authority-data").ok_or_else(unusable)?;
        let own = field.as_str().and_then(value::base64_bytes).ok_or_else(unusable)?;
        *field = STANDARD.encode([pem.trim().as_bytes(), b"\n", &own].concat()).into();
    }
    Ok(yaml::to_string(&config)?.into())
}
