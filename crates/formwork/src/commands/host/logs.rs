//! `formwork host logs`.

use std::{
    io::{self, ErrorKind, Write},
    time::Duration,
};

use anyhow::Result;
use formwork_api::{
    HostId,
    node::{
        inquiry::{AGENT_LOG, LogExcerpt, LogQuery, log_names},
        vitals::NodeService,
    },
};
use formwork_client::Method;

use crate::{
    commands::formation::Api,
    output::{Output, printable},
};

/// A log that is being written is asked for no more often than this.
const FOLLOW_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Whose log to show
    #[arg(default_value = AGENT_LOG, ignore_case = true, value_parser = Vec::from_iter(log_names()))]
    service: String,
    /// Go on showing what is written, until interrupted
    #[arg(short, long)]
    follow: bool,
    /// How many of the last lines to show, as far as they are within 512 KiB of the end
    #[arg(short = 'n', long, default_value_t = 200)]
    lines: u32,
}

pub async fn show(api: Api<'_>, host: HostId, args: Args, output: Output) -> Result<()> {
    let mut query =
        LogQuery { service: args.service.parse::<NodeService>().ok(), lines: Some(args.lines), after: None };
    loop {
        let request = api.request(Method::GET, &format!("members/{host}/logs")).query(&query);
        let excerpt: LogExcerpt = api.client.read(request).await?;
        let text = if output.is_json() {
            serde_json::to_string(&excerpt)? + "\n"
        } else {
            printable(&excerpt.text).to_string()
        };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written?,
        }
        if !args.follow {
            return Ok(());
        }
        query = LogQuery { lines: None, after: Some(excerpt.end), ..query };
        tokio::time::sleep(FOLLOW_PAUSE).await;
    }
}
