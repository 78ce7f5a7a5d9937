//! The base images on the server's disk: each is fetched once, on first need, or added from a file.
//!
//! An image is `<name>.iso` with its checksum beside it, and gets that name only once it has been checked.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use formwork_api::image::{BaseImageInfo, ImageState};
use formwork_core::catalog::OsImage;
use formwork_render::openshift::iso::BaseImage;
use parking_lot::Mutex;
use ring::digest;
use tokio::sync::watch;

use super::{fetch::fetch, release::unwritable, short_hash};

/// An image that is ready to be served.
pub struct Base {
    pub file: Arc<File>,
    pub layout: BaseImage,
    pub sha256: String,
    pub modified: SystemTime,
}

#[derive(Clone)]
enum State {
    Fetching { received: u64, size: Option<u64> },
    Ready(Arc<Base>),
    Failed(String),
}

pub struct ImageCache {
    folder: PathBuf,
    /// The images that have been asked for since the server started, by their fetched name.
    states: Mutex<HashMap<PathBuf, watch::Receiver<State>>>,
}

impl ImageCache {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let uploads = folder.join("uploads");
        if uploads.exists() {
            fs::remove_dir_all(&uploads)?;
        }
        fs::create_dir_all(uploads)?;
        Ok(Self { folder, states: Mutex::default() })
    }

    /// The added image, which stands for its version whatever the catalogue says later, and the fetched one.
    fn paths(&self, image: &OsImage) -> [PathBuf; 2] {
        let kind = if image.is_disconnected() { "-disconnected" } else { "" };
        let stem = format!("{}-{}{kind}", image.openshift_version, image.cpu_architecture.canonical());
        let source = short_hash(&format!("{} {} {:?}", image.url, image.version, image.sha256));
        ["added", &source].map(|origin| self.folder.join(format!("{stem}-{origin}.iso")))
    }

    fn state(&self, image: &OsImage) -> Option<watch::Receiver<State>> {
        let paths = self.paths(image);
        let mut states = self.states.lock();
        if !states.contains_key(&paths[1]) {
            let base = paths.iter().find_map(|path| open(path, fs::read_to_string(checksum_path(path)).ok()?).ok())?;
            states.insert(paths[1].clone(), watch::channel(State::Ready(base)).1);
        }
        states.get(&paths[1]).cloned()
    }

    pub fn describe(&self, image: &OsImage) -> BaseImageInfo {
        let mut info = BaseImageInfo {
            openshift_version: image.openshift_version.to_string(),
            cpu_architecture: image.cpu_architecture.canonical(),
            build: image.version.clone(),
            disconnected: image.is_disconnected(),
            ..BaseImageInfo::default()
        };
        match self.state(image).map(|state| state.borrow().clone()) {
            None => {}
            Some(State::Fetching { received, size }) => {
                (info.state, info.received, info.size) = (ImageState::Fetching, Some(received), size)
            }
            Some(State::Failed(why)) => (info.state, info.error) = (ImageState::Failed, Some(why)),
            Some(State::Ready(base)) => {
                info.state = ImageState::Ready;
                info.size = Some(base.layout.size());
                info.volume_id = Some(base.layout.volume_id().into());
                info.sha256 = Some(base.sha256.clone());
            }
        }
        info
    }

    /// Starts the download unless the image is here or on its way. It goes on if the caller leaves.
    pub fn start(&self, image: &OsImage) {
        self.watch(image);
    }

    fn watch(&self, image: &OsImage) -> watch::Receiver<State> {
        self.state(image);
        let [_, path] = self.paths(image);
        let mut states = self.states.lock();
        if let Some(state) = states.get(&path).filter(|state| !matches!(*state.borrow(), State::Failed(_))) {
            return state.clone();
        }
        let (sender, state) = watch::channel(State::Fetching { received: 0, size: None });
        states.insert(path.clone(), state.clone());
        let image = image.clone();
        tokio::spawn(async move {
            let name = format!("the base image for {} on {}", image.openshift_version, image.cpu_architecture);
            tracing::info!("fetching {name}");
            let partial = path.with_extension("partial");
            let fetched = fetch(&image.url, &partial, |received, size| {
                _ = sender.send_replace(State::Fetching { received, size })
            });
            let admitted = match fetched.await {
                Ok(()) => admit(partial, path, image.sha256).await,
                Err(why) => Err(why),
            };
            let outcome = admitted
                .map_err(|why| format!("cannot fetch {name}: {why}. `formwork image add` takes it from a file"));
            match &outcome {
                Ok(_) => tracing::info!("fetched {name}"),
                Err(why) => tracing::warn!("{why}"),
            }
            sender.send_replace(outcome.map_or_else(State::Failed, State::Ready));
        });
        state
    }

    /// Waits for the download, if one is needed.
    pub async fn get(&self, image: &OsImage) -> Result<Arc<Base>, String> {
        let mut state = self.watch(image);
        match state.wait_for(|state| !matches!(state, State::Fetching { .. })).await.as_deref() {
            Ok(State::Ready(base)) => Ok(base.clone()),
            Ok(State::Failed(why)) => Err(why.clone()),
            _ => Err("the server is shutting down".into()),
        }
    }

    /// Where to put an upload; the file goes when this is dropped.
    pub fn draft(&self) -> io::Result<tempfile::TempPath> {
        Ok(tempfile::NamedTempFile::new_in(self.folder.join("uploads"))?.into_temp_path())
    }

    /// Takes `draft` as the image for a catalogue entry. Downloads under way keep the file that they began with.
    pub async fn add(&self, image: &OsImage, draft: &Path, sha256: Option<String>) -> Result<(), String> {
        let [added, fetched] = self.paths(image);
        let base = admit(draft.into(), added, sha256).await?;
        self.states.lock().insert(fetched, watch::channel(State::Ready(base)).1);
        Ok(())
    }

    pub fn remove(&self, image: &OsImage) -> io::Result<()> {
        let paths = self.paths(image);
        let mut states = self.states.lock();
        states.remove(&paths[1]);
        let files = paths
            .iter()
            .flat_map(|path| ["iso", "sha256", "partial", "validator"].map(|kind| path.with_extension(kind)));
        files.filter(|path| path.exists()).try_for_each(fs::remove_file)
    }
}

