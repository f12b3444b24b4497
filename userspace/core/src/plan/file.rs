//! Reads a plan from TOML. `docs/soak.md` lists the keys.

use std::convert::Infallible;
use std::time::UNIX_EPOCH;

use super::schedule::{Load, Plan, PlannedFlow, Repeat, Site};
use super::table::{self, Table, likeliest};
use super::table::{name, truth};
use crate::access::parse_host;
use crate::findings::{Failure, Result};
use crate::packet::probe::SERVER_PORT;
use crate::packet::vdif::{USUAL_STATION, Vdif, parse_sample_rate, parse_station};
use crate::trial::{
    EndChoice, Engine, FlowSettings, MOST_FLOWS, Thresholds, XdpMode, check_payload, parse_dscp, parse_ecn,
    parse_spread,
};
use crate::trial::{Family, LocalEnd, Mix, ZonedAddress};
use crate::units::{Rate, parse_positive_duration, parse_share};

const PLAN_KEYS: &[&str] = &["duration", "start", "interval", "key_file", "repeat", "defaults", "host", "flow"];
const HOST_KEYS: &[&str] = &["name", "key_file", "data_address"];
/// All but the first can be defaults too.
const FLOW_KEYS: &[&str] = &[
    "name",
    "from",
    "to",
    "rate",
    "vdif",
    "station",
    "size",
    "mix",
    "family",
    "bind",
    "interface",
    "local_ports",
    "engine",
    "xdp_mode",
    "spread",
    "dscp",
    "ecn",
    "verify",
    "wait",
    "deadline",
    "max_loss",
    "max_delay",
];

type Read<T> = std::result::Result<T, String>;

fn text(text: &str) -> std::result::Result<String, Infallible> {
    Ok(text.into())
}

fn server(text: &str) -> Read<(String, u16)> {
    parse_host(text).map(|(host, port)| (host, port.unwrap_or(SERVER_PORT)))
}

fn utc(text: &str) -> Read<i64> {
    let whole = text.trim().strip_suffix(['Z', 'z']).or_else(|| text.trim().strip_suffix("+00:00"));
    let with_seconds = whole.map(|time| if time.len() == 16 { format!("{time}:00") } else { time.into() });
    with_seconds
        .and_then(|time| humantime::parse_rfc3339_weak(&time).ok()?.duration_since(UNIX_EPOCH).ok())
        .and_then(|since| i64::try_from(since.as_nanos()).ok())
        .ok_or_else(|| "write a time in UTC, like 2030-01-31T18:00:00Z".into())
}

fn rate(text: &str) -> Read<Rate> {
    Some(text.parse()?).filter(|rate| *rate != Rate::Max).ok_or_else(|| "a soak needs a set rate, like 1G".into())
}

fn size(text: &str) -> Read<u32> {
    check_payload(text.trim().parse().map_err(|_| "a size is a whole number of bytes")?).map_err(|why| why.message)
}

