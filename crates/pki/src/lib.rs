//! Certificate authorities and the certificates they issue, for the server and for nodes.
//!
//! Keys are ECDSA P-256 and everything travels as PEM. Callers hand in the time. A certificate says only what its
//! [`Profile`] says: of a signing request, nothing but the public key is used.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm,
};
use x509_parser::{extensions::GeneralName, pem::Pem};

pub const AUTHORITY_LIFETIME: SignedDuration = SignedDuration::from_hours(20 * 365 * 24);
/// Certificates start this far in the past, so that a machine whose clock is behind accepts them.
const BACKDATING: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}")]
pub struct Error {
    action: &'static str,
    source: rcgen::Error,
}

fn cannot(action: &'static str) -> impl FnOnce(rcgen::Error) -> Error {
    move |source| Error { action, source }
}

/// Whom a certificate names, and what it may be used for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub user: String,
    pub group: Option<String>,
    pub client: bool,
    /// DNS names and addresses. A certificate that has any is good for serving.
    pub serves: BTreeSet<String>,
}

impl Profile {
    pub fn client(user: impl Into<String>, group: Option<&str>) -> Self {
        Self { user: user.into(), group: group.map(Into::into), client: true, serves: BTreeSet::new() }
    }

    pub fn server(user: impl Into<String>, names: impl IntoIterator<Item = String>) -> Self {
        Self { user: user.into(), group: None, client: false, serves: names.into_iter().collect() }
    }
}

/// A private key.
pub struct Key(KeyPair);

impl Key {
    pub fn generate() -> Result<Self, Error> {
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map(Self).map_err(cannot("generate a key"))
    }

    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        KeyPair::from_pem(pem).map(Self).map_err(cannot("read a key"))
    }

    pub fn pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public_pem(&self) -> String {
        self.0.public_key_pem()
    }

    /// A PKCS #10 request that proves possession of this key.
    pub fn request(&self, user: &str) -> Result<String, Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(user, None);
        params.serialize_request(&self.0).and_then(|request| request.pem()).map_err(cannot("write a signing request"))
    }
}

/// Whose key a certificate is for.
#[derive(Clone, Copy)]
pub enum Holder<'a> {
    Key(&'a Key),
    /// The signer of this PKCS #10 request.
    Request(&'a str),
    Ed25519(&'a [u8]),
}

struct Ed25519<'a>(&'a [u8]);

impl PublicKeyData for Ed25519<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(name: &str, now: Timestamp) -> Result<Self, Error> {
        let Key(key) = Key::generate()?;
        let mut params = dated(now, AUTHORITY_LIFETIME);
        params.distinguished_name = subject(name, None);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key).map_err(cannot("create a certificate authority"))?.pem();
        Ok(Self { certificate, issuer: Issuer::new(params, key) })
    }

    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(certificate, Key::from_pem(key)?.0);
        Ok(Self { certificate: certificate.into(), issuer: issuer.map_err(cannot("read a certificate authority"))? })
    }

    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub fn issue(
        &self,
        profile: &Profile,
        holder: Holder<'_>,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<String, Error> {
        let names: Vec<String> = profile.serves.iter().cloned().collect();
        let mut params = dated(now, lifetime);
        params.subject_alt_names =
            CertificateParams::new(names).map_err(cannot("put a name in a certificate"))?.subject_alt_names;
        params.distinguished_name = subject(&profile.user, profile.group.as_deref());
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages.extend(profile.client.then_some(ExtendedKeyUsagePurpose::ClientAuth));
        params.extended_key_usages.extend((!profile.serves.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
        let issued = match holder {
            Holder::Key(key) => params.signed_by(&key.0, &self.issuer),
            Holder::Ed25519(key) => params.signed_by(&Ed25519(key), &self.issuer),
            Holder::Request(pem) => {
                let request =
                    CertificateSigningRequestParams::from_pem(pem).map_err(cannot("read a signing request"))?;
                params.signed_by(&request.public_key, &self.issuer)
            }
        };
        Ok(issued.map_err(cannot("sign a certificate"))?.pem())
    }
}

fn subject(user: &str, group: Option<&str>) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    if let Some(group) = group {
        name.push(DnType::OrganizationName, group);
    }
    name.push(DnType::CommonName, user);
    name
}

fn dated(now: Timestamp, lifetime: SignedDuration) -> CertificateParams {
    let at = |offset: SignedDuration| {
        let latest = Timestamp::MAX.as_second();
        let seconds = now.as_second().saturating_add(offset.as_secs()).clamp(0, latest);
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds.unsigned_abs())
    };
    let mut params = CertificateParams::default();
    params.not_before = at(-BACKDATING);
    params.not_after = at(lifetime);
    params
}

/// What a certificate says. Its signature has not been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Issued {
    pub profile: Profile,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

/// Reads the first certificate in `pem`.
pub fn inspect(pem: &str) -> Option<Issued> {
    let block = Pem::iter_from_buffer(pem.as_bytes()).map_while(Result::ok).find(|pem| pem.label == "CERTIFICATE")?;
    let certificate = block.parse_x509().ok()?;
    let subject = certificate.subject();
    let names = certificate.subject_alternative_name().ok()?;
    let serves = names.iter().flat_map(|names| &names.value.general_names).filter_map(|name| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|address| address.to_string())
        }
        _ => None,
    });
    let profile = Profile {
        user: subject.iter_common_name().next()?.as_str().ok()?.to_owned(),
        group: subject.iter_organization().next().and_then(|group| group.as_str().ok()).map(Into::into),
        client: certificate.extended_key_usage().ok()?.is_some_and(|usage| usage.value.client_auth),
        serves: serves.collect(),
    };
    Some(Issued {
        profile,
        not_before: Timestamp::from_second(certificate.validity().not_before.timestamp()).ok()?,
        not_after: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
    const HOUR: SignedDuration = SignedDuration::from_hours(1);

    #[test]
    fn a_certificate_reads_back_as_its_profile() {
        let made = Authority::generate("test", NOW).unwrap();
        let authority = Authority::from_pem(made.certificate(), &made.key_pem()).unwrap();
        let key = Key::generate().unwrap();
        let server = Profile::server("etcd", ["localhost", "192.0.2.1", "2001:db8::1"].map(String::from));
        for profile in [server, Profile::client("system:node:a", Some("system:nodes"))] {
            let pem = authority.issue(&profile, Holder::Key(&key), NOW, HOUR).unwrap();
            let issued = inspect(&(key.pem() + &pem)).unwrap();
            assert_eq!(issued, Issued { profile, not_before: NOW - BACKDATING, not_after: NOW + HOUR });
        }
    }

    #[test]
    fn a_request_cannot_choose_its_own_name() {
        let authority = Authority::generate("test", NOW).unwrap();
        let request = Key::generate().unwrap().request("kubernetes-admin").unwrap();
        let profile = Profile::client("system:kube-proxy", None);
        let pem = authority.issue(&profile, Holder::Request(&request), NOW, HOUR).unwrap();
        assert_eq!(inspect(&pem).unwrap().profile, profile);
        assert!(authority.issue(&profile, Holder::Request("not a request"), NOW, HOUR).is_err());
    }

    #[test]
    fn text_without_a_certificate_reads_as_none() {
        assert_eq!(inspect(""), None);
        assert_eq!(inspect(&Key::generate().unwrap().pem()), None);
        assert_eq!(inspect("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"), None);
    }
}
