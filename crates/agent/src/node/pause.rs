//! The image that holds a pod's namespaces open, made from nothing so that no registry is needed.
//!
//! Its one program has the kernel reap its children and then sleeps until it is killed. That takes two system calls,
//! so it is given here as machine code.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::sha256_hex;

pub const IMAGE: &str = "localhost/formwork/pause:1";

const X86_64: &[&[u8]] = &[
    &[0x6a, 0x00],             // push 0          struct sigaction: the mask,
    &[0x6a, 0x00],             // push 0          the restorer,
    &[0x6a, 0x00],             // push 0          the flags,
    &[0x6a, 0x01],             // push 1          and SIG_IGN
    &[0xb8, 13, 0, 0, 0],      // mov eax, 13     rt_sigaction
    &[0xbf, 17, 0, 0, 0],      // mov edi, 17     SIGCHLD
    &[0x48, 0x89, 0xe6],       // mov rsi, rsp
    &[0x31, 0xd2],             // xor edx, edx
    &[0x41, 0xba, 8, 0, 0, 0], // mov r10d, 8     the size of the mask
    &[0x0f, 0x05],             // syscall
    &[0xb8, 34, 0, 0, 0],      // mov eax, 34     pause
    &[0x0f, 0x05],             // syscall
    &[0xeb, 0xf7],             // jmp to the mov
];

const AARCH64: &[u32] = &[
    0xd280_0029, // mov x9, 1
    0xa9bf_7fff, // stp xzr, xzr, [sp, -16]!   struct sigaction: the restorer and the mask,
    0xa9bf_7fe9, // stp x9, xzr, [sp, -16]!    SIG_IGN and the flags
    0xd280_0220, // mov x0, 17                 SIGCHLD
    0x9100_03e1, // mov x1, sp
    0xd280_0002, // mov x2, 0
    0xd280_0103, // mov x3, 8                  the size of the mask
    0xd280_10c8, // mov x8, 134                rt_sigaction
    0xd400_0001, // svc 0
    0xd280_0000, // mov x0, 0
    0xd280_0001, // mov x1, 0
    0xd280_0003, // mov x3, 0
    0xd280_0928, // mov x8, 73                 ppoll, on nothing and for ever
    0xd400_0001, // svc 0
    0x17ff_fffb, // b to the mov of x0
];

/// A static ELF executable, and OCI's name for its architecture.
fn executable(architecture: &str) -> Result<(Vec<u8>, &'static str)> {
    const BASE: u64 = 0x40_0000;
    const HEADERS: u64 = 64 + 2 * 56;
    let (machine, code, name): (u16, Vec<u8>, _) = match architecture {
        "x86_64" => (62, X86_64.concat(), "amd64"),
        "aarch64" => (183, AARCH64.iter().flat_map(|word| word.to_le_bytes()).collect(), "arm64"),
        other => bail!("there is no pause image for {other}"),
    };
    let size = HEADERS + code.len() as u64;
    let mut elf = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    // An executable of ELF version 1; its entry; program headers at 64 and no sections; no flags; the headers' sizes.
    elf.extend([2, machine, 1, 0].map(u16::to_le_bytes).concat());
    elf.extend([BASE + HEADERS, 64, 0].map(u64::to_le_bytes).concat());
    elf.extend([0, 0, 64, 56, 2, 0, 0, 0].map(u16::to_le_bytes).concat());
    // The whole file is loaded, to be read and run. The stack is not executable.
    elf.extend([5 << 32 | 1, 0, BASE, BASE, size, size, 0x1_0000].map(u64::to_le_bytes).concat());
    elf.extend([6 << 32 | 0x6474_e551, 0, 0, 0, 0, 0, 16].map(u64::to_le_bytes).concat());
    Ok(([elf, code].concat(), name))
}

fn tar(files: &[(String, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content.as_slice())?;
    }
    Ok(archive.into_inner()?)
}

/// The image as an OCI archive. It is the same on every node of an architecture.
pub fn archive() -> Result<Vec<u8>> {
    let (program, architecture) = executable(std::env::consts::ARCH)?;
    let mut files = Vec::new();
    let mut blob = |kind: &str, content: Vec<u8>| {
        let digest = sha256_hex(&content);
        let size = content.len();
        files.push((format!("blobs/sha256/{digest}"), content));
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{digest}"), "size": size})
    };
    let bytes = |value: Value| value.to_string().into_bytes();
    let layer = blob("layer.v1.tar", tar(&[("pause".into(), program)])?);
    let config = json!({
        "architecture": architecture,
        "os": "linux",
        "config": {"User": "65535:65535", "Entrypoint": ["/pause"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let config = blob("config.v1+json", bytes(config));
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let mut manifest = blob(
        "manifest.v1+json",
        bytes(json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]})),
    );
    manifest["annotations"] = json!({"io.containerd.image.name": IMAGE});
    files.push(("index.json".into(), bytes(json!({"schemaVersion": 2, "manifests": [manifest]}))));
    files.push(("oci-layout".into(), bytes(json!({"imageLayoutVersion": "1.0.0"}))));
    tar(&files)
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::PermissionsExt, process::Command};

    use super::*;
    use crate::state::read_text;

    #[test]
    fn the_program_ignores_its_children_and_sleeps() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("pause");
        std::fs::write(&path, executable(std::env::consts::ARCH).unwrap().0).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        // Another test's child may hold the file open for a moment, between its fork and its exec.
        let busy = |error: &std::io::Error| error.kind() == std::io::ErrorKind::ExecutableFileBusy;
        let mut attempts = std::iter::repeat_with(|| Command::new(&path).spawn());
        let mut child = attempts.find(|attempt| !attempt.as_ref().is_err_and(busy)).unwrap().unwrap();
        let status = loop {
            assert_eq!(child.try_wait().unwrap(), None);
            let status = read_text(format!("/proc/{}/status", child.id()));
            if status.contains("State:\tS") {
                break status;
            }
        };
        child.kill().unwrap();
        child.wait().unwrap();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:\t")).unwrap();
        assert_ne!(u64::from_str_radix(ignored, 16).unwrap() & 1 << (libc::SIGCHLD - 1), 0);
    }
}
