//! Processor, memory, firmware and graphics cards.

use std::path::Path;

use formwork_api::agent::inventory::{Boot, Cpu, Gpu, Inventory, Memory, SystemVendor};

use crate::{
    identity::is_placeholder,
    state::{names_in, read_text},
};

pub fn describe(root: &Path) -> Inventory {
    let cpu = cpu(root);
    let tpm_version = match read_text(root.join("sys/class/tpm/tpm0/tpm_version_major")).as_str() {
        "2" => "2.0",
        "1" => "1.2",
        _ => "none",
    };
    Inventory {
        hostname: read_text(root.join("proc/sys/kernel/hostname")).to_ascii_lowercase(),
        system_vendor: Some(vendor(root, &cpu)),
        cpu: Some(cpu),
        memory: Some(memory(root)),
        boot: Some(boot(root)),
        gpus: gpus(root),
        tpm_version: tpm_version.into(),
        ..Inventory::default()
    }
}

/// The values of `name` in a file of `name: value` lines.
fn values<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(move |(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

fn cpu(root: &Path) -> Cpu {
    let info = read_text(root.join("proc/cpuinfo"));
    let first = |names: &[&'static str]| names.iter().find_map(|name| values(&info, name).next()).unwrap_or_default();
    let model_name = first(&["model name", "cpu"]);
    // The current frequency would make every inventory differ from the last.
    let highest = read_text(root.join("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq")).parse::<f64>();
    let current = || (first(&["cpu MHz"]).parse::<f64>().unwrap_or_default() / 100.0).round() * 100.0;
    Cpu {
        count: values(&info, "processor").count() as u32,
        frequency: highest.map_or_else(|_| current(), |kilohertz| kilohertz / 1000.0),
        model_name: model_name.into(),
        architecture: rustix::system::uname().machine().to_string_lossy().into(),
        flags: first(&["flags", "Features"]).split_whitespace().map(Into::into).collect(),
    }
}

/// A host that is itself a container has no more than its root cgroup allows.
pub fn memory(root: &Path) -> Memory {
    let info = read_text(root.join("proc/meminfo"));
    let total = values(&info, "MemTotal").find_map(|value| value.trim_end_matches(" kB").parse::<u64>().ok());
    let limits = ["sys/fs/cgroup/memory.max", "sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits = limits.iter().filter_map(|limit| read_text(root.join(limit)).parse::<u64>().ok());
    let bytes = limits.fold(total.unwrap_or_default().saturating_mul(1024), u64::min);
    Memory { physical_bytes: bytes, usable_bytes: bytes, physical_bytes_method: "meminfo".into() }
}

fn vendor(root: &Path, cpu: &Cpu) -> SystemVendor {
    const HYPERVISORS: &[&str] = &["QEMU", "KVM", "VMware", "VirtualBox", "Virtual Machine", "OpenStack", "Xen", "AHV"];
    let dmi = |name: &str| read_text(root.join("sys/class/dmi/id").join(name));
    let manufacturer = dmi("sys_vendor");
    let product_name = dmi("product_name");
    let named = HYPERVISORS.iter().any(|name| manufacturer.contains(name) || product_name.contains(name));
    SystemVendor {
        is_virtual: named || cpu.flags.iter().any(|flag| flag == "hypervisor"),
        serial_number: ["product_serial", "board_serial"]
            .map(dmi)
            .into_iter()
            .find(|s| !is_placeholder(s))
            .unwrap_or_default(),
        manufacturer,
        product_name,
    }
}

fn boot(root: &Path) -> Boot {
    let efi = root.join("sys/firmware/efi");
    // Four bytes of attributes come before the variable's value.
    let variable = std::fs::read(efi.join("efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"));
    let secure_boot = match (efi.exists(), variable.ok().and_then(|bytes| bytes.get(4).copied())) {
        (false, _) => "NotSupported",
        (true, Some(1)) => "Enabled",
        (true, Some(_)) => "Disabled",
        (true, None) => "Unknown",
    };
    Boot {
        current_boot_mode: if efi.exists() { "uefi" } else { "bios" }.into(),
        secure_boot_state: secure_boot.into(),
        ..Boot::default()
    }
}

/// PCI display controllers and processing accelerators.
fn gpus(root: &Path) -> Vec<Gpu> {
    let devices = root.join("sys/bus/pci/devices");
    let describe = |address: String| {
        let read = |name: &str| read_text(devices.join(&address).join(name)).trim_start_matches("0x").to_owned();
        ["03", "12"].iter().any(|class| read("class").starts_with(class)).then(|| Gpu {
            vendor_id: read("vendor"),
            device_id: read("device"),
            address: address.clone(),
            ..Gpu::default()
        })
    };
    names_in(&devices).into_iter().filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inventory::fake_root;

    #[test]
    fn a_virtual_machine_with_an_unfilled_serial() {
        let core = "processor\t: 0\nmodel name\t: Example CPU\ncpu MHz\t\t: 2394.374\nflags\t\t: fpu hypervisor\n\n";
        let root = fake_root(&[
            ("proc/cpuinfo", &core.repeat(4)),
            ("proc/meminfo", "MemTotal:       16384 kB\nMemFree: 1 kB"),
            ("proc/sys/kernel/hostname", "Node-1"),
            ("sys/class/dmi/id/product_serial", "To be filled by O.E.M."),
            ("sys/class/dmi/id/board_serial", "7XK2LM3"),
            ("sys/fs/cgroup/memory.max", "max"),
            ("sys/bus/pci/devices/0000:01:00.0/class", "0x030200"),
            ("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de"),
            ("sys/bus/pci/devices/0000:02:00.0/class", "0x020000"),
        ]);
        let host = describe(root.path());
        let cpu = host.cpu.unwrap();
        let vendor = host.system_vendor.unwrap();
        assert_eq!((host.hostname.as_str(), cpu.count, cpu.frequency), ("node-1", 4, 2400.0));
        assert_eq!((vendor.serial_number.as_str(), vendor.is_virtual), ("7XK2LM3", true));
        assert_eq!(host.memory.unwrap().physical_bytes, 16 << 20);
        assert_eq!(host.gpus.iter().map(|gpu| gpu.vendor_id.as_str()).collect::<Vec<_>>(), ["10de"]);
    }

    #[test]
    fn a_cgroup_limit_caps_the_memory() {
        for limit in ["sys/fs/cgroup/memory.max", "sys/fs/cgroup/memory/memory.limit_in_bytes"] {
            let root = fake_root(&[("proc/meminfo", "MemTotal: 16384 kB"), (limit, "4096")]);
            assert_eq!(memory(root.path()).usable_bytes, 4096);
        }
    }
}
