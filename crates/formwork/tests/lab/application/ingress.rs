//! The chart's Ingress, through Traefik.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{addresses_of, answers, get, operator_says};
use crate::rig::Rig;

pub fn serves_with_the_secrets_certificate_and_few_rights(rig: &Rig) {
    let vips = rig.open().family().ingress_vips();
    assert_eq!(addresses_of(rig, "ingress web"), vips);
    answers(rig, &format!("--header 'Host: shop.example.com' http://[{}]", vips[1]));
    let certificate = get(rig, "secret web").unwrap()["data"]["tls.crt"].take();
    let path = rig.dir.join("shop.crt");
    fs::write(&path, BASE64_STANDARD.decode(certificate.as_str().unwrap()).unwrap()).unwrap();
    answers(
        rig,
        &format!("--cacert '{}' --resolve shop.example.com:443:{} https://shop.example.com", path.display(), vips[0]),
    );
    operator_says(rig, "ingress", "Traefik serves");

    let status =
        rig.sh(&rig.holder(vips[0]), "cat $(grep -lx traefik /proc/[0-9]*/comm | sed s/comm/status/)").unwrap();
    for line in ["Uid:\t65532", "CapEff:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert!(status.contains(line), "{status}");
    }
    for act in ["create pods", "list pods", "update secrets", "update ingresses"] {
        assert!(
            rig.kubectl(&format!("auth can-i {act} --as system:serviceaccount:formwork-ingress:traefik")).is_err(),
            "{act}"
        );
    }
}
