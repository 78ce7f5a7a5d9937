//! A service's log file: keeping it small, and finding in it why the service does not work.

use std::{
    fs::{self, File, OpenOptions},
    io::{Read, Seek, SeekFrom},
    os::unix::fs::OpenOptionsExt,
};

const LOG_LIMIT: u64 = 10 << 20;
/// etcd follows its complaint about a flag with some 20 KB of help.
const TAIL: u64 = 64 << 10;
/// What marks the line in which one of the services says why it gives up.
const VERDICTS: &[&str] = &[
    "Error: ",
    "command failed",
    "flag provided but not defined",
    "invalid value",
    "invalid boolean value",
    "failed to verify flags",
    "\"level\":\"fatal\"",
    "panic: ",
    "failed to load plugin",
];

/// Copies a full log aside and empties it. The service appends, so it goes on at the start.
pub fn trim(log: &str) -> std::io::Result<()> {
    if fs::metadata(log).is_ok_and(|file| file.len() > LOG_LIMIT) {
        let mut full = OpenOptions::new().read(true).write(true).open(log)?;
        full.seek(SeekFrom::End(-(LOG_LIMIT as i64)))?;
        let aside = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(format!("{log}.1"));
        // On a full disk the copy fails, and emptying the log matters all the more.
        let copied = aside.and_then(|mut aside| std::io::copy(&mut (&full).take(LOG_LIMIT), &mut aside));
        full.set_len(0)?;
        copied?;
    }
    Ok(())
}

/// The end of what was written from the offset `start` on.
pub fn tail(log: &str, start: u64) -> String {
    let mut tail = Vec::new();
    if let Ok(mut file) = File::open(log) {
        let length = file.metadata().map_or(0, |file| file.len());
        let start = if start > length { 0 } else { start };
        let _ = file.seek(SeekFrom::Start(start.max(length.saturating_sub(TAIL))));
        let _ = file.take(TAIL).read_to_end(&mut tail);
    }
    String::from_utf8_lossy(&tail).into()
}

/// The line of `output` that gives the reason for a failure, or else its last two.
pub fn telling_lines(output: &str) -> String {
    let lines: Vec<&str> = output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let shortened = |line: &&str| line.chars().take(600).collect::<String>();
    // containerd always complains of the snapshotters and tracers that it does not use.
    let is_routine = |line: &str| line.contains("failed to load plugin") && !line.contains(".cri");
    let is_verdict = |line: &&&str| VERDICTS.iter().any(|verdict| line.contains(verdict)) && !is_routine(line);
    match lines.iter().rfind(is_verdict) {
        Some(verdict) => shortened(verdict),
        None => lines[lines.len().saturating_sub(2)..].iter().map(shortened).collect::<Vec<_>>().join(" | "),
    }
}

/// The last line of `output` that one of the services has marked as an error or a warning.
pub fn last_error(output: &str) -> Option<String> {
    const MARKS: &[&str] = &["\"level\":\"error\"", "\"level\":\"warn\"", "level=error", "[ERROR]"];
    let is_of_klog =
        |line: &str| line.starts_with(['E', 'F']) && line.as_bytes().get(1).is_some_and(u8::is_ascii_digit);
    let is_error = |line: &&str| is_of_klog(line) || MARKS.iter().any(|mark| line.contains(mark));
    output.lines().rfind(is_error).map(|line| line.chars().take(600).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_never_keeps_more_than_twice_its_limit() {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("a.log").display().to_string();
        fs::write(&log, [vec![b'a'; 3 * LOG_LIMIT as usize], b"\nlast".into()].concat()).unwrap();
        trim(&log).unwrap();
        let aside = format!("{log}.1");
        assert_eq!((fs::metadata(&log).unwrap().len(), fs::metadata(&aside).unwrap().len()), (0, LOG_LIMIT));
        assert!(telling_lines(&tail(&aside, 0)).ends_with("a | last"));
    }

    #[test]
    fn the_last_error_is_found_among_routine_lines() {
        assert_eq!(last_error("E0102 first\nE0102 second\nI0102 fine\nEverything else").unwrap(), "E0102 second");
        assert_eq!(last_error("I0102 fine"), None);
    }

    #[test]
    fn the_reason_is_found_above_the_help_that_follows_it() {
        let output = format!("flag provided but not defined: -x\nUsage:\n{}", "  --flag 'help'\n".repeat(300));
        assert_eq!(telling_lines(&output), "flag provided but not defined: -x");
    }
}
