//! From a `HOST:PORT` to the addresses at which to listen and to call.
//!
//! A name need not mean the same everywhere. Debian maps a host's own name to 127.0.1.1, and a name
//! may stand for a proxy, while other hosts reach this one under it all the same.

use std::fmt;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use anyhow::{Context, Result, ensure};

/// A host's name or address, and a port.
pub struct Endpoint {
    host: String,
    pub(crate) port: u16,
}

impl Endpoint {
    /// Reads `HOST:PORT`, without looking the host up.
    pub fn parse(text: &str) -> Result<Self> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.with_context(|| format!("{text:?} is not HOST:PORT"))?;
        Ok(Self { host: host.to_owned(), port })
    }

    /// Looks the host up anew. IPv4 comes first, so that resolvers' orders make no difference.
    pub(crate) fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let unknown = || format!("cannot find the address of {self}");
        let mut addresses: Vec<_> = self.to_string().to_socket_addrs().with_context(unknown)?.collect();
        ensure!(!addresses.is_empty(), unknown());
        addresses.sort_by_key(SocketAddr::is_ipv6);
        Ok(addresses)
    }

    /// Where to listen so that other hosts get through: at the host's address, or on every interface
    /// if it is a name that leads to none of them from here.
    pub fn listening_address(&self) -> Result<SocketAddr> {
        let addresses = self.addresses()?;
        if self.literal().is_some() || self.means_loopback() {
            return Ok(addresses[0]);
        }
        let outward = addresses.iter().find(|address| !address.ip().is_loopback() && is_own(address.ip()));
        Ok(outward.copied().unwrap_or(SocketAddr::new(any_like(addresses[0].ip()), self.port)))
    }

    /// Whether this is loopback on every host.
    pub(crate) fn means_loopback(&self) -> bool {
        let name = self.host.trim_end_matches('.').to_ascii_lowercase();
        let first_label = name.split('.').next().unwrap_or_default();
        self.literal().is_some_and(|address| address.is_loopback())
            || ["localhost", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback"]
                .contains(&first_label)
            || name.ends_with(".localhost")
    }

    fn literal(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// This host's address on the way to `peer`. Connecting a UDP socket sends nothing, but has the
/// system choose a route.
pub(crate) fn address_towards(peer: SocketAddr) -> Result<IpAddr> {
    let route = || {
        let socket = UdpSocket::bind((any_like(peer.ip()), 0))?;
        socket.connect(peer)?;
        socket.local_addr()
    };
    Ok(route().with_context(|| format!("there is no route to {}", peer.ip()))?.ip())
}

/// The address at which this host reaches a listener of its own.
pub(crate) fn from_within(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
        _ => listener,
    }
}

fn is_own(address: IpAddr) -> bool {
    !UdpSocket::bind((address, 0)).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
}

fn any_like(address: IpAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}