/// `auto` is `None`.
fn choice<T: Copy>(names: &'static [(&'static str, T)]) -> impl Fn(&str) -> Read<Option<T>> {
    move |text| match names.iter().find(|(name, _)| *name == text) {
        None if text != "auto" => {
            Err(format!("choose from auto, {}", names.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")))
        }
        found => Ok(found.map(|(_, value)| *value)),
    }
}

/// A flow's own keys, with the defaults behind them.
struct Layers<'a> {
    own: Table<'a>,
    defaults: Option<Table<'a>>,
}

impl<'a> Layers<'a> {
    fn of(&self, key: &str) -> Table<'a> {
        self.defaults.filter(|defaults| !self.own.has(key) && defaults.has(key)).unwrap_or(self.own)
    }

    fn get<T>(&self, key: &str, read: impl Fn(&str) -> Read<T>) -> Result<Option<T>> {
        // A default that every flow overrides is checked all the same.
        self.defaults.map(|defaults| defaults.get(key, &read)).transpose()?;
        self.of(key).get(key, read)
    }

    fn need<T>(&self, key: &str, read: impl Fn(&str) -> Read<T>) -> Result<T> {
        self.get(key, read)?.ok_or_else(|| {
            self.own.mistake(key, format!("this flow has no `{key}`")).hint("give it here, or under [defaults]")
        })
    }

    /// A flow's own `rate` or `vdif` overrides either among the defaults.
    fn load(&self) -> Result<Load> {
        let sample_bps = self.get("vdif", parse_sample_rate)?;
        let station = self.get("station", parse_station)?;
        if let Some(table) =
            self.defaults.into_iter().chain([self.own]).find(|table| table.has("rate") && table.has("vdif"))
        {
            return Err(table.mistake("vdif", "`vdif` sets the rate, so can't go with `rate`"));
        }
        match sample_bps.filter(|_| !self.own.has("rate")) {
            Some(sample_bps) => Ok(Load::Vdif(Vdif { sample_bps, station: station.unwrap_or(USUAL_STATION) })),
            None if self.own.has("station") => Err(self.own.mistake("station", "`station` is for a flow with `vdif`")),
            None => self.need("rate", rate).map(Load::Rate),
        }
    }

    /// A flow's own `size` or `vdif` overrides a `mix` among the defaults.
    fn mix(&self) -> Result<Option<Mix>> {
        let has_one_size = |table: &Table<'_>| table.has("size") || table.has("vdif");
        if let Some(table) =
            self.defaults.into_iter().chain([self.own]).find(|table| table.has("mix") && has_one_size(table))
        {
            return Err(table.mistake("mix", "`mix` sets the sizes, so can't go with `size` or `vdif`"));
        }
        Ok(self.get("mix", str::parse)?.filter(|_| !has_one_size(&self.own)))
    }

    fn local_end(&self) -> Result<LocalEnd> {
        let bind: Option<ZonedAddress> = self.get("bind", str::parse)?;
        let zone = bind.as_ref().and_then(|bind| bind.zone.clone());
        Ok(LocalEnd {
            family: self.get("family", choice(Family::NAMED))?.flatten(),
            address: bind.map(|bind| bind.address),
            interface: self.get("interface", name)?.or(zone),
            ports: self.get("local_ports", str::parse)?,
        })
    }

    fn settings(&self) -> Result<FlowSettings> {
        let engine = self.get("engine", choice(Engine::NAMED))?;
        let xdp_mode = self.get("xdp_mode", choice(XdpMode::NAMED))?;
        let end = EndChoice { engine: engine.flatten(), xdp_mode: xdp_mode.flatten(), socket_mode: None };
        if end.engine == Some(Engine::Kernel) && end.xdp_mode.is_some() {
            return Err(self.of("xdp_mode").mistake("xdp_mode", "the kernel engine has no XDP mode"));
        }
        let settings = FlowSettings {
            sender: end,
            receiver: end,
            dscp: self.get("dscp", parse_dscp)?.unwrap_or(0),
            ecn: self.get("ecn", parse_ecn)?,
            verify: self.get("verify", truth)?.unwrap_or(false),
            wait_ns: self.get("wait", parse_positive_duration)?,
            deadline_ns: self.get("deadline", parse_positive_duration)?,
            spread: self.get("spread", parse_spread)?.flatten(),
            mix: self.mix()?,
            ..FlowSettings::default()
        };
        if settings.spread.is_some_and(|subflows| subflows > 1) && matches!(self.load()?, Load::Vdif(_)) {
            return Err(self
                .of("spread")
                .mistake("spread", "a VDIF stream has one sequence of frames, so can't be spread"));
        }
        settings.validate().map(|()| settings).map_err(|why| self.of("wait").mistake("wait", why))
    }
}

fn host(table: Table<'_>, key_file: &Option<String>) -> Result<Site> {
    let table = table.allow_only(HOST_KEYS, "of a host")?;
    let (host, port) = table.need("name", server)?;
    let data_address = table.get("data_address", str::parse::<crate::trial::DataAddress>)?;
    Ok(Site { host, port, key_file: table.get("key_file", text)?.or(key_file.clone()), data_address })
}

fn flow(keys: &Layers<'_>, hosts: &[Site], key_file: &Option<String>) -> Result<PlannedFlow> {
    let site = |key| {
        let (host, port) = keys.need(key, server)?;
        let listed = hosts.iter().find(|site| (&site.host, site.port) == (&host, port)).cloned();
        Ok::<_, Failure>(listed.unwrap_or(Site { host, port, key_file: key_file.clone(), data_address: None }))
    };
    let from = site("from")?;
    let to = site("to")?;
    if from == to {
        return Err(keys.of("to").mistake("to", "`from` and `to` are the same server"));
    }
    Ok(PlannedFlow {
        name: keys.own.get("name", name)?.unwrap_or_else(|| format!("{} to {}", from.host, to.host)),
        from,
        to,
        load: keys.load()?,
        payload_bytes: keys.get("size", size)?,
        settings: keys.settings()?,
        local: keys.local_end()?,
        thresholds: Thresholds {
            max_loss: keys.get("max_loss", parse_share)?,
            max_delay_ns: keys.get("max_delay", parse_positive_duration)?,
        },
    })
}

