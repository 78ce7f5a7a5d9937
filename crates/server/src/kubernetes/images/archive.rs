//! Reads the names in an archive of images, as `docker save`, `podman save` or `ctr images export` writes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
    path::Path,
};

use flate2::bufread::MultiGzDecoder;
use formwork_api::node::images::ImageArchive;
use ring::digest::{Context, SHA256};
use serde::Deserialize;

use crate::kubernetes::pieces::LARGEST;

const LARGEST_INDEX: u64 = 4 << 20;
const MOST_IMAGES: usize = 200;
const LONGEST_NAME: usize = 400;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("is no whole tar archive of images, plain or gzipped. Write one with `docker save` or `podman save`")]
    NoArchive,
    #[error("has no image with a name. Save the image by its name and tag, not by its id")]
    Nameless,
    #[error("has more than {MOST_IMAGES} images, or a name that is none")]
    OddNames,
    #[error("is larger than {} GiB", LARGEST >> 30)]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Deserialize)]
struct DockerImage {
    #[serde(rename = "RepoTags")]
    names: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct OciIndex {
    manifests: Vec<OciImage>,
}

#[derive(Deserialize)]
struct OciImage {
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl OciImage {
    /// The standard's own annotation often holds a tag alone.
    fn name(mut self) -> Option<String> {
        let standard = self.annotations.remove("org.opencontainers.image.ref.name").filter(|name| name.contains(':'));
        self.annotations.remove("io.containerd.image.name").or(standard)
    }
}

/// Gives the archive without its compression, which containerd's client would not read, and with no number yet.
pub fn read(upload: File, scratch: &Path) -> Result<(File, ImageArchive), Error> {
    let mut upload = BufReader::new(upload);
    let mut file = if upload.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        let mut plain = tempfile::tempfile_in(scratch)?;
        match io::copy(&mut MultiGzDecoder::new(upload).take(LARGEST), &mut plain) {
            Err(error) if error.kind() != io::ErrorKind::StorageFull => return Err(Error::NoArchive),
            outcome => outcome?,
        };
        plain
    } else {
        upload.into_inner()
    };
    let size = file.metadata()?.len();
    if size >= LARGEST {
        return Err(Error::TooLarge);
    }
    file.rewind()?;
    let images = names(&file, size).ok_or(Error::NoArchive)?;
    let is_name = |name: &String| name.len() <= LONGEST_NAME && name.chars().all(|c| c.is_ascii_graphic());
    if images.is_empty() {
        return Err(Error::Nameless);
    } else if images.len() > MOST_IMAGES || !images.iter().all(is_name) {
        return Err(Error::OddNames);
    }
    file.rewind()?;
    let mut digest = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = file.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    Ok((file, ImageArchive { number: 0, size, sha256: hex::encode(digest.finish()), images: Vec::from_iter(images) }))
}

/// `None` for an archive that is cut short, or has no list of images. As for containerd, OCI's list comes first.
fn names(file: &File, size: u64) -> Option<BTreeSet<String>> {
    let mut of_docker = None;
    let mut of_oci = None;
    for entry in tar::Archive::new(file).entries_with_seek().ok()? {
        let entry = entry.ok().filter(|entry| entry.raw_file_position().saturating_add(entry.size()) <= size)?;
        let path = entry.path().ok()?.into_owned();
        let content = BufReader::new(entry.take(LARGEST_INDEX));
        match path.strip_prefix(".").unwrap_or(&path).to_str() {
            Some("manifest.json") => {
                let images: Vec<DockerImage> = serde_json::from_reader(content).ok()?;
                of_docker = Some(images.into_iter().flat_map(|image| image.names).flatten().collect());
            }
            Some("index.json") => {
                let index: OciIndex = serde_json::from_reader(content).ok()?;
                of_oci = Some(index.manifests.into_iter().filter_map(OciImage::name).collect());
            }
            _ => {}
        }
    }
    of_oci.or(of_docker)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn tar_of(files: &[(&str, &str)]) -> Vec<u8> {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, content) in files {
            let mut header = tar::Header::new_ustar();
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, content.as_bytes()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    fn described(bytes: &[u8]) -> Result<ImageArchive, Error> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file.rewind().unwrap();
        read(file, &std::env::temp_dir()).map(|(_, archive)| archive)
    }

    #[test]
    fn both_formats_are_read_and_compression_makes_no_difference() {
        let docker = tar_of(&[("manifest.json", r#"[{"RepoTags": ["shop:1", "shop:latest"]}, {"RepoTags": null}]"#)]);
        assert_eq!(described(&docker).unwrap().images, ["shop:1", "shop:latest"]);
        let index = r#"{"manifests": [{"annotations": {"org.opencontainers.image.ref.name": "localhost/shop:2"}}]}"#;
        assert_eq!(described(&tar_of(&[("index.json", index)])).unwrap().images, ["localhost/shop:2"]);

        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(&docker).unwrap();
        assert_eq!(described(&packed.finish().unwrap()).unwrap(), described(&docker).unwrap());
    }

    #[test]
    fn what_no_node_could_import_is_refused() {
        let whole = tar_of(&[("manifest.json", r#"[{"RepoTags": ["shop:1"]}]"#), ("layer.tar", &"x".repeat(4000))]);
        for wrong in [&b""[..], b"FROM scratch\n", &whole[..2000], &tar_of(&[("etc/passwd", "")]), &[0x1f, 0x8b, 0]] {
            assert!(matches!(described(wrong), Err(Error::NoArchive)));
        }
        assert!(matches!(described(&tar_of(&[("manifest.json", "[{}]")])), Err(Error::Nameless)));
    }
}
