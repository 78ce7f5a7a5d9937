//! CoreOS live images, and the downloads made from them.
//!
//! [`BaseImage::read`] looks once at the few structures that matter. Every download is then a [`Plan`]: ranges of the
//! base file with a few small replacements between them. That holds for the minimal ISO too, so no image is ever
//! unpacked, remastered or copied.

mod boot_records;
mod minimal;
mod plan;
mod volume;

use std::{
    io::{Read, Seek},
    ops::Range,
};

pub use plan::{Piece, Plan};
use serde_json::Value;
use volume::{Source, Volume};

use super::{Error, boot::kargs};

const ROOTFS: &str = "images/pxeboot/rootfs.img";
const KARGS_INDEX: &str = "coreos/kargs.json";
const KARGS_MARK: &str = "# COREOS_KARG_EMBED_AREA";
const USUAL_MENUS: &[&str] = &[
    "EFI/redhat/grub.cfg",
    "EFI/fedora/grub.cfg",
    "EFI/centos/grub.cfg",
    "boot/grub/grub.cfg",
    "isolinux/isolinux.cfg",
];

formwork_api::words! {
    /// A file of the base image that is served as it is.
    Artifact { Kernel = "kernel", Rootfs = "rootfs", InsFile = "ins-file" }
}

/// What an infra-env adds to a base image.
#[derive(Clone, Debug, Default)]
pub struct Additions {
    /// The archive that holds the Ignition config.
    pub ignition: bytes::Bytes,
    /// The archive that sets up the network in the initrd. May be empty.
    pub ramdisk: bytes::Bytes,
    pub kernel_arguments: Vec<String>,
}

/// A boot loader's configuration.
#[derive(Debug)]
struct Menu {
    path: String,
    offset: u64,
    text: String,
}

#[derive(Debug)]
pub struct BaseImage {
    volume: Volume,
    ignition_area: Range<u64>,
    menus: Vec<Menu>,
    kargs_index: Option<Value>,
    boot_records: boot_records::BootRecords,
    /// s390x only: the address at which the initrd is loaded.
    initrd_address: Option<Vec<u8>>,
}

impl BaseImage {
    pub fn read(source: &mut (impl Read + Seek)) -> Result<Self, Error> {
        let volume = Volume::read(source)?;
        let mut contents = |path: &str| volume.find(path).map(|extent| source.part(extent)).transpose();
        let mut json = |path: &str| -> Result<Option<Value>, Error> {
            let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).ok().filter(Value::is_object);
            let unreadable = || Error(format!("the image's /{path} is damaged"));
            contents(path)?.map(|bytes| parse(bytes).ok_or_else(unreadable)).transpose()
        };
        let ignition_area = ignition_area(&volume, &json("coreos/igninfo.json")?.unwrap_or_default())?;
        let kargs_index = json(KARGS_INDEX)?;
        let initrd_address = contents("images/initrd.addrsize")?.map(|bytes| bytes.into_iter().take(8).collect());

