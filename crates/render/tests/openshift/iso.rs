//! Images are read back by xorriso and cpio, which share no code with the overlay.

use std::{fs, io::Cursor, path::PathBuf, sync::LazyLock};

use formwork_render::openshift::{
    boot::archive::{self, Archive},
    iso::{Additions, Artifact, BaseImage, Piece, Plan},
};
use proptest::prelude::*;
use tempfile::TempDir;

use super::tools::{run, scratch};

const CONFIG: &str = r#"{"ignition":{"version":"3.1.0"}}"#;
const ROOTFS_URL: &str = "http://192.0.2.1/boot-artifacts/rootfs?arch=x86_64&version=4.18";
const MENUS: [&str; 2] = ["EFI/redhat/grub.cfg", "isolinux/isolinux.cfg"];

static BASE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = scratch();
    run(folder.path(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/images/make-base-iso"), &["base.iso", "6"]);
    fs::read(folder.path().join("base.iso")).unwrap()
});

fn base() -> BaseImage {
    BaseImage::read(&mut Cursor::new(&*BASE)).unwrap()
}

fn additions() -> Additions {
    let mut ramdisk = Archive::default();
    ramdisk.file("/etc/deep/note", 0o600, "hello");
    Additions {
        ignition: archive::of_ignition(CONFIG.as_bytes()).into(),
        ramdisk: ramdisk.pack().into(),
        kernel_arguments: vec!["console=ttyS0".into(), "a=$(id);b".into()],
    }
}

fn bytes_of(plan: &Plan) -> Vec<u8> {
    let piece = |piece: &Piece| match piece {
        Piece::Base(range) => BASE[range.start as usize..range.end as usize].to_vec(),
        Piece::Bytes(bytes) => bytes.to_vec(),
        Piece::Zeros(count) => vec![0; *count as usize],
    };
    plan.pieces().iter().map(piece).collect::<Vec<_>>().concat()
}

struct Unpacked(TempDir);

impl Unpacked {
    /// `names` picks the directory tree: `any` for Rock Ridge, `norock` for Joliet.
    fn of(image: &[u8], names: &str) -> Self {
        let folder = scratch();
        fs::write(folder.path().join("image.iso"), image).unwrap();
        let joliet = if names == "norock" { "-read_fs norock" } else { "" };
        let command = format!("xorriso -return_with WARNING 32 {joliet} -osirrox on -indev image.iso -extract / tree");
        run(folder.path(), "sh", &["-c", &format!("{command} && chmod -R u+w tree")]);
        Self(folder)
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join("tree").join(path)
    }

    fn bytes(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap()
    }

    fn text(&self, path: &str) -> String {
        String::from_utf8(self.bytes(path)).unwrap()
    }

    fn archived(&self, archive: &str, path: &str) -> String {
        run(self.0.path(), "sh", &["-c", &format!("gzip -dc tree/{archive} | cpio --quiet -i --to-stdout {path}")])
    }

    fn boot_report(&self) -> String {
        let arguments = ["-indev", "image.iso", "-report_el_torito", "plain", "-report_system_area", "plain"];
        run(self.0.path(), "xorriso", &arguments)
    }
}

#[test]
#[ignore = "needs xorriso and ISOLINUX"]
fn a_full_iso_keeps_its_length_and_gains_the_config_and_arguments() {
    let image = bytes_of(&base().full_iso(&additions()).unwrap());
    assert_eq!(image.len(), BASE.len());
    let (unpacked, original) = (Unpacked::of(&image, "any"), Unpacked::of(&BASE, "any"));
    assert_eq!(unpacked.archived("images/ignition.img", "config.ign"), CONFIG);
    assert!(unpacked.text(MENUS[0]).contains("ignition.platform.id=metal console=ttyS0 'a=$(id);b'\n#"));
    assert!(unpacked.text(MENUS[1]).contains("ignition.platform.id=metal console=ttyS0 a=$(id);b\n#"));
    assert!(unpacked.bytes("images/pxeboot/rootfs.img") == original.bytes("images/pxeboot/rootfs.img"));
}

