//! A lab for one test, driven through the `formwork` command, and taken down when the test ends.

use std::{
    env,
    fmt::{Debug, Display},
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use formwork_api::installer::cluster::Cluster;
use formwork_lab::{Lab, OUTSIDE};
use serde_json::Value;

pub const FORMWORK: &str = env!("CARGO_BIN_EXE_formwork");
pub const NODE_DIR: &str = "var/lib/formwork/node";

/// A test's verdict, which says what it saw instead.
pub type Seen<T = ()> = Result<T, String>;

/// Tries until the probe succeeds. The limit only ends a test that has failed: it measures nothing.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Seen<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(300);
    loop {
        match probe() {
            Ok(found) => return found,
            Err(seen) if Instant::now() > deadline => panic!("never saw that {what}; last saw: {seen}"),
            Err(_) => thread::sleep(Duration::from_millis(400)),
        }
    }
}

/// `Ok` if the condition holds, else what was seen.
pub fn holds(condition: bool, seen: impl Debug) -> Seen {
    if condition { Ok(()) } else { Err(format!("{seen:?}")) }
}

#[track_caller]
pub fn assert_says(outcome: Seen<String>, words: &[&str]) {
    let said = outcome.expect_err("it was to be refused");
    assert!(words.iter().all(|word| said.contains(word)), "{words:?} are not all in: {said}");
}

/// Runs steps that build on each other, and says how long each took.
macro_rules! steps {
    ($argument:expr; $($step:path),* $(,)?) => {$(
        let started = std::time::Instant::now();
        $step($argument);
        eprintln!("{}: passed in {} s", stringify!($step), started.elapsed().as_secs());
    )*};
}
pub(crate) use steps;

/// A command's trimmed output, or all that it said if it failed.
pub fn run(command: &mut Command) -> Seen<String> {
    let output = command.output().map_err(|error| format!("{command:?}: {error}"))?;
    let (said, complained) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    if output.status.success() { Ok(said.trim().into()) } else { Err(format!("{}: {said}{complained}", output.status)) }
}

/// A file that `cargo xtask test` provides.
pub fn tool(name: &str) -> PathBuf {
    let path = formwork_bundle::cache::dir().join("tools").join(name);
    assert!(path.exists(), "{} is missing: run `cargo xtask tools`", path.display());
    path
}

pub struct Rig {
    pub dir: PathBuf,
    /// The hosts that are meant to be nodes, if not all are.
    members: Mutex<Option<Vec<String>>>,
    _turn: MutexGuard<'static, ()>,
}

