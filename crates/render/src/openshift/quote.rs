//! Keeps text as text inside shell scripts and systemd units.

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.,:/@=+".contains(c))
}

/// One word of a shell command.
pub fn shell(text: &str) -> String {
    if is_plain(text) { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// One word of a unit's setting. `%` would start a specifier.
fn systemd(text: &str) -> String {
    if is_plain(text) {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '%' => quoted.push_str("%%"),
            '"' | '\\' => quoted.extend(['\\', c]),
            _ if c.is_ascii_control() => quoted.push_str(&format!("\\x{:02x}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

/// An `Environment=` line of a unit.
pub fn environment(name: &str, value: &str) -> String {
    format!("Environment={}\n", systemd(&format!("{name}={value}")))
}

/// The command of an `Exec...=` line, where `$` would start a variable.
pub fn command(words: &[&str]) -> String {
    words.iter().map(|word| systemd(&word.replace('$', "$$"))).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const HOSTILE: &str = "a'b\"c %h $(id) `id` ${x}\\\n../d";

    #[test]
    fn a_shell_reads_back_what_was_quoted() {
        let output = Command::new("sh").arg("-c").arg(format!("printf %s {}", shell(HOSTILE))).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), HOSTILE);
    }

    #[test]
    fn a_unit_gets_one_line_and_no_expansion() {
        assert_eq!(environment("A", HOSTILE), "Environment=\"A=a'b\\\"c %%h $(id) `id` ${x}\\\\\\x0a../d\"\n");
        assert_eq!(command(&["/bin/x", "${x} %h", ";"]), r#"/bin/x "$${x} %%h" ";""#);
    }
}
