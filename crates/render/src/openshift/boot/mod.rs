//! What a boot loader is handed: kernel arguments, initrd archives and iPXE scripts.

pub mod archive;
pub mod ipxe;
pub mod kargs;