fn checksum_path(image: &Path) -> PathBuf {
    image.with_extension("sha256")
}

fn open(path: &Path, sha256: String) -> Result<Arc<Base>, String> {
    let mut file = File::open(path).map_err(unwritable)?;
    let layout = BaseImage::read(&mut file)?;
    let modified = file.metadata().and_then(|found| found.modified()).map_err(unwritable)?;
    Ok(Arc::new(Base { file: Arc::new(file), layout, sha256, modified }))
}

/// Checks a file and moves it into place. One that fails is deleted, so that the next download starts afresh.
async fn admit(draft: PathBuf, path: PathBuf, expected: Option<String>) -> Result<Arc<Base>, String> {
    let check = move || {
        let found = checksum(&draft).map_err(unwritable)?;
        let checked = match expected.filter(|expected| !expected.trim().eq_ignore_ascii_case(&found)) {
            Some(expected) => Err(format!("its SHA-256 is {found}, not {expected}")),
            None => open(&draft, found),
        };
        let base = checked.inspect_err(|_| _ = fs::remove_file(&draft))?;
        let stored = base.file.sync_all().and_then(|()| fs::write(checksum_path(&path), &base.sha256));
        stored.and_then(|()| fs::rename(&draft, &path)).map_err(unwritable)?;
        Ok(base)
    };
    tokio::task::spawn_blocking(check).await.map_err(|error| error.to_string())?
}

fn checksum(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hash = digest::Context::new(&digest::SHA256);
    let mut buffer = vec![0; 1 << 20];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finish())),
            count => hash.update(&buffer[..count]),
        }
    }
}
