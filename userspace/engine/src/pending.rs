//! Connections that have yet to prove anything. When there are too many, the address with the most loses its oldest, so
//! idle connections from one place can't keep anyone out.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::{Arc, Mutex, Weak};

use wirepace_datapath::lock;

pub struct PendingConnections {
    most: usize,
    /// Oldest first.
    waiting: Mutex<Vec<(IpAddr, Weak<TcpStream>)>>,
}

/// A connection counts as pending until this is dropped.
pub struct PendingConnection(#[expect(dead_code, reason = "it is only held")] Arc<TcpStream>);

impl PendingConnections {
    pub fn new(most: usize) -> Self {
        Self { most, waiting: Mutex::default() }
    }

    pub fn add(&self, stream: &TcpStream) -> io::Result<PendingConnection> {
        let (peer, connection) = (stream.peer_addr()?.ip(), Arc::new(stream.try_clone()?));
        let mut waiting = lock(&self.waiting);
        waiting.retain(|(_, connection)| connection.strong_count() > 0);
        if waiting.len() >= self.most {
            let mut per_address: HashMap<IpAddr, usize> = HashMap::new();
            waiting.iter().for_each(|(address, _)| *per_address.entry(*address).or_default() += 1);
            let oldest = (0..waiting.len()).rev().max_by_key(|index| per_address[&waiting[*index].0]);
            let evicted = oldest.and_then(|index| waiting.remove(index).1.upgrade());
            // It fails only if the connection has already gone.
            let _ = evicted.map(|stream| stream.shutdown(Shutdown::Both));
        }
        waiting.push((peer, Arc::downgrade(&connection)));
        Ok(PendingConnection(connection))
    }
}
