//! Downloads a base image into a partial file, going on from wherever an earlier attempt stopped.

use std::{path::Path, time::Duration};

use formwork_client::{
    Response, StatusCode,
    reqwest::{self, header},
};
use tokio::{
    fs,
    io::{AsyncWriteExt, BufWriter},
};

/// The waits between attempts that bring no new byte.
const PAUSES: [Duration; 3] = [Duration::from_millis(200), Duration::from_secs(2), Duration::from_secs(8)];
const SILENCE: Duration = Duration::from_secs(60);

enum Failure {
    Passing(String),
    Final(String),
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Final(format!("cannot write in the server's data directory: {error}"))
    }
}

impl From<reqwest::Error> for Failure {
    /// The URL may hold a password or a signature.
    fn from(error: reqwest::Error) -> Self {
        Self::Passing(format!("{:#}", anyhow::Error::from(error.without_url())))
    }
}

/// `progress` is told the bytes at hand, and the whole size if the server gives it.
pub async fn fetch(url: &str, partial: &Path, progress: impl Fn(u64, Option<u64>)) -> Result<(), String> {
    let client = formwork_client::http_builder().read_timeout(SILENCE).build().map_err(|error| error.to_string())?;
    let mut pauses = PAUSES.iter();
    let mut most = size_of(partial).await;
    loop {
        let why = match attempt(&client, url, partial, &progress).await {
            Ok(()) => return Ok(()),
            Err(Failure::Final(why)) => return Err(why),
            Err(Failure::Passing(why)) => why,
        };
        let size = size_of(partial).await;
        if size > most {
            pauses = PAUSES.iter();
            most = size;
        }
        tokio::time::sleep(*pauses.next().ok_or(why)?).await;
    }
}

async fn size_of(path: &Path) -> u64 {
    fs::metadata(path).await.map_or(0, |found| found.len())
}

async fn attempt(
    client: &reqwest::Client,
    url: &str,
    partial: &Path,
    progress: &impl Fn(u64, Option<u64>),
) -> Result<(), Failure> {
    // Without a validator there is no knowing that the rest belongs to the same file.
    let validator_path = partial.with_extension("validator");
    let validator = fs::read_to_string(&validator_path).await.unwrap_or_default();
    let mut size = if validator.is_empty() { 0 } else { size_of(partial).await };
    let mut request = client.get(url);
    if size > 0 {
        request = request.header(header::RANGE, format!("bytes={size}-")).header(header::IF_RANGE, validator);
    }
    let mut response = request.send().await?;
    let text = |response: &Response, name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let goes_on =
        text(&response, header::CONTENT_RANGE).is_some_and(|range| range.starts_with(&format!("bytes {size}-")));
    match response.status() {
        StatusCode::PARTIAL_CONTENT if goes_on => {}
        StatusCode::OK => {
            size = 0;
            fs::write(partial, "").await?;
            let tag = text(&response, header::ETAG).filter(|tag| !tag.starts_with("W/"));
            fs::write(&validator_path, tag.or_else(|| text(&response, header::LAST_MODIFIED)).unwrap_or_default())
                .await?;
        }
        StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
            fs::write(&validator_path, "").await?;
            return Err(Failure::Passing("the server cannot resume the download".into()));
        }
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            return Err(Failure::Passing(format!("the server answered {status}")));
        }
        status => return Err(Failure::Final(format!("the server answered {status}"))),
    }

    let total = response.content_length().map(|rest| size + rest);
    let mut file = BufWriter::with_capacity(1 << 20, fs::File::options().append(true).open(partial).await?);
    let outcome = loop {
        progress(size, total);
        match response.chunk().await {
            Ok(Some(chunk)) => {
                file.write_all(&chunk).await?;
                size += chunk.len() as u64;
            }
            ended => break ended.map(drop),
        }
    };
    file.flush().await?;
    outcome?;
    Ok(fs::remove_file(validator_path).await?)
}
