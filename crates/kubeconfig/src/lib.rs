//! Reading another cluster's API with the credentials of a kubeconfig, for `diagnose` and `cluster attach`.
//!
//! A kubeconfig can name files and programs. Those are opened and run only by [`Kubeconfig::inline_files`] and
//! [`Kubeconfig::run_plugin`], which the command line calls for the user's own file. [`Remote`] refuses both, so a
//! kubeconfig that is sent to the server can neither read the server's files nor start a program there.

mod client;
mod config;
mod remote;

pub use config::{ConfigError, Kubeconfig};
pub use remote::{Events, OPERATORS, Remote, RemoteError};
