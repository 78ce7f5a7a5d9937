//! The verdicts and the packet rules, held against a plain reading of the objects.

mod cases;
mod generate;
mod packets;
mod plain;
mod world;

use formwork_network_policy::{Connection, Protocol};
use proptest::prelude::*;

use crate::world::World;

proptest! {
    #![proptest_config(ProptestConfig::with_cases(150))]

    #[test]
    fn verdicts_and_rules_agree_with_a_plain_evaluator(world in generate::world()) {
        let world: World = world;
        let nodes = packets::Nodes::of(&world);
        for ipv4 in [true, false] {
            let mut addresses = world.addresses();
            addresses.retain(|address| address.is_ipv4() == ipv4);
            for &from in &addresses {
                for &to in &addresses {
                    for (protocol, port) in [(Protocol::Tcp, 80), (Protocol::Tcp, 81), (Protocol::Udp, 82), (Protocol::Sctp, 80)] {
                        let connection = Connection { from, to, protocol, port };
                        let expected = plain::allows(&world, connection);
                        prop_assert_eq!(world.judge(connection).is_allowed(), expected, "verdict of {:?}", connection);
                        prop_assert_eq!(nodes.pass(connection), expected, "rules for {:?}", connection);
                    }
                }
            }
        }
    }
}
