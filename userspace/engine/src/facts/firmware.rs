//! How often the firmware has taken the CPUs from the kernel.

use std::path::Path;
use std::sync::OnceLock;

use wirepace_sys::pmu::{Counter, Pmu};

/// System management interrupts since the first call, which needs `CAP_PERFMON`. Only Intel's CPUs count them.
pub fn firmware_interrupts() -> Option<u64> {
    static COUNTER: OnceLock<Option<Counter>> = OnceLock::new();
    let open = || {
        let pmu = Pmu::named(Path::new("/sys"), "msr");
        // Each one stops every CPU, so any CPU's count will do.
        let counter = Counter::open(pmu.encode(&pmu.text("events/smi")?)?, 0).ok()?;
        counter.set_enabled(true).ok().map(|()| counter)
    };
    COUNTER.get_or_init(open).as_ref()?.read().ok().map(|reading| reading.count)
}
