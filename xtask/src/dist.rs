//! `cargo xtask dist`: one tree of files, packed as a tarball for `/usr/local` and as a Debian package for `/usr`.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use formwork_bundle::packages::{output_of, which};

use crate::build_formwork;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Pack this program in place of a new release build
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Where to write the packages
    #[arg(long, value_name = "DIR", default_value = "target/dist")]
    out: PathBuf,
}

fn put(path: PathBuf, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(&path, content)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}

fn stage(program: &Path, prefix: &Path) -> Result<()> {
    put(prefix.join("bin/formwork"), fs::read(program)?, 0o755)?;
    for unit in ["formwork-server.service", "formwork-agent.service"] {
        put(prefix.join("lib/systemd/system").join(unit), fs::read(Path::new("packaging").join(unit))?, 0o644)?;
    }
    for (shell, path) in [
        ("bash", "bash-completion/completions/formwork"),
        ("zsh", "zsh/vendor-completions/_formwork"),
        ("fish", "fish/vendor_completions.d/formwork.fish"),
    ] {
        put(prefix.join("share").join(path), output_of(Command::new(program).args(["completions", shell]))?, 0o644)?;
    }
    let manual = output_of(Command::new("find").args([
        "README.md",
        "ARCHITECTURE.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "SECURITY.md",
        "LICENSE",
        "docs",
        "examples",
        "-type",
        "f",
    ]))?;
    manual.lines().try_for_each(|file| put(prefix.join("share/doc/formwork").join(file), fs::read(file)?, 0o644))
}

/// The newest version of glibc that the program names a symbol of.
fn glibc_needed(program: &Path) -> Result<String> {
    let named = output_of(Command::new("grep").env("LC_ALL", "C").args(["-aoE", r"GLIBC_2\.[0-9]+"]).arg(program))?;
    let newest = named.lines().filter_map(|name| name.strip_prefix("GLIBC_2.")?.parse::<u32>().ok()).max();
    Ok(format!("2.{}", newest.context("the program does not use glibc")?))
}

fn debian(program: &Path, root: &Path, out: &Path) -> Result<PathBuf> {
    let architecture = output_of(Command::new("dpkg").arg("--print-architecture"))?.trim().to_owned();
    let size = output_of(Command::new("du").args(["--summarize", "-k", "--apparent-size"]).arg(root))?;
    let control = fs::read_to_string("packaging/debian/control")?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@KIB@", size.split_whitespace().next().unwrap_or_default())
        .replace("@GLIBC@", &glibc_needed(program)?);
    put(root.join("DEBIAN/control"), control, 0o644)?;
    for script in ["postinst", "prerm"] {
        put(root.join("DEBIAN").join(script), fs::read(Path::new("packaging/debian").join(script))?, 0o755)?;
    }
    output_of(Command::new("chmod").args(["-R", "a+rX,go-w,g-s"]).arg(root))?;
    let package = out.join(format!("formwork_{VERSION}_{architecture}.deb"));
    output_of(
        Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).arg(root).arg(&package),
    )?;
    Ok(package)
}

pub fn run(Args { program, out }: Args) -> Result<()> {
    let program = std::path::absolute(program.map_or_else(|| build_formwork("release"), Ok)?)?;
    let root = out.join("staged");
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    stage(&program, &root.join("usr")).with_context(|| format!("cannot gather {} and its files", program.display()))?;

    let name = format!("formwork-{VERSION}-{}-linux", env::consts::ARCH);
    let mut packages = vec![out.join(format!("{name}.tar.gz"))];
    let mut tar = Command::new("tar");
    tar.args([
        "--create",
        "--gzip",
        "--sort=name",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--mode=a+rX,go-w,g-s",
    ]);
    output_of(
        tar.arg(format!("--transform=s/^usr/{name}/")).arg("--file").arg(&packages[0]).arg("-C").arg(&root).arg("usr"),
    )?;
    match which("dpkg-deb") {
        Some(_) => packages.push(debian(&program, &root, &out)?),
        None => eprintln!("No .deb is made: this machine has no dpkg-deb."),
    }
    fs::remove_dir_all(root)?;

    let names = packages.iter().filter_map(|package| package.file_name());
    fs::write(out.join("SHA256SUMS"), output_of(Command::new("sha256sum").args(names).current_dir(&out))?)?;
    packages.iter().for_each(|package| println!("{}", package.display()));
    Ok(())
}
