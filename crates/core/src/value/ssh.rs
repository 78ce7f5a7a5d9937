//! SSH public keys.

use ssh_key::{PublicKey, authorized_keys::Entry};

use super::pasted;

/// One key for each line that is neither blank nor a comment, in the form of `authorized_keys`.
pub fn ssh_keys(text: &str) -> Result<Vec<String>, String> {
    if text.contains("PRIVATE KEY-----") {
        return Err("holds a private SSH key: send the .pub file, and keep this one to yourself".into());
    }
    let lines = text.split(['\n', '\r']).map(pasted).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let parse = |(index, line): (usize, &str)| {
        let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
        let is_key = PublicKey::from_openssh(&line).is_ok() || line.parse::<Entry>().is_ok();
        if is_key && !line.contains(char::is_control) {
            Ok(line)
        } else {
            Err(format!("key {} is not an SSH public key such as \"ssh-ed25519 AAAA... comment\"", index + 1))
        }
    };
    lines.enumerate().map(parse).collect()
}
