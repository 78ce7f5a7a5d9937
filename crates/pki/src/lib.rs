//! Certificate authorities and the certificates they issue, for the server and for nodes.
//!
//! Keys are ECDSA P-256 and everything travels as PEM. Callers hand in the time. A certificate says only what its
//! [`Profile`] says: of a signing request, nothing but the public key is used.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm, SigningKey,
};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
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
    /// A further group, which no other certificate has.
    pub own_group: Option<String>,
    pub client: bool,
    /// DNS names and addresses. A certificate that has any is good for serving.
    pub serves: BTreeSet<String>,
}

impl Profile {
    pub fn client(user: impl Into<String>, group: Option<&str>) -> Self {
        Self { user: user.into(), group: group.map(Into::into), client: true, ..Self::default() }
    }

    pub fn server(user: impl Into<String>, names: impl IntoIterator<Item = String>) -> Self {
        Self { user: user.into(), serves: names.into_iter().collect(), ..Self::default() }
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
        let params = authority_params(name, now);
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

    /// A certificate by which whoever trusts this authority trusts `successor` too. Nothing, if this one's own
    /// certificate allows no authority below it.
    pub fn cross_sign(&self, successor: &Self, now: Timestamp) -> Result<Option<String>, Error> {
        let may_delegate = inspect(&self.certificate).is_some_and(|own| own.may_delegate);
        let (Some(issued), true) = (inspect(&successor.certificate), may_delegate) else { return Ok(None) };
        let mut params = authority_params(&issued.profile.user, now);
        params.use_authority_key_identifier_extension = true;
        let signed = params.signed_by(successor.issuer.key(), &self.issuer);
        Ok(Some(signed.map_err(cannot("sign the next certificate authority"))?.pem()))
    }

    /// Check it with [`is_signed_by`].
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.issuer.key().sign(message).map_err(cannot("sign a message"))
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
        if let Some(group) = &profile.own_group {
            // A name holds each kind of part once, so the second organisation goes by its number.
            params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 10]), group);
        }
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

fn authority_params(name: &str, now: Timestamp) -> CertificateParams {
    let mut params = dated(now, AUTHORITY_LIFETIME);
    params.distinguished_name = subject(name, None);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
    params
}

fn certificate_blocks(pem: &str) -> impl Iterator<Item = Pem> {
    Pem::iter_from_buffer(pem.as_bytes()).map_while(Result::ok).filter(|block| block.label == "CERTIFICATE")
}

pub fn share_a_certificate(one: &str, other: &str) -> bool {
    certificate_blocks(one).any(|block| certificate_blocks(other).any(|other| other.contents == block.contents))
}

/// Whether one of the authorities whose certificates are in `pem` has signed the message.
pub fn is_signed_by(pem: &str, message: &[u8], signature: &[u8]) -> bool {
    certificate_blocks(pem).any(|block| {
        block.parse_x509().is_ok_and(|certificate| {
            let key = &certificate.public_key().subject_public_key.data;
            UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key).verify(message, signature).is_ok()
        })
    })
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
    /// The name of the authority that has signed it.
    pub issuer: String,
    /// Whether it is an authority's, and allows others below it.
    pub may_delegate: bool,
}

/// Reads the first certificate in `pem`.
pub fn inspect(pem: &str) -> Option<Issued> {
    let block = certificate_blocks(pem).next()?;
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
    let mut groups = subject.iter_organization().filter_map(|group| group.as_str().ok()).map(String::from);
    let constraints = certificate.basic_constraints().ok()?;
    let profile = Profile {
        user: subject.iter_common_name().next()?.as_str().ok()?.to_owned(),
        group: groups.next(),
        own_group: groups.next(),
        client: certificate.extended_key_usage().ok()?.is_some_and(|usage| usage.value.client_auth),
        serves: serves.collect(),
    };
    Some(Issued {
        profile,
        not_before: Timestamp::from_second(certificate.validity().not_before.timestamp()).ok()?,
        not_after: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
        issuer: certificate.issuer().iter_common_name().next()?.as_str().ok()?.to_owned(),
        may_delegate: constraints.is_some_and(|it| it.value.ca && it.value.path_len_constraint.is_none()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_successor_is_signed_under_its_own_name_and_a_message_only_by_its_signer() {
        let [old, new] = ["old", "new"].map(|name| Authority::generate(name, Timestamp::now()).unwrap());
        let crossed = inspect(&old.cross_sign(&new, Timestamp::now()).unwrap().unwrap()).unwrap();
        assert_eq!([crossed.issuer, crossed.profile.user], ["old", "new"]);

        let signature = new.sign(b"text").unwrap();
        assert!(is_signed_by(&[old.certificate(), new.certificate()].concat(), b"text", &signature));
        assert!(!is_signed_by(old.certificate(), b"text", &signature));
        assert!(!is_signed_by(new.certificate(), b"other", &signature));
    }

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
            assert_eq!(
                issued,
                Issued {
                    profile,
                    not_before: NOW - BACKDATING,
                    not_after: NOW + HOUR,
                    issuer: "test".into(),
                    may_delegate: false
                }
            );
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
