//! Unpacking Debian and conda-forge packages into a directory, with their own clients, installing nothing.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Finds a program on `PATH` or in the administrator's directories.
pub fn which(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    dirs.map(|dir| dir.join(program)).find(|candidate| candidate.is_file())
}

/// Runs a command for its standard output. Its last words become the error if it fails.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    let lines: Vec<&str> = said.trim().lines().collect();
    let last_lines = lines[lines.len().saturating_sub(12)..].join("\n");
    ensure!(output.status.success(), "{program} failed ({}): {last_lines}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The conda client of this machine, if it has one.
pub fn conda_client() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(which)
}

/// Makes a conda environment at `prefix`, which must not exist, and returns its packages' versions.
pub fn conda(specs: &[impl AsRef<str>], prefix: &Path) -> Result<BTreeMap<String, String>> {
    #[derive(serde::Deserialize)]
    struct Record {
        name: String,
        version: String,
    }
    let client = conda_client().context("conda-forge packages need micromamba, mamba or conda on PATH")?;
    let mut create = Command::new(client);
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    create.arg(prefix).args(specs.iter().map(AsRef::as_ref));
    output_of(create.env("CONDA_PKGS_DIRS", crate::cache::dir().join("conda")))?;
    let records = fs::read_dir(prefix.join("conda-meta"))?.flatten().flat_map(|entry| fs::read(entry.path()));
    Ok(records.flat_map(|bytes| serde_json::from_slice::<Record>(&bytes)).map(|r| (r.name, r.version)).collect())
}

/// A private apt, on this machine's mirror, with package lists of its own.
pub struct Apt {
    state: tempfile::TempDir,
}

impl Apt {
    /// This machine's own suite, whose programs and libraries fit its C library.
    pub fn own_suite() -> Result<Self> {
        Self::new(None)
    }

    /// Debian's unstable suite on any Debian, since its releases keep old versions. Elsewhere, the machine's own.
    pub fn newest_suite() -> Result<Self> {
        Self::new((os_release("ID") == "debian").then_some("sid"))
    }

    fn new(suite: Option<&str>) -> Result<Self> {
        let own = os_release("VERSION_CODENAME");
        let format = ["indextargets", "--no-release-info", "--format", "$(RELEASE) $(COMPONENT) $(REPO_URI)"];
        let targets = output_of(Command::new("apt-get").args(format))?;
        let mirror = targets.lines().find_map(|line| line.strip_prefix(&format!("{own} main ")));
        let mirror = mirror.with_context(|| format!("apt has no source for this machine's suite, {own}"))?;
        let distribution = os_release("ID");
        let components = if distribution == "ubuntu" { "main universe" } else { "main" };
        let keyring = format!("/usr/share/keyrings/{distribution}-archive-keyring.gpg");
        let options = if Path::new(&keyring).exists() { format!("[signed-by={keyring}]") } else { String::new() };

        fs::create_dir_all(crate::cache::dir())?;
        let apt = Self { state: tempfile::TempDir::with_prefix_in("apt-", crate::cache::dir())? };
        let dir = apt.state.path();
        for folder in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(dir.join(folder))?;
        }
        fs::write(
            dir.join("sources.list"),
            format!("deb {options} {mirror} {} {components}\n", suite.unwrap_or(&own)),
        )?;
        // The machine's hooks would refresh its own caches and indexes.
        let hooks = ["APT::Update::Pre-Invoke", "APT::Update::Post-Invoke", "APT::Update::Post-Invoke-Success"];
        let cleared: String = hooks.iter().map(|hook| format!("#clear {hook};\n")).collect();
        fs::write(dir.join("apt.conf"), cleared + "#clear Acquire::IndexTargets::deb::DEP-11;\n")?;
        output_of(apt.command().args(["update", "--error-on=any"]))?;
        Ok(apt)
    }

    fn command(&self) -> Command {
        let dir = self.state.path();
        let mut command = Command::new("apt-get");
        command.current_dir(dir.join("archives")).args(["--quiet", "--yes", "-c"]).arg(dir.join("apt.conf"));
        let places = [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            ("Cache", ""),
            ("Cache::Archives", "archives"),
            ("Log", "none"),
        ];
        for (setting, place) in places {
            command.arg("-o").arg(format!("Dir::{setting}={}", dir.join(place).display()));
        }
        command.args(["-o", "Acquire::Languages=none", "-o", "Acquire::Retries=3", "-o", "Debug::NoLocking=1"]);
        command
    }

    /// The version of the package that [`Self::unpack`] would take, as Debian writes it in the file's name.
    pub fn version_of(&self, package: &str) -> Result<String> {
        // The line is `'URI' NAME_VERSION_ARCHITECTURE.deb SIZE CHECKSUM`.
        let line = output_of(self.command().args(["download", "--print-uris", package]))?;
        let version = line.split_whitespace().nth(1).and_then(|file| file.split('_').nth(1));
        Ok(version.with_context(|| format!("apt names no version of {package}"))?.to_owned())
    }

    /// Unpacks exactly these packages.
    pub fn unpack(self, packages: &[&str], into: &Path) -> Result<()> {
        output_of(self.command().arg("download").args(packages))?;
        self.extract(into)
    }

    /// Unpacks these packages, and those that they need and this machine lacks.
    pub fn unpack_with_needs(self, packages: &[&str], into: &Path) -> Result<()> {
        output_of(self.command().args(["install", "--download-only", "--no-install-recommends"]).args(packages))?;
        self.unpack(packages, into)
    }

    /// Everything lands under `into/usr`, as on a machine with a merged /usr.
    fn extract(&self, into: &Path) -> Result<()> {
        for merged in ["bin", "sbin", "lib"] {
            fs::create_dir_all(into.join("usr").join(merged))?;
            if !into.join(merged).exists() {
                std::os::unix::fs::symlink(format!("usr/{merged}"), into.join(merged))?;
            }
        }
        let archives = fs::read_dir(self.state.path().join("archives"))?.flatten().map(|entry| entry.path());
        for package in archives.filter(|path| path.extension().is_some_and(|extension| extension == "deb")) {
            let tar = package.with_extension("tar");
            output_of(Command::new("dpkg-deb").arg("--fsys-tarfile").arg(&package).stdout(fs::File::create(&tar)?))?;
            let keep_links = ["--extract", "--keep-directory-symlink", "--no-same-owner", "--file"];
            output_of(Command::new("tar").args(keep_links).arg(&tar).arg("--directory").arg(into))?;
        }
        Ok(())
    }
}

/// A value of this machine's /etc/os-release; empty if it has none.
pub fn os_release(key: &str) -> String {
    let text = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    value.unwrap_or_default().trim_matches('"').to_owned()
}
