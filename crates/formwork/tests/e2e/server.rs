//! A running `formwork serve` with a data directory of its own, and plain blocking calls to it.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::{Duration, Instant},
};

use formwork_client::{Client, Method, RequestBuilder, reqwest::header::HeaderMap};
use formwork_store::{Location, SecretKey, Store};
pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const FORMWORK: &str = env!("CARGO_BIN_EXE_formwork");
/// Well formed, for the registry of the built-in releases.
pub const PULL_SECRET: &str = r#"{"auths":{"quay.io":{"auth":"c29tZW9uZTpodW50ZXIy"}}}"#;

pub const KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

/// Asks until there is an answer. The limit is only there to end a test that has failed.
#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// The body as JSON (null if it is not), once the status is seen to be this.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }
}

pub fn send(request: RequestBuilder) -> Reply {
    block_on(async {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Reply { status, headers, bytes: response.bytes().await.unwrap().into() }
    })
}

pub struct Server {
    pub url: String,
    /// The admin token; empty when authentication is off.
    pub token: String,
    pub dir: TempDir,
    variables: Vec<(String, String)>,
    /// A process whose mounts it shares, and the way to its data directory from outside them.
    namespace: Option<(u32, PathBuf)>,
    process: Option<Child>,
    client: Option<Client>,
}

impl Server {
    /// With authentication on, the built-in catalog, and the stand-ins of `tests/doubles` first on its PATH.
    /// `SERVE_HTTPS=true` among the variables turns TLS on.
    pub fn start(variables: &[(&str, &str)]) -> Self {
        let mut server = Self::new(variables);
        server.restart();
        server
    }

    /// One that does not run yet.
    pub fn new(variables: &[(&str, &str)]) -> Self {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let (url, token, dir) = ("http://127.0.0.1:0".into(), String::new(), TempDir::new().unwrap());
        Self { url, token, dir, variables, namespace: None, process: None, client: None }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// `formwork serve` on this server's directory and settings.
    pub fn command(&self, listen: &str) -> Command {
        let doubles = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/doubles");
        let mut command = Command::new(if self.namespace.is_some() { "nsenter" } else { FORMWORK });
        if let Some((id, _)) = self.namespace {
            command.args(["--mount", "--target", &id.to_string(), FORMWORK]);
        }
        command.args(["serve", "--listen", listen, "--data-dir"]).arg(self.data_dir());
        command.env_clear().env("PATH", format!("{}:{}", doubles.display(), std::env::var("PATH").unwrap()));
        command.envs(self.variables.iter().cloned());
        command
    }

    fn run(&mut self, listen: &str) {
        let mut process = self.command(listen).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        self.process = Some(process);
        let mut log = fs::File::options().create(true).append(true).open(self.dir.path().join("log")).unwrap();
        let mut keep =
            move |line: &String| std::io::Write::write_all(&mut log, format!("{line}\n").as_bytes()).unwrap();
        assert!(lines.by_ref().inspect(&mut keep).any(|line| line.contains(" serving ")), "{}", self.log());
        std::thread::spawn(move || lines.for_each(|line| keep(&line)));
        let found = formwork_client::local::find(&self.namespace.clone().map_or(self.data_dir(), |it| it.1)).unwrap();
        self.client = Some(block_on(Client::new(&found.url, None, found.trust)).unwrap());
        (self.url, self.token) = (found.url, found.token.unwrap_or_default().trim().into());
    }

    /// All that the server has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn run_in_namespace_of(&mut self, process: u32, data_dir: PathBuf) {
        self.namespace = Some((process, data_dir));
        self.restart();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    /// Returns once every thread has stopped, which is some time after the signal.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        waitid(WaitId::Pid(Pid::from_child(self.process.as_ref().unwrap())), WaitIdOptions::STOPPED).unwrap();
    }

    /// The most memory that it has had, in MiB.
    pub fn peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.as_ref().unwrap().id())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
    }

    pub fn wait(&mut self) -> std::process::ExitStatus {
        self.process.take().unwrap().wait().unwrap()
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Kills the server if it runs, and starts it again on the same port and data.
    pub fn restart(&mut self) {
        self.kill();
        let address = self.url.split_once("://").unwrap().1.to_owned();
        self.run(&address);
    }

    /// Stops a server that has [`KEY`], hands its SQLite store to `change`, and starts it again.
    pub fn with_store(&mut self, change: impl AsyncFnOnce(&Store)) {
        self.kill();
        block_on(async {
            let key = SecretKey::parse(KEY).unwrap();
            change(&Store::open(&Location::Directory(self.data_dir()), key).await.unwrap()).await;
        });
        self.restart();
    }

    /// Restarts it with these variables too.
    pub fn restart_with(&mut self, variables: &[(&str, &str)]) {
        self.variables.extend(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        self.restart();
    }

    /// A request with no token, for a path or for a whole URL of this server.
    pub fn anonymous(&self, method: &str, path: &str) -> RequestBuilder {
        let path = path.strip_prefix(&self.url).unwrap_or(path);
        self.client.as_ref().unwrap().request(Method::from_bytes(method.as_bytes()).unwrap(), path)
    }

    /// A request as the administrator.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.anonymous(method, path).bearer_auth(&self.token)
    }

    pub fn get(&self, path: &str) -> Reply {
        send(self.request("GET", path))
    }

    pub fn delete(&self, path: &str) -> Reply {
        send(self.request("DELETE", path))
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        send(self.request("POST", path).json(&body))
    }

    pub fn put(&self, path: &str, body: Value) -> Reply {
        send(self.request("PUT", path).json(&body))
    }

    pub fn patch(&self, path: &str, body: Value) -> Reply {
        send(self.request("PATCH", path).json(&body))
    }

    /// Creates an object from `base` with `fields` laid over it, and returns its path.
    #[track_caller]
    fn create(&self, collection: &str, mut base: Value, fields: Value) -> String {
        base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        format!("{collection}/{}", self.post(collection, base).expect(201)["id"].as_str().unwrap())
    }

    /// The path of a new OpenShift 4.20 cluster, `demo.example.com`, with these further fields.
    #[track_caller]
    pub fn cluster(&self, fields: Value) -> String {
        let base = json!({"name": "demo", "openshift_version": "4.20", "base_dns_domain": "example.com", "pull_secret": PULL_SECRET});
        self.create("/v2/clusters", base, fields)
    }

    /// The path of a new infra-env, of the cluster at this path if it is not empty.
    #[track_caller]
    pub fn infra_env(&self, cluster: &str, fields: Value) -> String {
        let cluster_id = Some(id(cluster)).filter(|id| !id.is_empty());
        self.create(
            "/v2/infra-envs",
            json!({"name": "demo", "pull_secret": PULL_SECRET, "cluster_id": cluster_id}),
            fields,
        )
    }

    /// The token that the hosts of the infra-env at this path are given.
    pub fn hosts_token(&self, infra_env: &str) -> String {
        let enrolment = self.get(&format!("/v1/admin/infra-envs/{}/enrolment", id(infra_env))).expect(200);
        enrolment["token"].as_str().unwrap_or_default().into()
    }
}

/// The id at the end of an object's path.
pub fn id(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
        }
    }
}