#[test]
#[ignore = "needs xorriso and ISOLINUX"]
fn a_minimal_iso_swaps_the_root_file_system_for_a_ramdisk_and_a_url() {
    let image = bytes_of(&base().minimal_iso(&additions(), ROOTFS_URL).unwrap());
    assert!(image.len() <= BASE.len() - (4 << 20));
    let original = Unpacked::of(&BASE, "any");
    for names in ["any", "norock"] {
        let unpacked = Unpacked::of(&image, names);
        assert!(!unpacked.path("images/pxeboot/rootfs.img").exists());
        for moved in ["images/pxeboot/vmlinuz", "images/pxeboot/initrd.img", "isolinux/ldlinux.c32"] {
            assert!(unpacked.bytes(moved) == original.bytes(moved), "{moved}");
        }
        assert_eq!(unpacked.archived("images/ignition.img", "config.ign"), CONFIG);
        assert_eq!(unpacked.archived("images/assisted_installer_custom.img", "etc/deep/note"), "hello");

        let index: serde_json::Value = serde_json::from_str(&unpacked.text("coreos/kargs.json")).unwrap();
        let defaults =
            format!("rw ignition.firstboot ignition.platform.id=metal coreos.live.rootfs_url=\"{ROOTFS_URL}\"");
        assert_eq!(index["default"], defaults);
        for (n, (menu, separator)) in MENUS.into_iter().zip([' ', ',']).enumerate() {
            let text = unpacked.text(menu);
            assert!(text.contains(&format!("/images/ignition.img{separator}/images/assisted_installer_custom.img")));
            let area = &text[index["files"][n]["offset"].as_u64().unwrap() as usize..];
            assert!(area.starts_with(&format!("{defaults} console=ttyS0 ")), "{area}");
            assert!(area[index["size"].as_u64().unwrap() as usize..].starts_with("# COREOS_KARG_EMBED_AREA"));
        }
    }
}

#[test]
#[ignore = "needs xorriso and ISOLINUX"]
fn firmware_still_finds_the_loaders_of_a_minimal_iso() {
    let image = bytes_of(&base().minimal_iso(&additions(), ROOTFS_URL).unwrap());
    let report = Unpacked::of(&image, "any").boot_report();
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in [
        "El Torito img path : 1 /isolinux/isolinux.bin",
        "El Torito img opts : 1 boot-info-table isohybrid-suitable",
        "El Torito img path : 2 /images/efiboot.img",
        "System area summary: MBR isohybrid cyl-align-on GPT",
        "MBR partition path : 2 /images/efiboot.img",
        "GPT partition path : 2 /images/efiboot.img",
        &format!("0x80 0x00 0 {} ", image.len() / 512),
    ] {
        assert!(words.contains(line), "{line} in\n{report}");
    }
    assert!(!report.contains("problems"), "{report}");
}

#[test]
#[ignore = "needs xorriso and ISOLINUX"]
fn the_pxe_files_are_the_images_own_with_the_archives_appended() {
    let (original, added) = (Unpacked::of(&BASE, "any"), additions());
    assert!(bytes_of(&base().artifact(Artifact::Kernel).unwrap()) == original.bytes("images/pxeboot/vmlinuz"));
    let mut expected = original.bytes("images/pxeboot/initrd.img");
    expected.resize(expected.len().next_multiple_of(4), 0);
    assert!(bytes_of(&base().pxe_initrd(&added).unwrap()) == [&expected[..], &added.ignition, &added.ramdisk].concat());
    assert_eq!(base().artifact(Artifact::InsFile).unwrap_err().0, "the image has no /generic.ins");
}

#[test]
#[ignore = "needs xorriso and ISOLINUX"]
fn what_does_not_fit_is_refused_with_both_sizes() {
    let large = Additions { ignition: vec![1; 300_000].into(), ..additions() };
    assert!(base().full_iso(&large).unwrap_err().0.contains("300000 bytes and the base image has room for 262144"));
    let long = Additions { kernel_arguments: vec!["x".repeat(2000)], ..additions() };
    assert!(base().full_iso(&long).unwrap_err().0.contains("2002 bytes and the base image has room for 1025"));
    assert!(BaseImage::read(&mut Cursor::new(&BASE[..BASE.len() / 2])).unwrap_err().0.contains("cut short"));
}

proptest! {
    #[test]
    #[ignore = "needs xorriso and ISOLINUX"]
    fn a_damaged_image_is_refused_or_served_within_its_bounds(
        damage in prop::collection::vec((prop_oneof![0..41usize, 16..41usize], 0..700usize, any::<u8>()), 1..40),
    ) {
        let mut image = BASE.clone();
        for (sector, at, byte) in damage {
            image[sector * 2048 + at] = byte;
        }
        if let Ok(base) = BaseImage::read(&mut Cursor::new(&image)) {
            let plans = [base.full_iso(&additions()), base.minimal_iso(&additions(), ROOTFS_URL), base.pxe_initrd(&additions())];
            for piece in plans.iter().flatten().flat_map(Plan::pieces) {
                prop_assert!(!matches!(piece, Piece::Base(range) if range.end > image.len() as u64));
            }
        }
    }
}
