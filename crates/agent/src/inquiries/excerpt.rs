//! Whole lines from the end of a log, or from where the last excerpt ended.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
};

use formwork_api::node::inquiry::{LogExcerpt, LogQuery, MOST_LOG_BYTES};

fn bytes_from(file: &mut File, start: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The last `most` bytes at most, from the start of a line.
fn tail(file: &mut File, most: u64) -> io::Result<(u64, Vec<u8>)> {
    let start = file.metadata()?.len().saturating_sub(most);
    let mut bytes = bytes_from(file, start, most)?;
    let cut =
        if start == 0 { 0 } else { bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |at| at + 1) };
    bytes.drain(..cut);
    Ok((start + cut as u64, bytes))
}

pub fn read(path: &str, query: &LogQuery) -> io::Result<LogExcerpt> {
    let mut file = File::open(path)?;
    let (start, mut bytes) = match query.after {
        // A log that is shorter than that has been emptied since.
        Some(after) => {
            let start = if after > file.metadata()?.len() { 0 } else { after };
            (start, bytes_from(&mut file, start, MOST_LOG_BYTES)?)
        }
        None => tail(&mut file, MOST_LOG_BYTES)?,
    };
    match bytes.iter().rposition(|&byte| byte == b'\n') {
        Some(last) => bytes.truncate(last + 1),
        // A line that is longer than an answer goes in pieces.
        None if bytes.len() as u64 == MOST_LOG_BYTES => {}
        None => bytes.clear(),
    }
    let end = start + bytes.len() as u64;
    if query.after.is_none()
        && start == 0
        && let Ok(mut earlier) = File::open(format!("{path}.1"))
    {
        bytes.splice(..0, tail(&mut earlier, MOST_LOG_BYTES - end)?.1);
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let skipped = query.lines.map_or(0, |wanted| lines.len().saturating_sub(wanted as usize));
    Ok(LogExcerpt { text: lines[skipped..].concat(), end })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_follower_gets_each_whole_line_once_across_the_emptying_of_the_log() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.log").display().to_string();
        let read = |lines, after| {
            let LogExcerpt { text, end } = read(&path, &LogQuery { service: None, lines, after }).unwrap();
            (text, end)
        };
        fs::write(&path, "one\ntwo\nthr").unwrap();
        assert_eq!(read(Some(1), None), ("two\n".into(), 8));
        assert_eq!(read(None, Some(8)), (String::new(), 8));
        fs::write(&path, "one\ntwo\nthree\n").unwrap();
        assert_eq!(read(None, Some(8)), ("three\n".into(), 14));
        fs::rename(&path, format!("{path}.1")).unwrap();
        fs::write(&path, "four\n").unwrap();
        assert_eq!(read(None, Some(14)), ("four\n".into(), 5));
        assert_eq!(read(Some(2), None), ("three\nfour\n".into(), 5));

        fs::write(&path, "a line\n".repeat(200_000)).unwrap();
        let (text, end) = read(None, None);
        assert!(end == 1_400_000 && text.len() as u64 <= MOST_LOG_BYTES && text.lines().all(|line| line == "a line"));
    }
}
