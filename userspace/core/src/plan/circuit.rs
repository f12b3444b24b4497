//! What was ordered of a circuit, read from TOML. `docs/accept.md` lists the keys.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::source::{Key, Read, Source, name, table, truth};
use crate::findings::{Failure, Result};
use crate::named::named;
use crate::packet::frame::PREAMBLE_AND_GAP;
use crate::time::{MILLISECOND, SECOND};
use crate::trial::{Direction, Mix, parse_dscp};
use crate::units::{parse_bps, parse_bytes, parse_positive_duration, parse_share};

pub const LARGEST_CIRCUIT_BYTES: u64 = 64 << 10;
const MOST_SERVICES: usize = 16;
const MOST_STEPS: u32 = 10;

named! {
    /// What a rate counts of each frame.
    RateBasis {
        /// The preamble and the gap too, as everywhere else in Wirepace.
        Wire = "wire",
        /// From the destination address to the FCS, as a carrier's information rate does.
        Frame = "frame",
    }
}

named! {
    /// The share of packets that a limit on delay is for.
    Percentile { Median = "50", P90 = "90", P99 = "99", P999 = "99.9", Greatest = "100" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Circuit {
    pub name: String,
    pub step_ns: i64,
    pub hold_ns: i64,
    /// How many equal steps lead up to the committed rate.
    pub steps: u32,
    pub directions: Vec<Direction>,
    pub rates: RateBasis,
    pub services: Vec<Service>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Service {
    pub name: String,
    pub dscp: u8,
    pub allows_remarking: bool,
    /// The largest, if there is a mix.
    pub frame_bytes: u32,
    pub mix: Option<Mix>,
    /// The committed information rate, and the excess one on top of it.
    pub cir_bps: f64,
    pub eir_bps: Option<f64>,
    pub tests_policing: bool,
    /// The committed burst size.
    pub cbs_bytes: Option<u64>,
    pub max_loss: f64,
    pub max_delay_ns: Option<i64>,
    pub max_delay_variation_ns: Option<i64>,
    pub max_round_trip_ns: Option<i64>,
    pub delay_percentile: Percentile,
    pub min_availability: Option<f64>,
    pub mtu: u32,
}

impl Service {
    pub fn flow_name(&self, direction: Direction) -> String {
        format!("{} {direction}", self.name)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CircuitKeys {
    circuit: Key,
    step_time: Key,
    hold_time: Key,
    steps: Key,
    direction: Key,
    rates: Key,
    #[serde(default)]
    service: Vec<Spanned<ServiceKeys>>,
}

table! {
    ServiceKeys {
        name, dscp, allow_remarking, frame_size, mix, cir, eir, policing, cbs, max_loss, max_delay,
        max_delay_variation, max_round_trip, delay_percentile, min_availability, mtu,
    }
}

fn whole(range: std::ops::RangeInclusive<u32>) -> impl Fn(&str) -> Read<u32> {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("write a whole number from {} to {}", range.start(), range.end()))
    }
}

fn time(text: &str) -> Read<i64> {
    Some(parse_positive_duration(text)?)
        .filter(|ns| *ns >= 100 * MILLISECOND)
        .ok_or_else(|| "a step lasts at least 100ms".into())
}

fn rate(text: &str) -> Read<f64> {
    Some(parse_bps(text)?)
        .filter(|bps| (1e4..=1e12).contains(bps))
        .ok_or_else(|| "a rate is from 10k to 1T, like \"100M\"".into())
}

fn directions(text: &str) -> Read<Vec<Direction>> {
    match text {
        "both" => Ok(vec![Direction::Forward, Direction::Reverse]),
        one => Direction::from_name(one)
            .map(|direction| vec![direction])
            .ok_or_else(|| "choose from both, forward, reverse".into()),
    }
}

fn percentile(text: &str) -> Read<Percentile> {
    let text = text.trim().trim_end_matches('%').trim_end_matches(".0");
    Percentile::from_name(text).ok_or_else(|| "choose from 50, 90, 99, 99.9 and 100".into())
}

fn service(source: &Source, table: &Spanned<ServiceKeys>) -> Result<Service> {
    let keys = table.get_ref();
    let missing = |key: &str| source.mistake(table.span(), format!("`{key}` is missing"));
    let mix: Option<Mix> = source.get(&keys.mix, str::parse)?;
    if mix.is_some() && keys.frame_size.is_some() {
        return Err(source.mistake_at(&keys.mix, "`mix` sets the sizes, so can't go with `frame_size`"));
    }
    let frame_bytes =
        source.get(&keys.frame_size, whole(64..=65_535))?.or(mix.map(|mix| mix.largest_frame_bytes())).unwrap_or(1518);
    let cbs_bytes = source.get(&keys.cbs, parse_bytes)?.map(|bytes| bytes as u64);
    if cbs_bytes.is_some_and(|bytes| !(frame_bytes.into()..=1 << 32).contains(&bytes)) {
        return Err(source.mistake_at(&keys.cbs, "`cbs` is at least one frame, and at most 4G"));
    }
    let is_zero = |text: &str| text.trim() == "0";
    Ok(Service {
        name: source.get(&keys.name, name)?.ok_or_else(|| missing("name"))?,
        dscp: source.get(&keys.dscp, parse_dscp)?.unwrap_or(0),
        allows_remarking: source.get(&keys.allow_remarking, truth)?.unwrap_or(false),
        frame_bytes,
        mix,
        cir_bps: source.get(&keys.cir, rate)?.ok_or_else(|| missing("cir"))?,
        eir_bps: source.get(&keys.eir, |text| if is_zero(text) { Ok(None) } else { rate(text).map(Some) })?.flatten(),
        tests_policing: source.get(&keys.policing, truth)?.unwrap_or(false),
        cbs_bytes,
        max_loss: source.get(&keys.max_loss, parse_share)?.unwrap_or(0.0),
        max_delay_ns: source.get(&keys.max_delay, parse_positive_duration)?,
        max_delay_variation_ns: source.get(&keys.max_delay_variation, parse_positive_duration)?,
        max_round_trip_ns: source.get(&keys.max_round_trip, parse_positive_duration)?,
        delay_percentile: source.get(&keys.delay_percentile, percentile)?.unwrap_or(Percentile::Greatest),
        min_availability: source.get(&keys.min_availability, parse_share)?,
        mtu: source.get(&keys.mtu, whole(576..=65_535))?.unwrap_or(1500),
    })
}

fn services(source: &Source, tables: &[Spanned<ServiceKeys>]) -> Result<Vec<Service>> {
    if let Some(excess) = tables.get(MOST_SERVICES) {
        return Err(source.mistake(excess.span(), format!("a circuit has at most {MOST_SERVICES} services")));
    }
    let mut services: Vec<Service> = Vec::new();
    for table in tables {
        let service = service(source, table)?;
        if services.iter().any(|other| other.name == service.name) {
            return Err(source.mistake_at(&table.get_ref().name, format!("two services are named '{}'", service.name)));
        }
        services.push(service);
    }
    if services.is_empty() {
        return Err(Failure::input("the circuit has no services").hint("add a [[service]] with `name` and `cir`"));
    }
    Ok(services)
}

impl Circuit {
    /// A wire rate, on the circuit's basis.
    pub fn counted_bps(&self, wire_bps: f64, packets_per_second: f64) -> f64 {
        let uncounted_bits = if self.rates == RateBasis::Frame { 8 * PREAMBLE_AND_GAP } else { 0 };
        wire_bps - packets_per_second * f64::from(uncounted_bits)
    }

    /// Names the line of any mistake.
    pub fn parse(text: &str) -> Result<Self> {
        let source = Source::new(text);
        let keys = source.parse::<CircuitKeys, ServiceKeys>("a [[service]]")?;
        let basis = |text: &str| RateBasis::from_name(text).ok_or("choose from wire, frame");
        Ok(Self {
            name: source.get(&keys.circuit, name)?.ok_or_else(|| {
                Failure::input("`circuit` is missing").hint("begin the file with a line like circuit = \"LON-AMS-1\"")
            })?,
            step_ns: source.get(&keys.step_time, time)?.unwrap_or(3 * SECOND),
            hold_ns: source.get(&keys.hold_time, time)?.unwrap_or(60 * SECOND),
            steps: source.get(&keys.steps, whole(1..=MOST_STEPS))?.unwrap_or(4),
            directions: source
                .get(&keys.direction, directions)?
                .unwrap_or(vec![Direction::Forward, Direction::Reverse]),
            rates: source.get(&keys.rates, basis)?.unwrap_or(RateBasis::Frame),
            services: services(&source, &keys.service)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../../../docs/examples/circuit.toml");

    #[test]
    fn the_example_reads_the_same_with_any_line_ends() {
        let circuit = Circuit::parse(EXAMPLE).unwrap();
        assert_eq!((circuit.services[0].dscp, circuit.services[1].cbs_bytes), (46, Some(128 << 10)));
        for ending in ["\r\n", "\r"] {
            assert_eq!(Circuit::parse(&EXAMPLE.replace('\n', ending)).unwrap(), circuit);
        }
    }

    #[test]
    fn mistakes_are_named_by_line() {
        for (wrong, words) in
            [("cir = 'fast'", "cir = "), ("cri = '1M'", "`cri` is not a key"), ("mtu = 5", "from 576")]
        {
            let text = format!(
                "circuit = 'x'\n[[service]]\nname = 'a'\n{wrong}\n{}",
                if wrong.starts_with("cir") { "" } else { "cir = '1M'" }
            );
            let message = Circuit::parse(&text).unwrap_err().message;
            assert!(message.starts_with("line 4: ") && message.contains(words), "{message}");
        }
    }
}
