//! The environment variables that concern only OpenShift.

use std::{fs, path::PathBuf};

use formwork_core::value::{certificates, http_url};
use formwork_render::openshift::{Mirrors, Site};

use super::Variables;

/// Where assisted-service looks for its mirrors and their certificates.
const REGISTRIES_CONF: &str = "/etc/containers/registries.conf";
const REGISTRIES_CA: &str = "/etc/pki/ca-trust/extracted/pem/user-registry-ca-bundle.pem";

pub struct Settings {
    /// Lacks what is known only once the server listens.
    pub site: Site,
    pub image_service: Option<String>,
    pub plain_port: Option<u16>,
    /// An installer, or a folder of `<version>/openshift-install`.
    pub installer: Option<PathBuf>,
    /// Read in place of every release.
    pub substitute_release: Option<String>,
    pub okd_packages: Option<String>,
    pub invoker: String,
    /// For the infra-envs that set none.
    pub discovery_delay_seconds: u32,
}

fn read(path: &str) -> Result<String, String> {
    let bytes = fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    formwork_core::value::saved_text(bytes).ok_or_else(|| format!("{path} is not text: save it as UTF-8"))
}

fn read_certificates(path: &str) -> Result<String, String> {
    Ok(certificates(&read(path)?).map_err(|why| format!("{path} {why}"))? + "\n")
}

impl Settings {
    pub fn read(variables: &mut Variables<'_>) -> Self {
        let site = Site {
            ca: variables.parse("SERVICE_CA_CERT_PATH", read_certificates),
            skip_certificate_check: variables.flag("SKIP_CERT_VERIFICATION").unwrap_or(false),
            agent_start_seconds: variables
                .duration("AGENT_TIMEOUT_START")
                .map_or(600, |time| time.as_secs().unsigned_abs()),
            mirrors: mirrors(variables),
            cipher: variables.text("DISK_ENCRYPTION_CIPHER"),
            ..Site::default()
        };
        let existing = |path: &str| fs::canonicalize(path).map_err(|error| format!("cannot use {path}: {error}"));
        Self {
            site,
            image_service: variables
                .parse("IMAGE_SERVICE_BASE_URL", |text| http_url(text).map(|_| text.trim_end_matches('/').into())),
            plain_port: variables
                .parse("HTTP_LISTEN_PORT", |text| text.parse().map_err(|_| "must be a port number".into())),
            installer: variables.parse("FORMWORK_OPENSHIFT_INSTALL", existing),
            substitute_release: variables.text("OPENSHIFT_INSTALL_RELEASE_IMAGE_MIRROR"),
            okd_packages: variables.text("OKD_RPMS_IMAGE"),
            invoker: variables.text("INSTALL_INVOKER").unwrap_or_else(|| "assisted-installer".into()),
            discovery_delay_seconds: variables
                .parse("NETWORK_DISCOVERY_DELAY_SECONDS", |text| {
                    text.parse().map_err(|_| "must be a number of seconds".into())
                })
                .unwrap_or(0),
        }
    }
}

/// A file that a variable names must be usable. One in the usual place is used if it can be.
fn mirrors(variables: &mut Variables<'_>) -> Option<Mirrors> {
    let parse =
        |path: &str| Mirrors::parse(&read(path)?).map_err(|why| format!("{path} is not a registries.conf: {why}"));
    let named =
        |path: &str| parse(path)?.ok_or_else(|| format!("{path} has no [[registry]] with a [[registry.mirror]]"));
    let mirrors = variables.parse("FORMWORK_REGISTRIES_CONF", named).or_else(|| parse(REGISTRIES_CONF).ok()?)?;
    let certificates =
        variables.parse("FORMWORK_REGISTRIES_CA", read_certificates).or_else(|| read_certificates(REGISTRIES_CA).ok());
    let accept_unsigned = variables.flag("FORCE_INSECURE_POLICY_JSON").unwrap_or(false);
    Some(Mirrors { certificates: certificates.unwrap_or_default(), accept_unsigned, ..mirrors })
}

pub fn is_in_fips_mode() -> bool {
    fs::read("/proc/sys/crypto/fips_enabled").is_ok_and(|flag| flag.starts_with(b"1"))
}
