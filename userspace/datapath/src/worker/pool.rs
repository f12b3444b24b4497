//! A host's workers, and how flows are shared among them.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use wirepace_core::findings::Error;
use wirepace_core::{Failure, Result};

use super::thread::Worker;
use crate::support::lock;

/// One flow's use of a worker, which counts towards the worker's load for as long as it lives.
#[derive(Clone)]
pub struct Lease {
    pub worker: Arc<Worker>,
    /// Shared by all leases on the worker.
    count: Arc<()>,
}

impl Deref for Lease {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.worker
    }
}

/// Each worker is started when it is first needed, and again if it has died.
#[derive(Default)]
pub struct Pool {
    by_cpu: Mutex<BTreeMap<usize, Lease>>,
}

impl Pool {
    /// A lease on the first of `cpus` whose worker has the fewest.
    pub fn lease(&self, cpus: &[usize]) -> Result<Lease> {
        let mut by_cpu = lock(&self.by_cpu);
        by_cpu.retain(|_, lease| lease.is_alive());
        // The pool's own copy is no flow.
        let flows = |cpu: &usize| by_cpu.get(cpu).map_or(0, |lease| Arc::strong_count(&lease.count) - 1);
        let cpu = cpus
            .iter()
            .copied()
            .min_by_key(flows)
            .ok_or_else(|| Failure::of(Error::Internal { what: "there is no CPU for a worker".into() }))?;
        if let Some(lease) = by_cpu.get(&cpu) {
            return Ok(lease.clone());
        }
        let lease = Lease { worker: Arc::new(Worker::start(cpu)?), count: Arc::default() };
        by_cpu.insert(cpu, lease.clone());
        Ok(lease)
    }
}
