//! Counts the packets of a flow that the kernel discards, by the kernel's reason.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};

use libbpf_rs::btf::Btf;
use libbpf_rs::btf::types::Enum;
use libbpf_rs::{MapCore, MapFlags, MapHandle, Object};
use wirepace_ebpf::tracepoints::Flow;

use super::support::lock;
use crate::program::{io_error, map};

/// A capture's socket loses only its own copy of a packet.
const LOSS_OF_A_COPY: &str = "PACKET_SOCK_ERROR";

pub(super) struct Drops {
    flows: MapHandle,
    /// A walk of its keys would start again if another thread deleted one.
    counts: Mutex<MapHandle>,
    next_flow: AtomicU32,
}

impl Drops {
    pub fn new(object: &Object) -> io::Result<Self> {
        Ok(Self { flows: map(object, "flows")?, counts: Mutex::new(map(object, "drops")?), next_flow: 0.into() })
    }
}

/// The running kernel's name for a reason. Their numbers differ between kernels.
fn reason_name(number: u32) -> String {
    static NAMES: OnceLock<Option<BTreeMap<i64, String>>> = OnceLock::new();
    let read = || {
        let types = Btf::from_vmlinux().ok()?;
        let reasons: Enum<'_> = types.type_by_name("skb_drop_reason")?;
        let names = reasons.iter().filter_map(|reason| {
            Some((reason.value, reason.name?.to_str()?.strip_prefix("SKB_DROP_REASON_")?.to_owned()))
        });
        Some(names.collect())
    };
    let name = NAMES.get_or_init(read).as_ref().and_then(|names| names.get(&number.into()));
    // A module, such as Open vSwitch, has reasons of its own.
    name.cloned().unwrap_or_else(|| format!("{number:#x}"))
}

/// One flow at one end, counted for as long as this lives.
pub struct DropWatch {
    drops: &'static Drops,
    number: [u8; 4],
    keys: [Vec<u8>; 2],
}

impl DropWatch {
    pub(super) fn start(drops: &'static Drops, flow: Flow) -> io::Result<Self> {
        let number = drops.next_flow.fetch_add(1, Ordering::Relaxed).to_ne_bytes();
        let watch = Self { drops, number, keys: flow.keys() };
        watch.keys.iter().try_for_each(|key| drops.flows.update(key, &number, MapFlags::ANY)).map_err(io_error)?;
        Ok(watch)
    }

    fn own_keys(&self, counts: &MapHandle) -> Vec<Vec<u8>> {
        counts.keys().filter(|key| key.starts_with(&self.number)).collect()
    }

    /// Each reason, without the prefix that they all have, and its packets.
    pub fn packets(&self) -> Vec<(String, u64)> {
        let counts = lock(&self.drops.counts);
        let count = |key: Vec<u8>| {
            let packets = counts.lookup(&key, MapFlags::ANY).ok()??;
            Some((reason_name(u32::from_ne_bytes(*key.last_chunk()?)), u64::from_ne_bytes(*packets.first_chunk()?)))
        };
        self.own_keys(&counts).into_iter().filter_map(count).filter(|(reason, _)| reason != LOSS_OF_A_COPY).collect()
    }
}

impl Drop for DropWatch {
    fn drop(&mut self) {
        // Deleting fails only for a key that isn't there.
        self.keys.iter().for_each(|key| drop(self.drops.flows.delete(key)));
        let counts = lock(&self.drops.counts);
        self.own_keys(&counts).iter().for_each(|key| drop(counts.delete(key)));
    }
}
