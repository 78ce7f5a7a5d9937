//! Nodes for unit tests.

use std::path::Path;

use formwork_api::node::spec::{AuthorityPem, NodeSpec};
use formwork_pki::{Authority, Key};

use super::{Node, host::Host, spec_file};
use crate::{record::testing::first_release, state::StateDir};

/// Node `number` of a dual-stack cluster of three control-plane nodes and a worker, behind a proxy.
pub fn spec(number: u8) -> NodeSpec {
    let authority = |name: &str| {
        let made = Authority::generate(name, jiff::Timestamp::now()).unwrap();
        AuthorityPem { certificate: made.certificate().into(), key: made.key_pem() }
    };
    let mut spec = spec_file::load(&first_release(), spec_file::FILE).unwrap().unwrap();
    spec.name = format!("node-{number}");
    let secrets = &mut spec.control_plane.as_mut().unwrap().secrets;
    secrets.cluster_ca = authority("cluster");
    secrets.etcd_ca = authority("etcd");
    secrets.front_proxy_ca = authority("front proxy");
    secrets.service_account_key = Key::generate().unwrap().pem();
    spec.ca_certificate = secrets.cluster_ca.certificate.clone();
    if number > 3 {
        spec.control_plane = None;
    }
    spec
}

pub fn node(number: u8, state: &Path) -> Node {
    Node::new(spec(number), StateDir::new(state).unwrap(), Host::default()).unwrap()
}
