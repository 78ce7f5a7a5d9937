//! `formwork cluster support-bundle`.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use formwork_client::Method;
use serde::Serialize;

use crate::{
    commands::formation::Api,
    output::{Output, printable, sections},
    support_bundle,
};

#[derive(Serialize)]
struct Written {
    file: PathBuf,
    /// Those whose files it has.
    hosts: Vec<PathBuf>,
    /// For each of the others, why not.
    missing: Vec<String>,
}

/// The file takes its name only once it is whole, and replaces none.
pub async fn download(api: Api<'_>, name: &str, file: Option<PathBuf>, output: Output) -> Result<()> {
    let usual = format!("{name}-support-{}.tar.gz", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    let file = match file {
        Some(directory) if directory.is_dir() => directory.join(usual),
        file => file.unwrap_or_else(|| usual.into()),
    };
    ensure!(!file.exists(), "{} exists already: choose another name with --file", file.display());
    let cannot = || format!("cannot write {}", file.display());
    let directory = file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(directory).with_context(cannot)?;
    let mut response = api.client.send(api.request(Method::GET, "support-bundle")).await?;
    while let Some(piece) = response.chunk().await.context("the download was cut short")? {
        draft.write_all(&piece).with_context(cannot)?;
    }
    let mut written = Written { file: file.clone(), hosts: Vec::new(), missing: Vec::new() };
    for (host, missing) in support_bundle::hosts_in(draft.path()).context("the download is damaged")? {
        match missing {
            Some(why) => written.missing.push(why.trim().to_owned()),
            None => written.hosts.push(host),
        }
    }
    draft.persist_noclobber(&file).with_context(cannot)?;
    output.show(&written, || {
        let all = written.hosts.len() + written.missing.len();
        let missing: Vec<String> = written.missing.iter().map(|why| format!("Missing: {}", printable(why))).collect();
        sections([
            format!(
                "Wrote {}, with the diagnosis and the logs of {} of {all} hosts.",
                file.display(),
                written.hosts.len()
            ),
            missing.join("\n"),
        ])
    })
}
