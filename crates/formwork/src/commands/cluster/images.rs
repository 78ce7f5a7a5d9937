//! `formwork cluster load-image`, `images` and `unload-image`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use formwork_api::node::images::LoadedArchive;
use formwork_client::{Method, reqwest::Body};
use tokio_util::io::ReaderStream;

use crate::{
    commands::formation::Api,
    output::{Output, printable, sections, table},
};

const PATH: &str = "images";

/// Returns once every node that is in contact has imported it.
pub async fn load(api: Api<'_>, path: &Path, output: Output) -> Result<()> {
    ensure!(!path.is_dir(), "{} is a directory: give an archive that `docker save` has written", path.display());
    let file = tokio::fs::File::open(path).await.with_context(|| format!("cannot read {}", path.display()))?;
    let request = api.request(Method::POST, PATH).header("content-type", "application/octet-stream");
    let request = request.body(Body::wrap_stream(ReaderStream::with_capacity(file, 1 << 20)));
    let loaded = api.client.read::<LoadedArchive>(request).await;
    let number = loaded.with_context(|| format!("{} was not loaded", path.display()))?.archive.number;
    let settled = |all: Vec<LoadedArchive>| match all.into_iter().find(|view| view.archive.number == number) {
        Some(view) if !view.awaited.is_empty() => None,
        found => Some(found),
    };
    let view = api.until(PATH, settled).await?.context("it was dropped or replaced before the nodes had it")?;
    let names = printable(&view.archive.images.join(", ")).to_string();
    if !view.faults.is_empty() {
        bail!(
            "not every node has {names}: {}. They keep trying until `formwork cluster unload-image` drops it",
            printable(&view.faults.join("; "))
        );
    }
    output.show(&view, || {
        let present = match view.imported_by.is_empty() {
            true => format!("The server has {names}."),
            false => format!("Imported {names} on {}.", view.imported_by.join(", ")),
        };
        let later = match view.silent.is_empty() {
            true => "Each node that comes later gets it too.".to_owned(),
            false => {
                format!("It follows on {} once in contact, and on each node that comes later.", view.silent.join(", "))
            }
        };
        format!("{present} {later}")
    })
}

pub async fn list(api: Api<'_>, output: Output) -> Result<()> {
    let all: Vec<LoadedArchive> = api.get(PATH).await?;
    output.show(&all, || listing(&all))
}

/// Without what Docker and Podman put before a name that has no registry.
fn short_name(image: &str) -> &str {
    ["docker.io/library/", "docker.io/", "localhost/"]
        .iter()
        .find_map(|start| image.strip_prefix(start))
        .unwrap_or(image)
}

/// `wanted` is an archive's number, or the name of an image in it.
pub async fn unload(api: Api<'_>, wanted: &str, output: Output) -> Result<()> {
    let mut all: Vec<LoadedArchive> = api.get(PATH).await?;
    let is_wanted = |image: &String| short_name(image) == short_name(wanted);
    all.retain(|view| view.archive.number.to_string() == wanted || view.archive.images.iter().any(is_wanted));
    let view = match &all[..] {
        [only] => only,
        [] => bail!("no archive has the number or the image {wanted}: `formwork cluster images` shows them"),
        _ => bail!("several archives have {wanted}: give the number of one\n{}", listing(&all)),
    };
    api.client.send(api.request(Method::DELETE, &format!("{PATH}/{}", view.archive.number))).await?;
    let names = view.archive.images.join(", ");
    output.show(view, || format!("Dropped {}. Nodes keep an image for as long as it is in use.", printable(&names)))
}

fn listing(all: &[LoadedArchive]) -> String {
    if all.is_empty() {
        return "The cluster has no archive of images. Give it one with `formwork cluster load-image`.".into();
    }
    let row = |view: &LoadedArchive| {
        let nodes = view.imported_by.len() + view.awaited.len() + view.silent.len() + view.faults.len();
        let state = match view.whole {
            true => format!("{} of {nodes}", view.imported_by.len()),
            false => "none: its upload has not finished".into(),
        };
        let size = format!("{} MiB", view.archive.size.div_ceil(1 << 20));
        [view.archive.number.to_string(), view.archive.images.join(", "), size, state]
    };
    let faults =
        all.iter().flat_map(|view| view.faults.iter().map(|fault| format!("{}: {fault}", view.archive.number)));
    let faults: Vec<String> = faults.map(|fault| printable(&fault).to_string()).collect();
    sections([table(["NUMBER", "IMAGES", "SIZE", "NODES"], all.iter().map(row)), faults.join("\n")])
}
