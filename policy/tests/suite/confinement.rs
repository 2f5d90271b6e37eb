//! The profile that confines a broker, against the broker's own verdicts, over random policies.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use enforcer_common::{Class, Destination, Facts, TCP};
use ipnet::IpNet;
use policy::arbitrary::{Case, case};
use policy::{
    HostJudge, HostPolicy, HostRule, HostVerdict, Hosts, Mode, Network, Profile, Site,
    Surroundings, Wire, address_host, compile, confinement,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use url::Host;

use crate::agreement::runner;
use crate::{valid, with_profile};

/// A case, and entries of `allow_hosts` whose ports and networks are near its destinations.
fn case_with_host_rules() -> impl Strategy<Value = (Case, Vec<String>)> {
    let network =
        (any::<Index>(), any::<u8>(), proptest::option::weighted(0.3, select(Class::ALL)));
    let rule = (any::<Index>(), proptest::bool::weighted(0.2), vec(network, 0..3));
    (case(), vec(rule, 1..6)).prop_map(|(case, rules)| {
        let near = |index: Index| index.get(&case.destinations).socket_address();
        let rules = rules.into_iter().enumerate().map(|(number, (index, is_address, networks))| {
            let networks = networks.into_iter().map(|(index, length, class)| {
                let whole = IpNet::from(near(index).ip());
                let net = IpNet::new(whole.addr(), length % (whole.max_prefix_len() + 1)).unwrap();
                class.map_or(net.to_string(), |class| class.to_string())
            });
            let to = near(index);
            let hosts = match is_address {
                true => Hosts::Address(to.ip()),
                false => Hosts::Name(format!("n{number}.example")),
            };
            let site = Site::new(hosts, to.port(), Wire::Tcp);
            format!("{{ host = '{site}', networks = {:?} }}", networks.collect::<Vec<_>>())
        });
        let is_valid = |rule: &String| {
            policy::parse(format!("{}profiles.p.allow_hosts = {rule}", case.text).as_bytes())
                .is_ok()
        };
        let rules = rules.filter(is_valid).collect();
        (case, rules)
    })
}

/// Whether the broker would connect there for some host.
fn would_dial(judge: &HostJudge, address: IpAddr, port: u16, own: &[IpAddr]) -> bool {
    let names = (0..7).map(|number| Host::Domain(format!("n{number}.example")));
    names.chain([address_host(address)]).any(|host| {
        let networks: Vec<_> = match judge.connection((&host, port), None, own) {
            HostVerdict::Allowed(rules) => rules.into_iter().flat_map(HostRule::opens).collect(),
            HostVerdict::WouldDeny(_) => Vec::new(),
            HostVerdict::AddressRule(_) => return true,
            HostVerdict::Denied(_) => return false,
        };
        judge.address(address, &networks, own).is_ok()
    })
}

#[test]
fn a_broker_reaches_all_that_it_would_dial_and_no_other_prohibited_address() {
    let seen = RefCell::new(BTreeSet::new());
    let cases = (case_with_host_rules(), proptest::bool::weighted(0.2), any::<bool>());
    let result = runner(500).run(&cases, |((case, rules), learns, is_own)| {
        let mut policy =
            valid(&format!("{}profiles.p.allow_hosts = [{}]", case.text, rules.join(",")));
        policy.profiles[0].mode = if learns { Mode::Learn } else { Mode::Enforce };
        let Some(hosts) = HostPolicy::of(&policy, &policy.profiles[0]) else {
            return Ok(());
        };
        let own = Vec::from_iter(is_own.then_some(IpAddr::from(case.destinations[0].address)));
        let around = Surroundings { host: own.clone(), ..Surroundings::default() };
        let confined = confinement("p", &[&hosts], &around);
        let table = compile(&confined, &confined.profiles[0]).unwrap();
        let address_rules = Profile { allow: hosts.allow.clone(), ..Profile::new("p") };
        let address_rules = compile(&policy, &address_rules).unwrap();
        let ports: Vec<_> = hosts.rules.iter().map(|rule| rule.host.port).collect();
        let judge = HostJudge::new(hosts).unwrap();

        for probe in &case.destinations {
            let asked = probe.socket_address();
            for port in ports.iter().copied().chain([asked.port()]).filter(|port| *port != 0) {
                let to = Destination::of((asked.ip(), port).into(), TCP);
                let decision = table.judge(&to, Facts::default(), &own);
                let (passes, class) = (decision.reason.allows(), decision.class);
                let dials = would_dial(&judge, asked.ip(), port, &own);
                let place = format!("{} ({class})", to.socket_address());
                prop_assert!(passes || !dials, "{place} is closed to the broker");
                if passes && class != Class::PUBLIC {
                    let on_port = judge.policy.rules.iter().filter(|rule| rule.host.port == port);
                    let networks: Vec<_> = on_port.flat_map(HostRule::opens).collect();
                    let by_rule = judge.address(asked.ip(), &networks, &own).is_ok()
                        || address_rules.judge(&to, Facts::default(), &own).reason.allows();
                    prop_assert!(by_rule && !Network::NEVER.contains(&class), "{place} is open");
                }
                seen.borrow_mut().insert((class, passes));
            }
            let allows = table.judge(probe, Facts::default(), &own).reason.allows();
            prop_assert!(probe.protocol == TCP || !allows, "{asked} is open beyond TCP");
        }
        Ok(())
    });
    result.unwrap();

    // The property means little unless the cases reach every class from both sides.
    for &class in Class::ALL {
        let was = |passes| seen.borrow().contains(&(class, passes));
        assert_eq!((was(false), was(true)), (true, !Network::NEVER.contains(&class)), "{class}");
    }
}

#[test]
fn deny_does_not_cut_a_broker_off_from_the_hosts_resolver_and_proxy() {
    let body =
        "allow_hosts = ['a.example']\ndeny = ['10.0.0.0/8']\n[broker]\nupstream = 'http://p:1'";
    let policy = valid(&with_profile(body));
    let hosts = HostPolicy::of(&policy, &policy.profiles[0]).unwrap();
    let [resolvers, proxies] = ["10.0.0.2:53", "10.0.0.3:3128"].map(|at| vec![at.parse().unwrap()]);
    let confined =
        confinement("p", &[&hosts], &Surroundings { resolvers, proxies, host: Vec::new() });
    let table = compile(&confined, &confined.profiles[0]).unwrap();
    let passes = |to: &str| {
        let to = Destination::of(to.parse().unwrap(), TCP);
        table.judge(&to, Facts::default(), &[]).reason.allows()
    };
    assert!(passes("10.0.0.2:53") && passes("10.0.0.3:3128"));
    assert!(!["10.0.0.2:443", "10.0.0.4:53", "8.8.8.8:443"].into_iter().any(passes));
}
