//! Runs `oc` and `openshift-install`, and turns a failure into a message that is safe to show.

use std::{path::Path, process::Stdio, time::Duration};

use formwork_core::value::base64_bytes;
use serde_json::Value;
use tokio::process::Command;

const LAST_LINES: usize = 8;
/// Of a longer line, this many characters are kept from its start and from its end. The installer's reason comes last.
const LINE_START: usize = 300;
const LINE_END: usize = 1500;
/// A shorter text is too likely to be an ordinary word as well.
const SHORTEST_SECRET: usize = 4;
/// Extracting an installer downloads about a gigabyte.
const LONGEST_RUN: Duration = Duration::from_secs(30 * 60);

/// Texts that an outside program may repeat, and that must not reach an event or a log.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Finds them in an install config or a pull secret, by the names of their fields.
    pub fn within(document: &Value) -> Self {
        let mut secrets = Self::default();
        secrets.gather("", document);
        secrets.0.retain(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    fn gather(&mut self, field: &str, value: &Value) {
        match (field, value) {
            (_, Value::Object(fields)) => fields.iter().for_each(|(field, value)| self.gather(field, value)),
            (_, Value::Array(items)) => items.iter().for_each(|item| self.gather(field, item)),
            ("pullSecret", Value::String(text)) => self.gather("", &serde_json::from_str(text).unwrap_or_default()),
            ("httpProxy" | "httpsProxy", Value::String(url)) => {
                let login = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
                self.0.extend(login.and_then(|(login, _)| login.split_once(':')).map(|(_, password)| password.into()));
            }
            ("auth" | "password" | "identitytoken" | "registrytoken", Value::String(text)) => {
                let login =
                    base64_bytes(text).filter(|_| field == "auth").and_then(|bytes| String::from_utf8(bytes).ok());
                self.0.extend(login.and_then(|login| Some(login.split_once(':')?.1.into())));
                // Go's loggers escape as JSON does.
                self.0.extend([text.clone(), value.to_string().trim_matches('"').into()]);
            }
            _ => {}
        }
    }

    fn last_lines(&self, output: &[u8]) -> String {
        let text = self
            .0
            .iter()
            .fold(String::from_utf8_lossy(output).into_owned(), |text, secret| text.replace(secret, "(secret)"));
        let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let shown = |line: &&str| {
            let mut line: Vec<char> = line.chars().filter(|c| !c.is_control()).collect();
            if line.len() > LINE_START + LINE_END {
                line.splice(LINE_START..line.len() - LINE_END, " ... ".chars());
            }
            String::from_iter(line)
        };
        lines[lines.len().saturating_sub(LAST_LINES)..].iter().map(shown).collect::<Vec<_>>().join("\n")
    }
}

/// A command that ends with its caller, and sees none of the server's own secrets.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    let is_private = |name: &str| name.starts_with("FORMWORK_") || name.starts_with("DB_") || name.starts_with("EC_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_private)) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub fn is_on_path(name: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(name).is_file())
}

/// The program's standard output. `title` names it in an error.
pub async fn run(title: &str, command: &mut Command, secrets: &Secrets) -> Result<Vec<u8>, String> {
    let finished = tokio::time::timeout(LONGEST_RUN, command.output()).await;
    let output = finished.map_err(|_| format!("`{title}` did not finish in {} minutes", LONGEST_RUN.as_secs() / 60))?;
    let output = output.map_err(|error| {
        let program = command.as_std().get_program().display();
        format!("cannot start {program} on the server: {error}")
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = if output.stderr.trim_ascii().is_empty() { &output.stdout } else { &output.stderr };
    Err(format!("`{title}` failed ({}):\n{}", output.status, secrets.last_lines(said)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_line_keeps_its_start_and_its_reason() {
        let shown =
            Secrets::default().last_lines(format!("failed to fetch: {}: the reason", "é".repeat(5000)).as_bytes());
        assert!(shown.starts_with("failed to fetch") && shown.ends_with("the reason") && shown.chars().count() < 1900);
    }

    #[test]
    fn only_the_last_lines_are_shown_and_no_secret_is() {
        let secrets = Secrets::within(&json!({
            "pullSecret": r#"{"auths": {"a": {"auth": "bWU6aHVudGVyMg=="}}}"#,
            "proxy": {"httpProxy": "http://me:s3cret@proxy:3128"},
            "controlPlane": {"fencing": {"credentials": [{"password": "a\"bmc"}]}},
        }));
        let said =
            format!("{}bWU6aHVudGVyMg== hunter2\n\nhttp://me:s3cret@proxy a\"bmc a\\\"bmc\x1b\n", "early\n".repeat(20));
        let expected = format!("{}(secret) (secret)\nhttp://me:(secret)@proxy (secret) (secret)", "early\n".repeat(6));
        assert_eq!(secrets.last_lines(said.as_bytes()), expected);
    }
}
