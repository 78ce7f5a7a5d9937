//! What hosts find in `/usr` beyond this machine's own programs: Formwork, and the packet filter's tools.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use formwork_bundle::{
    cache,
    packages::{Apt, which},
};

use crate::Lab;

impl Lab {
    /// The lab's own copy of `formwork`, which a rebuild or an upgrade leaves alone.
    pub fn formwork(&self) -> PathBuf {
        self.programs().join("formwork")
    }

    /// The hosts' `/usr/local/bin`, which is also first on the `PATH` of [`crate::OUTSIDE`].
    pub fn programs(&self) -> PathBuf {
        self.dir.join("programs/local/bin")
    }

    pub(crate) fn init_command(&self, name: &str) -> Command {
        let mut command = Command::new(self.formwork());
        command.args(["lab", "init", name, "--dir"]).arg(&self.dir).env_clear();
        command
    }

    pub(crate) fn gather_programs(&self, formwork: &Path) -> Result<()> {
        ensure!(Path::new("/bin").is_symlink(), "a lab needs a machine whose /bin is merged into /usr");
        fs::create_dir_all(self.programs())?;
        // Another program makes the copy: a file that this one had open for writing could be held open by a child
        // that some other thread forks, and would then refuse to run.
        let copied = Command::new("cp").arg("--").arg(formwork).arg(self.formwork()).status()?;
        ensure!(copied.success(), "cannot copy {} into the lab", formwork.display());
        let has = |program: &str| ["/usr/sbin", "/usr/bin"].iter().any(|dir| Path::new(dir).join(program).exists());
        if has("nft") && has("iptables") {
            return Ok(fs::create_dir(self.dir.join("tools"))?);
        }
        ensure!(which("apt-get").is_some(), "a lab's hosts need `nft` and `iptables`: install nftables and iptables");
        let tools = cache::entry("packet-filter", |entry| {
            Apt::own_suite()?.unpack_with_needs(&["nftables", "iptables"], entry)?;
            // Debian leaves these names to update-alternatives.
            for name in ["iptables", "ip6tables"] {
                for verb in ["", "-save", "-restore"] {
                    symlink("xtables-nft-multi", entry.join(format!("usr/sbin/{name}{verb}")))?;
                }
            }
            Ok(())
        });
        Ok(symlink(tools.context("cannot fetch nftables for the lab's hosts")?.join("usr"), self.dir.join("tools"))?)
    }
}