impl Rig {
    /// A place for a lab. Tests take turns, since one cluster is all that a small machine can run.
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // A comma and a space, which mount options and shell scripts must all survive.
        let lane = env::var("FORMWORK_TEST_LANE").unwrap_or("1".into());
        let rig = Self {
            dir: Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lab {lane}, for tests")),
            members: Mutex::default(),
            _turn,
        };
        rig.lab("down");
        // That leaves the files which an earlier test has put there.
        let _ = fs::remove_dir_all(&rig.dir);
        rig
    }

    /// A lab whose hosts have been discovered and have the test image. `flags` are those of `lab up`.
    pub fn discovered(flags: &str) -> Self {
        let rig = Self::new();
        rig.lab(&format!("up --no-install {flags}"));
        rig.give_test_image();
        rig
    }

    /// Bare hosts, and a server that has a release and nothing else. `flags` are those of `lab create`.
    pub fn with_server(flags: &str) -> Self {
        Self::with_server_of(&Default::default(), flags)
    }

    pub fn with_server_of(release: &formwork_bundle::source::Wanted, flags: &str) -> Self {
        let rig = Self::new();
        rig.lab(&format!("create {flags}"));
        rig.lab("start server");
        let bundle = formwork_bundle::source::cached_bundle(release, &|_| ()).unwrap();
        run(rig.open().command(OUTSIDE, "formwork").args(["release", "add", "--from-file"]).arg(bundle)).unwrap();
        rig
    }

    pub fn give_test_image(&self) {
        for host in self.hosts() {
            let images = self.open().root(&host).join(NODE_DIR).join("images");
            fs::create_dir_all(&images).unwrap();
            fs::copy(tool("busybox.tar"), images.join("busybox.tar")).unwrap();
        }
    }

    /// A lab with an installed cluster.
    pub fn installed(flags: &str) -> Self {
        let rig = Self::discovered(flags);
        rig.lab("up");
        rig
    }

    pub fn open(&self) -> Lab {
        Lab::open(&self.dir).unwrap()
    }

    pub fn hosts(&self) -> Vec<String> {
        self.open().hosts().unwrap().into_iter().map(|host| host.name).collect()
    }

    /// The hosts that are meant to be the cluster's nodes.
    pub fn nodes(&self) -> Vec<String> {
        self.members.lock().unwrap().clone().unwrap_or_else(|| self.hosts())
    }

    pub fn expect_nodes(&self, hosts: &[&str]) {
        *self.members.lock().unwrap() = Some(hosts.iter().map(|&host| host.into()).collect());
    }

    /// The running hosts that have the address.
    pub fn holders(&self, address: impl Display) -> Vec<String> {
        let has =
            |host: &String| self.sh(host, &format!("ip address show to {address}")).is_ok_and(|said| !said.is_empty());
        self.hosts().into_iter().filter(has).collect()
    }

    pub fn holder(&self, address: impl Display) -> String {
        eventually(&format!("exactly one host holds {address}"), || {
            let mut holders = self.holders(&address);
            holds(holders.len() == 1, &holders).map(|()| holders.remove(0))
        })
    }

    /// `formwork lab` with these words.
    pub fn lab_command(&self, words: &str) -> Command {
        let mut command = Command::new(FORMWORK);
        command.args(["lab", "--dir"]).arg(&self.dir).args(split(words));
        command
    }

    #[track_caller]
    pub fn lab(&self, words: &str) -> String {
        run(&mut self.lab_command(words)).unwrap_or_else(|said| panic!("formwork lab {words}: {said}"))
    }

    /// Runs a shell script on a host, or `outside`.
    pub fn sh(&self, place: &str, script: &str) -> Seen<String> {
        run(self.open().command(place, "sh").args(["-ec", script]))
    }

    /// A client command, against the lab's server.
    pub fn formwork(&self, words: &str) -> Seen<String> {
        run(self.open().command(OUTSIDE, "formwork").args(split(words)))
    }

    /// The cluster, as the server sees it.
    pub fn cluster(&self) -> Seen<Cluster> {
        Ok(serde_json::from_str(&self.formwork("cluster show --output json")?).unwrap())
    }

    pub fn kubectl(&self, words: &str) -> Seen<String> {
        run(self.open().command(OUTSIDE, "kubectl").arg("--request-timeout=15s").args(split(words)))
    }

    /// The items of a `kubectl get`.
    pub fn items(&self, words: &str) -> Seen<Vec<Value>> {
        let mut list: Value = serde_json::from_str(&self.kubectl(&format!("get {words} --output json"))?).unwrap();
        Ok(serde_json::from_value(list["items"].take()).unwrap())
    }

    /// Sends a host's agent SIGKILL, and waits for init to start another.
    pub fn kill_agent(&self, host: &str) {
        let killed =
            eventually("an agent is killed", || self.sh(host, "p=$(cat /run/lab/agent.pid); kill -9 $p; echo $p"));
        eventually("the agent is back", || self.sh(host, &format!("p=$(cat /run/lab/agent.pid); [ $p -gt {killed} ]")));
    }

    /// Prints what would explain a failure.
    pub fn print_logs(&self) {
        let Ok(lab) = Lab::open(&self.dir) else { return };
        let logs =
            ["var/log/agent.log", "var/log/formwork/agent.log", "var/log/formwork/server.log", "var/log/kernel.log"];
        let of_hosts = self.hosts().into_iter().flat_map(|host| logs.map(|log| lab.root(&host).join(log)));
        for path in of_hosts.chain([self.dir.join("server/console.log")]).filter(|path| path.exists()) {
            let log = fs::read_to_string(&path).unwrap_or_default();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- {}\n{}", path.display(), lines[lines.len().saturating_sub(25)..].join("\n"));
        }
        eprintln!("--- cluster\n{}", self.formwork("cluster show").unwrap_or_else(|said| said));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_logs();
            if env::var_os("FORMWORK_KEEP_LAB").is_some() {
                return eprintln!("The lab is kept in {}.", self.dir.display());
            }
        }
        let down = run(&mut self.lab_command("down"));
        assert!(down.is_ok() || thread::panicking(), "{down:?}");
    }
}

fn split(words: &str) -> Vec<String> {
    shlex::split(words).unwrap()
}

/// One of an object's `status.conditions`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
