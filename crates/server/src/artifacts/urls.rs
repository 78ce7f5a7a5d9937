//! The URLs of boot files.

use formwork_api::{installer::PREFIX, vocabulary::ImageType};
use formwork_core::{catalog::OsImage, model::InfraEnv};
use formwork_render::openshift::{boot::ipxe::BootUrls, iso::Artifact};
use url::{Url, form_urlencoded::Serializer};

/// What URLs begin with. iPXE's differ from the others when there is a plain port for it.
pub struct Bases {
    pub images: String,
    ipxe_images: String,
    ipxe_scripts: String,
}

impl Bases {
    pub fn new(base_url: &str, image_service: Option<&str>, plain_port: Option<u16>) -> anyhow::Result<Self> {
        let host = Url::parse(base_url)?.host_str().unwrap_or_default().to_owned();
        let ipxe_scripts = plain_port.map_or(base_url.into(), |port| format!("http://{host}:{port}"));
        let ipxe_images = image_service.unwrap_or(&ipxe_scripts).into();
        Ok(Self { images: image_service.unwrap_or(base_url).into(), ipxe_images, ipxe_scripts })
    }

    /// Where a host that booted a minimal ISO fetches the rest.
    pub fn rootfs(&self, image: &OsImage) -> String {
        format!("{}/boot-artifacts/{}?{}", self.images, Artifact::Rootfs, naming(image, None))
    }

    pub fn for_ipxe(&self, env: &InfraEnv, image: &OsImage, token: Option<&str>) -> BootUrls {
        let artifact =
            |artifact: Artifact| format!("{}/boot-artifacts/{artifact}?{}", self.ipxe_images, naming(image, None));
        BootUrls {
            kernel: artifact(Artifact::Kernel),
            rootfs: artifact(Artifact::Rootfs),
            initrd: format!("{}/images/{}/pxe-initrd?{}", self.ipxe_images, env.id, naming(image, token)),
        }
    }

    pub fn script(&self, env: &InfraEnv, query: &[(&str, &str)], token: Option<&str>) -> String {
        file(&self.ipxe_scripts, env, query, token)
    }
}

fn query(pairs: &[(&str, &str)], token: Option<&str>) -> String {
    Serializer::new(String::new()).extend_pairs(pairs).extend_pairs(token.map(|token| ("image_token", token))).finish()
}

fn naming(image: &OsImage, token: Option<&str>) -> String {
    query(
        &[("arch", image.cpu_architecture.canonical().as_str()), ("version", image.openshift_version.as_str())],
        token,
    )
}

pub fn file(base: &str, env: &InfraEnv, pairs: &[(&str, &str)], token: Option<&str>) -> String {
    format!("{base}{PREFIX}/v2/infra-envs/{}/downloads/files?{}", env.id, query(pairs, token))
}

/// The last part of an ISO's path.
pub fn iso_name(kind: ImageType) -> String {
    kind.as_str().replace('-', ".")
}
