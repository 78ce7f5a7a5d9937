//! iPXE scripts. iPXE has no quoting, so arguments are checked when they are submitted (see [`super::kargs`]).

const CONSOLES: &str = "console=tty1 console=ttyS1,115200n8";

/// Where a host fetches the three parts of the discovery image.
pub struct BootUrls {
    pub kernel: String,
    pub initrd: String,
    pub rootfs: String,
}

/// Boots the discovery image.
pub fn boot(urls: &BootUrls, arguments: &[String]) -> String {
    let BootUrls { kernel, initrd, rootfs } = urls;
    let own: String = arguments.iter().map(|argument| format!(" {argument}")).collect();
    format!(
        "#!ipxe\n\
         initrd --name initrd {initrd}\n\
         kernel {kernel} initrd=initrd coreos.live.rootfs_url={rootfs} random.trust_cpu=on rd.luks.options=discard \
         ignition.firstboot ignition.platform.id=metal {CONSOLES} coreos.inst.persistent-kargs=\"{CONSOLES}\"{own}\n\
         boot\n"
    )
}

/// Asks again with the host's MAC, so that the server can turn away a host that should boot from its disk.
pub fn chain_with_mac(script_url: &str) -> String {
    format!("#!ipxe\nchain {script_url}&mac=${{net0/mac}}\n")
}
