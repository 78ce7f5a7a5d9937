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
use serde::{Deserialize, de::DeserializeOwned};

use crate::kubernetes::pieces::LARGEST;

const LARGEST_INDEX: u64 = 4 << 20;
const MOST_IMAGES: usize = 200;
const MOST_PARTS: usize = 50_000;
const LONGEST_NAME: usize = 400;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("is no tar archive of images, plain or gzipped. Write one with `docker save` or `podman save`")]
    NoArchive,
    #[error("is cut short. Save or copy it again")]
    CutShort,
    #[error("is damaged: a part of it does not match its checksum. Save or copy it again")]
    Damaged,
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
    #[serde(rename = "Layers", default)]
    layers: Vec<String>,
}

#[derive(Deserialize)]
struct ImageConfig {
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Vec<String>,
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
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(Error::CutShort),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Err(Error::Damaged),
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
    let images = names(&file, size)?;
    let is_name = |name: &String| name.len() <= LONGEST_NAME && name.chars().all(|c| c.is_ascii_graphic());
    if images.is_empty() {
        return Err(Error::Nameless);
    } else if images.len() > MOST_IMAGES || !images.iter().all(is_name) {
        return Err(Error::OddNames);
    }
    file.rewind()?;
    let sha256 = checksum(&file)?;
    Ok((file, ImageArchive { number: 0, size, sha256, images: Vec::from_iter(images) }))
}

fn checksum(mut content: impl Read) -> io::Result<String> {
    let mut digest = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = content.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    Ok(hex::encode(digest.finish()))
}

fn parse<T: DeserializeOwned>(content: impl Read) -> Result<T, Error> {
    serde_json::from_reader(BufReader::new(content.take(LARGEST_INDEX))).map_err(|_| Error::NoArchive)
}

/// Checks every part on the way: a node that has the image already would not notice a damaged copy of it. As for
/// containerd, OCI's list of images comes before Docker's.
fn names(file: &File, size: u64) -> Result<BTreeSet<String>, Error> {
    let mut of_docker: Option<Vec<DockerImage>> = None;
    let mut of_oci: Option<OciIndex> = None;
    // In Docker's older format a layer's name says nothing, and its image's configuration lists its checksum.
    let mut listed = BTreeSet::new();
    let mut plain_layers = BTreeMap::new();
    for (count, entry) in tar::Archive::new(file).entries()?.enumerate() {
        let mut entry = entry.map_err(|_| if count == 0 { Error::NoArchive } else { Error::CutShort })?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned();
        if entry.raw_file_position().saturating_add(entry.size()) > size {
            return Err(Error::CutShort);
        } else if count > MOST_PARTS || path.len() > LONGEST_NAME {
            return Err(Error::NoArchive);
        } else if !entry.header().entry_type().is_file() {
            continue;
        }
        match (path.as_str(), path.strip_prefix("blobs/sha256/")) {
            ("manifest.json", _) => of_docker = Some(parse(entry)?),
            ("index.json", _) => of_oci = Some(parse(entry)?),
            (_, Some(expected)) if checksum(&mut entry)? != expected => return Err(Error::Damaged),
            (_, None) if path.ends_with(".tar") => drop(plain_layers.insert(path, checksum(entry)?)),
            (_, None) if listed.len() < MOST_PARTS => {
                listed.extend(parse::<ImageConfig>(entry).into_iter().flat_map(|config| config.rootfs.diff_ids));
            }
            _ => {}
        }
    }
    let mut used = of_docker.iter().flatten().flat_map(|image| &image.layers).filter_map(|path| plain_layers.get(path));
    if used.any(|checksum| !listed.contains(&format!("sha256:{checksum}"))) {
        return Err(Error::Damaged);
    }
    let of_docker = of_docker.map(|images| images.into_iter().flat_map(|image| image.names).flatten().collect());
    let of_oci = of_oci.map(|index| index.manifests.into_iter().filter_map(OciImage::name).collect());
    of_oci.or(of_docker).ok_or(Error::NoArchive)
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
        for wrong in [&b""[..], b"FROM scratch\n", &tar_of(&[("etc/passwd", "")])] {
            assert!(matches!(described(wrong), Err(Error::NoArchive)));
        }
        assert!(matches!(described(&tar_of(&[("manifest.json", "[{}]")])), Err(Error::Nameless)));
    }

    #[test]
    fn a_damaged_layer_is_found_in_either_format() {
        let sum = checksum(&b"layer"[..]).unwrap();
        let config = format!(r#"{{"rootfs": {{"diff_ids": ["sha256:{sum}"]}}}}"#);
        for path in [format!("blobs/sha256/{sum}"), "0/layer.tar".into()] {
            let manifest = format!(r#"[{{"RepoTags": ["shop:1"], "Layers": ["{path}"]}}]"#);
            let with = |layer| tar_of(&[(&path, layer), ("config.json", &config), ("manifest.json", &manifest)]);
            described(&with("layer")).unwrap();
            assert!(matches!(described(&with("lAyer")), Err(Error::Damaged)));
            assert!(matches!(described(&with("layer")[..514]), Err(Error::CutShort)));
        }
    }
}
