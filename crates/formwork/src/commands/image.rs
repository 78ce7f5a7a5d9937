//! `formwork image`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use formwork_api::{
    image::{BaseImageInfo, ImageState},
    vocabulary::Architecture,
};
use formwork_client::{Client, Method, RequestBuilder, reqwest::Body};
use indicatif::{ProgressBar, ProgressStyle};
use tokio_util::io::ReaderStream;

use crate::{
    connection::Connection,
    output::{Output, table},
};

const IMAGES: &str = "/v1/admin/images";

/// Manage the CoreOS images from which OpenShift boot images are made
#[derive(clap::Args)]
#[command(after_help = "Examples:
  formwork image add 4.20                                   # now, and not at the first download
  formwork image add 4.20 --from-file rhcos-live.x86_64.iso # across an air gap
  formwork image remove 4.20")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Have the server fetch an image, or give it one from a file
    Add {
        #[command(flatten)]
        image: Choice,
        /// Upload this CoreOS live ISO
        #[arg(long, value_name = "FILE")]
        from_file: Option<PathBuf>,
        /// Refuse the file unless it has this checksum
        #[arg(long, requires = "from_file", value_name = "HEX")]
        sha256: Option<String>,
    },
    /// Show the catalogue's images, and which of them the server has
    List,
    /// Delete an image from the server's disk; it is fetched again when it is needed
    Remove(Choice),
}

#[derive(clap::Args)]
struct Choice {
    /// The OpenShift version, such as 4.20
    #[arg(value_parser = version)]
    version: String,
    /// x86_64, arm64, ppc64le or s390x
    #[arg(long, default_value = "x86_64")]
    architecture: Architecture,
    /// The image that disconnected ISOs are made from
    #[arg(long)]
    disconnected: bool,
}

fn version(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let plain = text.contains(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
    match plain && !text.ends_with(".iso") {
        true => Ok(text.into()),
        false => Err("give the OpenShift version, such as 4.20; a file goes after --from-file"),
    }
}

impl Choice {
    fn request(&self, client: &Client, method: Method) -> RequestBuilder {
        let path = format!("{IMAGES}/{}/{}", self.version, self.architecture);
        client.request(method, &path).query(&[("disconnected", self.disconnected)])
    }

    async fn fetch(&self, client: &Client) -> Result<BaseImageInfo> {
        let bar = progress_bar("Fetching")?;
        let mut image: BaseImageInfo = client.read(self.request(client, Method::POST)).await?;
        while image.state == ImageState::Fetching {
            bar.set_length(image.size.unwrap_or_default());
            bar.set_position(image.received.unwrap_or_default());
            tokio::time::sleep(Duration::from_millis(250)).await;
            image = client.read(self.request(client, Method::GET)).await?;
        }
        match image.state {
            ImageState::Ready => Ok(image),
            _ => bail!(
                image.error.unwrap_or_else(|| "the download was interrupted: run this again to go on with it".into())
            ),
        }
    }

    async fn upload(&self, client: &Client, path: &Path, sha256: Option<&str>) -> Result<BaseImageInfo> {
        let file = tokio::fs::File::open(path).await.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(!path.is_dir(), "{} is a directory, not an ISO", path.display());
        // A wrong version or token should show before a gigabyte is sent.
        client.send(self.request(client, Method::GET)).await?;
        let bar = progress_bar("Uploading")?;
        bar.set_length(file.metadata().await?.len());
        let body = Body::wrap_stream(ReaderStream::with_capacity(bar.wrap_async_read(file), 1 << 20));
        let request = self.request(client, Method::PUT).query(&[("sha256", sha256)]);
        Ok(client.read(request.header("content-type", "application/octet-stream").body(body)).await?)
    }
}

fn progress_bar(title: &'static str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    Ok(ProgressBar::no_length().with_style(style).with_message(title).with_finish(indicatif::ProgressFinish::AndClear))
}

fn listing(images: &[BaseImageInfo]) -> String {
    let row = |image: &BaseImageInfo| {
        let state = match (image.received, image.size) {
            (Some(received), Some(size @ 1..)) => format!("fetching ({}%)", received * 100 / size),
            _ => image.state.to_string(),
        };
        let kind = if image.disconnected { " (disconnected)" } else { "" };
        let size = image.size.map_or("-".into(), |size| format!("{} MiB", size >> 20));
        let build = image.volume_id.as_ref().unwrap_or(&image.build).clone();
        [format!("{}{kind}", image.openshift_version), image.cpu_architecture.to_string(), state, size, build]
    };
    let errors = images.iter().filter_map(|image| image.error.as_ref()).map(|error| format!("\n\n{error}"));
    table(["OPENSHIFT", "ARCHITECTURE", "STATE", "SIZE", "BUILD"], images.iter().map(row)) + &errors.collect::<String>()
}

pub fn run(Args { action, output, connection }: Args) -> Result<()> {
    match action {
        Action::Add { image, from_file, sha256 } => {
            let added = connection.with(async |client| match &from_file {
                Some(path) => image.upload(client, path, sha256.as_deref()).await,
                None => image.fetch(client).await,
            })?;
            output.show(&added, || listing(std::slice::from_ref(&added)))
        }
        Action::List => {
            let images: Vec<BaseImageInfo> = connection.with(async |client| Ok(client.get(IMAGES).await?))?;
            output.show(&images, || listing(&images))
        }
        Action::Remove(image) => {
            let gone: BaseImageInfo =
                connection.with(async |client| Ok(client.read(image.request(client, Method::DELETE)).await?))?;
            output.show(&gone, || {
                format!("Removed the image for {} on {}.", gone.openshift_version, gone.cpu_architecture)
            })
        }
    }
}
