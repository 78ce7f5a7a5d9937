//! Fetching, adding and removing base images.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{base_iso, image_command, os_images, run, server_with};
use crate::server::{Server, send};

/// A mirror that hangs up halfway through a whole download. Returns its URL, and where each request began.
fn flaky_mirror(image: Vec<u8>) -> (String, mpsc::Receiver<usize>) {
    let (listener, (note, starts)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/base.iso", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let headers: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let start =
                headers.iter().find_map(|line| line.strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok());
            let (start, size) =
                (start.filter(|_| headers.contains(&"if-range: \"v1\"".into())).unwrap_or(0), image.len());
            let _ = note.send(start);
            let (status, end) = if start == 0 { (200, size / 2) } else { (206, size) };
            let range = format!("Content-Range: bytes {start}-{}/{size}", size - 1);
            let head =
                format!("HTTP/1.1 {status} OK\r\nETag: \"v1\"\r\n{range}\r\nContent-Length: {}\r\n\r\n", size - start);
            let _ = stream.write_all(&[head.as_bytes(), &image[start..end]].concat());
        }
    });
    (url, starts)
}

fn listed(server: &Server) -> Value {
    serde_json::from_str::<Value>(&run(image_command(server).args(["list", "--output", "json"]))).unwrap()[0].take()
}

fn refusal(server: &Server, arguments: &[&str]) -> String {
    let output = image_command(server).args(arguments).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
#[ignore = "needs xorriso"]
fn an_image_is_fetched_once_on_first_need_and_resumed() {
    let folder = TempDir::new().unwrap();
    let image = fs::read(base_iso(&folder)).unwrap();
    let size = image.len();
    let (url, starts) = flaky_mirror(image);
    let mut server = Server::start(&[("OS_IMAGES", &os_images(&url, json!({})))]);
    let kernel = "/boot-artifacts/kernel?version=4.20";
    assert_eq!(send(server.anonymous("GET", kernel)).status, 404, "a stranger cannot start a download");
    server.infra_env("", json!({}));
    assert_eq!(listed(&server)["state"], "absent");
    thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| assert_eq!(send(server.anonymous("GET", kernel)).bytes.len(), 70_001))))
    });
    server.restart();
    assert_eq!((server.get(kernel).status, listed(&server)["size"].take()), (200, size.into()));
    assert_eq!(Vec::from_iter(starts.try_iter()), [0, size / 2]);
}

#[test]
#[ignore = "needs xorriso"]
fn a_download_with_the_wrong_checksum_is_not_kept() {
    let folder = TempDir::new().unwrap();
    let (url, _) = flaky_mirror(fs::read(base_iso(&folder)).unwrap());
    let server = Server::start(&[("OS_IMAGES", &os_images(&url, json!({"sha256": "0".repeat(64)})))]);
    assert!(refusal(&server, &["add", "4.20"]).contains(&format!(", not {}", "0".repeat(64))));
    assert_eq!(listed(&server)["state"], "failed");
    let kept = fs::read_dir(server.data_dir().join("images")).unwrap().flatten().filter(|entry| entry.path().is_file());
    assert_eq!(kept.count(), 0);
}

#[test]
#[ignore = "needs xorriso"]
fn a_bad_file_is_refused_and_the_good_one_stays() {
    let folder = TempDir::new().unwrap();
    let iso = base_iso(&folder);
    let server = server_with(&iso, &[]);
    let short = folder.path().join("short.iso");
    fs::write(&short, &fs::read(&iso).unwrap()[..1 << 20]).unwrap();
    let [iso, short] = [&iso, &short].map(|path| path.to_str().unwrap());
    assert!(refusal(&server, &["add", "4.20", "--from-file", short]).contains("cut short"));
    assert!(refusal(&server, &["add", "4.20", "--from-file", iso, "--sha256", "ab"]).contains(", not ab"));
    assert!(refusal(&server, &["add", "4.7", "--from-file", iso]).contains("(versions: 4.20): add it to OS_IMAGES"));
    assert_eq!(listed(&server)["volume_id"], "rhcos-418.94.202601010000-0");
    run(image_command(&server).args(["remove", "4.20"]));
    assert_eq!(listed(&server)["state"], "absent");
}