        let listed = kargs_index.as_ref().and_then(|index| index["files"].as_array());
        let paths: Vec<&str> = listed
            .map_or(USUAL_MENUS.to_vec(), |files| files.iter().filter_map(|file| file["path"].as_str()).collect());
        let mut menus = Vec::new();
        for path in paths.into_iter().filter(|path| path.ends_with(".cfg")) {
            let Some(extent) = volume.find(path) else { continue };
            let text = String::from_utf8(source.part(extent.clone())?).map_err(|_| volume::damaged())?;
            menus.push(Menu { path: path.into(), offset: extent.start, text });
        }
        let boot_records = boot_records::BootRecords::read(source, &volume)?;
        Ok(Self { volume, ignition_area, menus, kargs_index, boot_records, initrd_address })
    }

    /// Such as `rhcos-418.94.202410090804-0`.
    pub fn volume_id(&self) -> &str {
        &self.volume.id
    }

    pub fn size(&self) -> u64 {
        self.volume.size
    }

    pub fn full_iso(&self, additions: &Additions) -> Result<Plan, Error> {
        let mut plan = self.with_ignition(additions)?;
        if !additions.kernel_arguments.is_empty() {
            for menu in self.menus()? {
                plan.write(menu.offset, with_arguments(menu, &menu.text, &additions.kernel_arguments)?.as_bytes());
            }
        }
        Ok(plan)
    }

    /// The image's initrd, followed by the infra-env's archives.
    pub fn pxe_initrd(&self, additions: &Additions) -> Result<Plan, Error> {
        let mut plan = Plan::of(Piece::Base(self.file("images/pxeboot/initrd.img")?));
        for archive in [bytes::Bytes::new(), additions.ignition.clone(), additions.ramdisk.clone()] {
            plan.append(archive, 4);
        }
        Ok(plan)
    }

    /// Tells an s390x loader where the PXE initrd goes and how long it is.
    pub fn initrd_addrsize(&self, additions: &Additions) -> Result<Plan, Error> {
        let mut bytes = self.initrd_address.clone().ok_or_else(|| missing("images/initrd.addrsize"))?;
        bytes.extend(self.pxe_initrd(additions)?.size().to_be_bytes());
        Ok(Plan::of(Piece::Bytes(bytes.into())))
    }

    pub fn artifact(&self, artifact: Artifact) -> Result<Plan, Error> {
        let extent = match artifact {
            Artifact::Kernel => self.file("images/pxeboot/kernel.img").or_else(|_| self.file("images/pxeboot/vmlinuz")),
            Artifact::Rootfs => self.file(ROOTFS),
            Artifact::InsFile => self.file("generic.ins"),
        };
        Ok(Plan::of(Piece::Base(extent?)))
    }

    fn file(&self, path: &str) -> Result<Range<u64>, Error> {
        self.volume.find(path).ok_or_else(|| missing(path))
    }

    fn menus(&self) -> Result<&[Menu], Error> {
        match self.menus.is_empty() {
            true => Err(Error("the base image has no GRUB or ISOLINUX menu to put kernel arguments in".into())),
            false => Ok(&self.menus),
        }
    }

    fn with_ignition(&self, additions: &Additions) -> Result<Plan, Error> {
        let size = additions.ignition.len() as u64;
        let room = self.ignition_area.end - self.ignition_area.start;
        if size > room {
            return Err(Error(format!(
                "the Ignition config packs to {size} bytes and the base image has room for {room}: \
                 shorten the override, or have it fetch large files by URL"
            )));
        }
        let mut plan = Plan::of(Piece::Base(0..self.volume.size));
        plan.fill(self.ignition_area.clone(), additions.ignition.clone());
        Ok(plan)
    }
}

fn missing(path: &str) -> Error {
    Error(format!("the image has no /{path}"))
}

/// `info` names a file and, unless both are zero, an offset and a length within it.
fn ignition_area(volume: &Volume, info: &Value) -> Result<Range<u64>, Error> {
    let path = info["file"].as_str().unwrap_or("images/ignition.img");
    let file = volume.find(path).ok_or_else(|| Error(format!("{}: it is not a CoreOS live ISO", missing(path))))?;
    let start = file.start.saturating_add(info["offset"].as_u64().unwrap_or(0));
    let end = info["length"].as_u64().filter(|length| *length > 0).map_or(file.end, |n| start.saturating_add(n));
    if start < end && end <= file.end { Ok(start..end) } else { Err(volume::damaged()) }
}

/// Writes arguments over the padding that follows the kernel's line, so that the text keeps its length.
fn with_arguments(menu: &Menu, text: &str, arguments: &[String]) -> Result<String, Error> {
    let line = kargs::for_menu(&menu.path, arguments) + "\n";
    let area = text.find(KARGS_MARK).and_then(|end| {
        let before = text[..end].trim_end_matches('#');
        before.ends_with('\n').then(|| before.len() - 1..end)
    });
    let area =
        area.ok_or_else(|| Error(format!("the base image's /{} has no room for kernel arguments", menu.path)))?;
    if line.len() > area.len() {
        return Err(Error(format!(
            "the kernel arguments take {} bytes and the base image has room for {}",
            line.len(),
            area.len()
        )));
    }
    Ok([&text[..area.start], &line, &text[area.start + line.len()..]].concat())
}
