//! Small systemd services, written one way.

use super::quote;

/// A service that runs `command` once. `ordering` and `service` are whole lines of `[Unit]` and `[Service]`.
pub fn oneshot(description: &str, ordering: &str, service: &str, command: &[&str]) -> String {
    format!(
        "[Unit]\nDescription={description}\n{ordering}\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\n{service}ExecStart={}\n\n\
         [Install]\nWantedBy=multi-user.target\n",
        quote::command(command)
    )
}