/// A host that no flow uses, or that is listed twice, is a slip that would leave some flow with the wrong key.
fn check_hosts(tables: &[Table<'_>], hosts: &[Site], flows: &[PlannedFlow]) -> Result<()> {
    let used = || flows.iter().flat_map(|flow| [&flow.from, &flow.to]);
    for (number, (table, site)) in tables.iter().zip(hosts).enumerate() {
        if hosts[..number].iter().any(|other| (&other.host, other.port) == (&site.host, site.port)) {
            return Err(table.mistake("name", format!("{} is listed twice", site.host)));
        }
        if !used().any(|other| other == site) {
            let like = likeliest(&site.host, used().map(|site| site.host.as_str()).filter(|host| *host != site.host));
            return Err(table.mistake("name", format!("no flow uses {}", site.host)).hint(
                like.map_or("write it as the flows do, with any port".into(), |host| format!("did you mean {host}?")),
            ));
        }
    }
    Ok(())
}

fn flows(root: Table<'_>) -> Result<Vec<PlannedFlow>> {
    let key_file = root.get("key_file", text)?;
    let host_tables = root.tables("host")?;
    let tables = root.tables("flow")?;
    if let Some(excess) = tables.get(MOST_FLOWS).or(host_tables.get(2 * MOST_FLOWS)) {
        return Err(excess.mistake("", format!("a plan has at most {MOST_FLOWS} flows, and two hosts for each")));
    }
    let hosts = host_tables.iter().map(|table| host(*table, &key_file)).collect::<Result<Vec<_>>>()?;
    let defaults =
        root.table("defaults")?.map(|table| table.allow_only(&FLOW_KEYS[1..], "under [defaults]")).transpose()?;
    let mut flows: Vec<PlannedFlow> = Vec::new();
    for own in tables {
        let flow = flow(&Layers { own: own.allow_only(FLOW_KEYS, "of a flow")?, defaults }, &hosts, &key_file)?;
        if flows.iter().any(|other| other.name == flow.name) {
            return Err(own
                .mistake("name", format!("two flows are named '{}'", flow.name))
                .hint("give each a `name` of its own"));
        }
        flows.push(flow);
    }
    if flows.is_empty() {
        return Err(Failure::input("the plan has no flows").hint("add a [[flow]] with `from`, `to` and `rate`"));
    }
    check_hosts(&host_tables, &hosts, &flows).map(|()| flows)
}

fn repeat(table: Table<'_>) -> Result<Repeat> {
    let table = table.allow_only(&["every", "for"], "under [repeat]")?;
    Ok(Repeat {
        every_ns: table.need("every", parse_positive_duration)?,
        for_ns: table.need("for", parse_positive_duration)?,
    })
}

impl Plan {
    /// Names the line of any mistake.
    pub fn parse(text: &str) -> Result<Self> {
        parse(text)
    }
}

fn parse(source: &str) -> Result<Plan> {
    let source = table::normalise(source);
    let entries = table::parse(&source)?;
    let root = Table::root(&source, &entries);
    if let Some(key) = FLOW_KEYS[1..].iter().find(|key| root.has(key)) {
        return Err(root
            .mistake(key, format!("`{key}` belongs to a flow"))
            .hint("move it under [defaults], or a [[flow]]"));
    }
    let root = root.allow_only(PLAN_KEYS, "of a plan")?;
    let mut plan = Plan {
        start_utc_ns: root.get("start", utc)?,
        flows: flows(root)?,
        duration_ns: root
            .need("duration", parse_positive_duration)
            .map_err(|why| why.hint("begin the plan with a line like duration = \"18h\""))?,
        repeat: None,
        interval_ns: 0,
    };
    // One key at a time, so that the line named is the one at fault.
    let checked = |plan: &Plan, key| plan.check_schedule().map_err(|why| root.mistake(key, why));
    plan.interval_ns = plan.usual_interval_ns();
    checked(&plan, "duration")?;
    plan.repeat = root.table("repeat")?.map(repeat).transpose()?;
    plan.interval_ns = plan.usual_interval_ns();
    checked(&plan, "repeat")?;
    plan.interval_ns = root.get("interval", parse_positive_duration)?.unwrap_or(plan.interval_ns);
    checked(&plan, "interval").map(|()| plan)
}
