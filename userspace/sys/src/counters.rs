//! The host's running totals in `/proc`. One that can't be read is `None`.

use std::collections::BTreeMap;
use std::fs;

/// Time that one CPU has spent, by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuTime {
    pub user_ns: i64,
    pub system_ns: i64,
    pub idle_ns: i64,
    pub irq_ns: i64,
    pub softirq_ns: i64,
    pub steal_ns: i64,
}

pub fn cpu_times() -> Option<BTreeMap<usize, CpuTime>> {
    const TICK_NS: i64 = 10_000_000;
    let cpu = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        let number = fields.next()?.parse().ok()?;
        let ns: Vec<i64> = fields.filter_map(|field| Some(field.parse::<i64>().ok()? * TICK_NS)).collect();
        let [user, nice, system_ns, idle, waiting, irq_ns, softirq_ns, steal_ns] = *ns.first_chunk()?;
        Some((
            number,
            CpuTime { user_ns: user + nice, system_ns, idle_ns: idle + waiting, irq_ns, softirq_ns, steal_ns },
        ))
    };
    Some(fs::read_to_string("/proc/stat").ok()?.lines().filter_map(cpu).collect())
}

/// How long the calling thread has waited for a CPU while it was ready to run.
pub fn run_queue_ns() -> Option<i64> {
    run_queue_ns_in("thread-self")
}

/// The same for any thread of this process.
pub fn run_queue_ns_of(thread_id: u32) -> Option<i64> {
    run_queue_ns_in(&format!("self/task/{thread_id}"))
}

fn run_queue_ns_in(thread: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/{thread}/schedstat")).ok()?.split(' ').nth(1)?.parse().ok()
}

/// How often the given interrupts have fired, on all CPUs.
pub fn interrupts(numbers: &[u32]) -> Option<u64> {
    let fired = |number: &u32| {
        let per_cpu = fs::read_to_string(format!("/sys/kernel/irq/{number}/per_cpu_count")).ok()?;
        per_cpu.trim().split(',').map(|count| count.parse::<u64>().ok()).sum::<Option<u64>>()
    };
    numbers.iter().map(fired).sum::<Option<u64>>().filter(|_| !numbers.is_empty())
}

/// This network namespace's counters of a protocol, such as `Udp` or `Ip`, for one IP version.
fn snmp(protocol: &str, ipv6: bool) -> Option<BTreeMap<String, u64>> {
    let counter = |(name, value): (&str, &str)| Some((name.to_owned(), value.trim().parse().ok()?));
    if ipv6 {
        let table = fs::read_to_string("/proc/thread-self/net/snmp6").ok()?;
        let rows = table.lines().filter_map(|line| line.strip_prefix(protocol)?.strip_prefix('6'));
        return rows.filter_map(|row| row.split_once(char::is_whitespace)).map(counter).collect();
    }
    let table = fs::read_to_string("/proc/thread-self/net/snmp").ok()?;
    let mut rows = table.lines().filter_map(|line| line.strip_prefix(protocol)?.strip_prefix(':'));
    rows.next()?.split_whitespace().zip(rows.next()?.split_whitespace()).map(counter).collect()
}

/// This network namespace's UDP counters, for both IP versions together.
pub fn udp() -> Option<BTreeMap<String, u64>> {
    let mut counters = snmp("Udp", false)?;
    for (name, value) in snmp("Udp", true).unwrap_or_default() {
        *counters.entry(name).or_default() += value;
    }
    Some(counters)
}

/// Packets that IP received and neither delivered nor forwarded. A firewall's drops show in no other counter.
pub fn undelivered(ipv6: bool) -> Option<u64> {
    let ip = snmp("Ip", ipv6)?;
    let forwarded = ip.get(if ipv6 { "OutForwDatagrams" } else { "ForwDatagrams" })?;
    Some(ip.get("InReceives")?.saturating_sub(ip.get("InDelivers")? + forwarded))
}

/// Packets that arrived with a bad IPv4 header or a bad UDP checksum.
pub fn damaged() -> Option<u64> {
    Some(udp()?.get("InCsumErrors")? + snmp("Ip", false)?.get("InHdrErrors")?)
}

/// What the receive softirq did, on all CPUs together.
pub fn softnet() -> Option<BTreeMap<String, u64>> {
    let rows = fs::read_to_string("/proc/net/softnet_stat").ok()?;
    let total =
        |column| rows.lines().map(|row| u64::from_str_radix(row.split(' ').nth(column)?, 16).ok()).sum::<Option<u64>>();
    ["processed", "dropped", "time_squeeze"]
        .into_iter()
        .enumerate()
        .map(|(column, name)| Some((name.into(), total(column)?)))
        .collect()
}
