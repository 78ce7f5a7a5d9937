//! Bundles of certificates in PEM.

use super::{base64_bytes, pasted};

/// The bundle with plain line ends, if it holds one certificate or more and no other kind of block.
pub fn certificates(text: &str) -> Result<String, String> {
    let bundle = pasted(text).lines().map(pasted).collect::<Vec<_>>().join("\n");
    let mut count = 0;
    for block in bundle.split("-----BEGIN ").skip(1) {
        count += 1;
        let body = block.strip_prefix("CERTIFICATE-----");
        let body = body.ok_or_else(|| format!("block {count} is not a certificate: send no keys or requests"))?;
        let der = body.split_once("-----END CERTIFICATE-----").and_then(|(body, _)| base64_bytes(body));
        if der.is_none_or(|der| x509_parser::parse_x509_certificate(&der).is_err()) {
            return Err(format!("certificate {count} is damaged or cut short"));
        }
    }
    if count == 0 { Err("holds no certificate: send PEM, from -----BEGIN CERTIFICATE-----".into()) } else { Ok(bundle) }
}
