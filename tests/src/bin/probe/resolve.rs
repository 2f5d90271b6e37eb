//! Looks names up at full speed, and connects with as little as possible in between.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::SocketAddr;

use enforcer_tests::dns::{RecordType, query};
use socket2::{Domain, Socket, Type};

use crate::calls::{errno, with_timeouts};

pub fn resolve(
    server: SocketAddr,
    names: &[String],
    port: Option<u16>,
) -> io::Result<BTreeMap<i32, u32>> {
    let mut asking = with_timeouts(Socket::new(Domain::for_address(server), Type::DGRAM, None)?)?;
    asking.connect(&server.into())?;
    let (mut tally, mut buffer) = (BTreeMap::new(), [0; 512]);
    for (name, id) in names.iter().zip((0..=u16::MAX).cycle()) {
        let ready = with_timeouts(Socket::new(Domain::IPV4, Type::STREAM, None)?)?;
        asking.send(&query(id, name, RecordType::A))?;
        let length = asking.read(&mut buffer)?;
        // With one A record and no EDNS, the address comes last. Parsing would take too long.
        let address = match &buffer[..length] {
            &[.., 0, 4, a, b, c, d] => [a, b, c, d],
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let connect = |port| ready.connect(&SocketAddr::from((address, port)).into());
        let failure = port.and_then(|port| connect(port).err());
        *tally.entry(failure.as_ref().map_or(0, errno)).or_default() += 1;
    }
    Ok(tally)
}
