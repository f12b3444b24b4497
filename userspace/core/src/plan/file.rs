//! Reads a plan from TOML. `docs/soak.md` lists the keys.

use std::time::UNIX_EPOCH;

use serde::Deserialize;
use toml::Spanned;

use super::schedule::{Load, Plan, PlannedFlow, PlannedTcpFlow, Repeat, Site};
use super::source::{Key, Read, Source, likeliest, name, table, truth};
use crate::access::parse_host;
use crate::findings::{Failure, Result};
use crate::packet::probe::SERVER_PORT;
use crate::packet::vdif::{USUAL_STATION, Vdif, parse_sample_rate, parse_station};
use crate::trial::{
    EndChoice, Engine, FlowSettings, MOST_FLOWS, Thresholds, XdpMode, check_payload, parse_dscp, parse_ecn,
    parse_spread,
};
use crate::trial::{Family, LocalEnd, ZonedAddress};
use crate::units::{Rate, parse_positive_duration, parse_share};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanKeys {
    duration: Key,
    start: Key,
    interval: Key,
    key_file: Option<String>,
    repeat: Option<Spanned<RepeatKeys>>,
    #[serde(default)]
    defaults: FlowKeys,
    #[serde(default)]
    host: Vec<Spanned<HostKeys>>,
    #[serde(default)]
    flow: Vec<Spanned<FlowKeys>>,
}

table!(RepeatKeys { every, r#for });

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostKeys {
    name: Key,
    key_file: Option<String>,
    data_address: Key,
}

table! {
    FlowKeys {
        name, from, to, rate, vdif, station, size, mix, family, bind, interface, local_ports, engine, xdp_mode,
        spread, dscp, ecn, verify, wait, deadline, max_loss, max_delay, protocol, congestion,
    }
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
struct Flow<'a> {
    source: &'a Source,
    own: &'a Spanned<FlowKeys>,
    defaults: &'a FlowKeys,
}

type Pick = fn(&FlowKeys) -> &Key;

const ONLY_FOR_UDP: [Pick; 14] = [
    |keys| &keys.vdif,
    |keys| &keys.station,
    |keys| &keys.size,
    |keys| &keys.mix,
    |keys| &keys.local_ports,
    |keys| &keys.engine,
    |keys| &keys.xdp_mode,
    |keys| &keys.spread,
    |keys| &keys.ecn,
    |keys| &keys.verify,
    |keys| &keys.wait,
    |keys| &keys.deadline,
    |keys| &keys.max_loss,
    |keys| &keys.max_delay,
];

fn is_tcp(text: &str) -> Read<bool> {
    match text {
        "tcp" | "udp" => Ok(text == "tcp"),
        _ => Err("choose from udp, tcp".into()),
    }
}

impl Flow<'_> {
    fn get<T>(&self, key: Pick, read: impl Fn(&str) -> Read<T>) -> Result<Option<T>> {
        // A default that every flow overrides is checked all the same.
        let default = self.source.get(key(self.defaults), &read)?;
        Ok(self.source.get(key(self.own.get_ref()), read)?.or(default))
    }

    fn mistake(&self, key: Pick, message: impl std::fmt::Display) -> Failure {
        let value = key(self.own.get_ref()).as_ref().or(key(self.defaults).as_ref());
        self.source.mistake(value.map_or(self.own.span(), Spanned::span), message)
    }

    fn missing(&self, key: &str) -> Failure {
        self.source
            .mistake(self.own.span(), format!("this flow has no `{key}`"))
            .hint("give it here, or under [defaults]")
    }

    /// A flow's own `rate`, `size` or `vdif` overrides a default that can't go with it, but one table can't have both.
    fn check_conflicts(&self) -> Result<()> {
        for keys in [self.defaults, self.own.get_ref()] {
            if keys.vdif.is_some() && keys.rate.is_some() {
                return Err(self.source.mistake_at(&keys.vdif, "`vdif` sets the rate, so can't go with `rate`"));
            }
            if keys.mix.is_some() && (keys.size.is_some() || keys.vdif.is_some()) {
                return Err(self
                    .source
                    .mistake_at(&keys.mix, "`mix` sets the sizes, so can't go with `size` or `vdif`"));
            }
        }
        Ok(())
    }

    fn load(&self) -> Result<Load> {
        let own = self.own.get_ref();
        let station = self.get(|keys| &keys.station, parse_station)?.unwrap_or(USUAL_STATION);
        match self.get(|keys| &keys.vdif, parse_sample_rate)?.filter(|_| own.rate.is_none()) {
            Some(sample_bps) => Ok(Load::Vdif(Vdif { sample_bps, station })),
            None if own.station.is_some() => {
                Err(self.mistake(|keys| &keys.station, "`station` is for a flow with `vdif`"))
            }
            None => self.get(|keys| &keys.rate, rate)?.map(Load::Rate).ok_or_else(|| self.missing("rate")),
        }
    }

    fn local_end(&self) -> Result<LocalEnd> {
        let bind: Option<ZonedAddress> = self.get(|keys| &keys.bind, str::parse)?;
        Ok(LocalEnd {
            family: self.get(|keys| &keys.family, choice(Family::NAMED))?.flatten(),
            address: bind.as_ref().map(|bind| bind.address),
            interface: self.get(|keys| &keys.interface, name)?.or(bind.and_then(|bind| bind.zone)),
            ports: self.get(|keys| &keys.local_ports, str::parse)?,
        })
    }

    fn settings(&self) -> Result<FlowSettings> {
        let engine = self.get(|keys| &keys.engine, choice(Engine::NAMED))?.flatten();
        let xdp_mode = self.get(|keys| &keys.xdp_mode, choice(XdpMode::NAMED))?.flatten();
        if engine == Some(Engine::Kernel) && xdp_mode.is_some() {
            return Err(self.mistake(|keys| &keys.xdp_mode, "the kernel engine has no XDP mode"));
        }
        let end = EndChoice { engine, xdp_mode, socket_mode: None };
        let own = self.own.get_ref();
        let settings = FlowSettings {
            sender: end,
            receiver: end,
            dscp: self.get(|keys| &keys.dscp, parse_dscp)?.unwrap_or(0),
            ecn: self.get(|keys| &keys.ecn, parse_ecn)?,
            verify: self.get(|keys| &keys.verify, truth)?.unwrap_or(false),
            wait_ns: self.get(|keys| &keys.wait, parse_positive_duration)?,
            deadline_ns: self.get(|keys| &keys.deadline, parse_positive_duration)?,
            spread: self.get(|keys| &keys.spread, parse_spread)?.flatten(),
            mix: self.get(|keys| &keys.mix, str::parse)?.filter(|_| own.size.is_none() && own.vdif.is_none()),
            ..FlowSettings::default()
        };
        if settings.spread > Some(1) && matches!(self.load()?, Load::Vdif(_)) {
            return Err(
                self.mistake(|keys| &keys.spread, "a VDIF stream has one sequence of frames, so can't be spread")
            );
        }
        settings.validate().map(|()| settings).map_err(|why| self.mistake(|keys| &keys.wait, why))
    }

    /// The flow's name, its sender and its receiver.
    fn ends(&self, site: impl Fn((String, u16)) -> Site) -> Result<(String, Site, Site)> {
        let from = site(self.get(|keys| &keys.from, server)?.ok_or_else(|| self.missing("from"))?);
        let to = site(self.get(|keys| &keys.to, server)?.ok_or_else(|| self.missing("to"))?);
        if from == to {
            return Err(self.mistake(|keys| &keys.to, "`from` and `to` are the same server"));
        }
        let name = self.get(|keys| &keys.name, name)?.unwrap_or_else(|| format!("{} to {}", from.host, to.host));
        Ok((name, from, to))
    }

    /// Defaults that are only for UDP leave it alone.
    fn read_tcp(&self, (flow_name, from, to): (String, Site, Site)) -> Result<PlannedTcpFlow> {
        if let Some(key) = ONLY_FOR_UDP.into_iter().find(|key| key(self.own.get_ref()).is_some()) {
            return Err(self.mistake(key, "this key is only for a UDP flow").hint("leave it out"));
        }
        Ok(PlannedTcpFlow {
            name: flow_name,
            from,
            to,
            rate: self.get(|keys| &keys.rate, str::parse)?.ok_or_else(|| self.missing("rate"))?,
            congestion: self.get(|keys| &keys.congestion, name)?,
            dscp: self.get(|keys| &keys.dscp, parse_dscp)?.unwrap_or(0),
            local: LocalEnd { ports: None, ..self.local_end()? },
        })
    }

    fn read(&self, (name, from, to): (String, Site, Site)) -> Result<PlannedFlow> {
        self.check_conflicts()?;
        if self.own.get_ref().congestion.is_some() {
            return Err(self.mistake(|keys| &keys.congestion, "`congestion` is for a flow with protocol = \"tcp\""));
        }
        Ok(PlannedFlow {
            name,
            from,
            to,
            load: self.load()?,
            payload_bytes: self.get(|keys| &keys.size, size)?,
            settings: self.settings()?,
            local: self.local_end()?,
            thresholds: Thresholds {
                max_loss: self.get(|keys| &keys.max_loss, parse_share)?,
                max_delay_ns: self.get(|keys| &keys.max_delay, parse_positive_duration)?,
            },
        })
    }
}

fn hosts(source: &Source, root: &PlanKeys) -> Result<Vec<Site>> {
    let mut hosts: Vec<Site> = Vec::new();
    for table in &root.host {
        let keys = table.get_ref();
        let (host, port) =
            source.get(&keys.name, server)?.ok_or_else(|| source.mistake(table.span(), "`name` is missing"))?;
        if hosts.iter().any(|other| other.host == host && other.port == port) {
            return Err(source.mistake_at(&keys.name, format!("{host} is listed twice")));
        }
        let data_address = source.get(&keys.data_address, str::parse::<crate::trial::DataAddress>)?;
        hosts.push(Site { host, port, key_file: keys.key_file.clone().or(root.key_file.clone()), data_address });
    }
    Ok(hosts)
}

fn flows(source: &Source, root: &PlanKeys) -> Result<(Vec<PlannedFlow>, Vec<PlannedTcpFlow>)> {
    let excess = root.flow.get(MOST_FLOWS).map(Spanned::span).or(root.host.get(2 * MOST_FLOWS).map(Spanned::span));
    if let Some(place) = excess {
        return Err(source.mistake(place, format!("a plan has at most {MOST_FLOWS} flows, and two hosts for each")));
    }
    if root.defaults.name.is_some() {
        return Err(source
            .mistake_at(&root.defaults.name, "`name` can't be a default")
            .hint("move it under a [[flow]]"));
    }
    let hosts = hosts(source, root)?;
    let site = |(host, port)| {
        let listed = hosts.iter().find(|site| site.host == host && site.port == port).cloned();
        listed.unwrap_or(Site { host, port, key_file: root.key_file.clone(), data_address: None })
    };
    let (mut flows, mut tcp_flows, mut names, mut sites) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for own in &root.flow {
        let keys = Flow { source, own, defaults: &root.defaults };
        let ends = keys.ends(site)?;
        if names.contains(&ends.0) {
            let message = format!("two flows are named '{}'", ends.0);
            return Err(keys.mistake(|keys| &keys.name, message).hint("give each a `name` of its own"));
        }
        names.push(ends.0.clone());
        sites.extend([ends.1.clone(), ends.2.clone()]);
        if keys.get(|keys| &keys.protocol, is_tcp)? == Some(true) {
            tcp_flows.push(keys.read_tcp(ends)?);
        } else {
            flows.push(keys.read(ends)?);
        }
    }
    if names.is_empty() {
        return Err(Failure::input("the plan has no flows").hint("add a [[flow]] with `from`, `to` and `rate`"));
    }
    if flows.is_empty() {
        return Err(Failure::input("the plan has only TCP flows, and its timeline needs one of UDP")
            .hint("add a slow UDP flow between the same hosts, or use `wirepace tcp --time`"));
    }
    // A host that no flow uses is a slip that would leave some flow with the wrong key.
    let used = || sites.iter();
    if let Some((table, unused)) = root.host.iter().zip(&hosts).find(|(_, site)| used().all(|other| other != *site)) {
        let like = likeliest(&unused.host, used().map(|site| site.host.as_str()).filter(|host| *host != unused.host));
        let hint =
            like.map_or("write it as the flows do, with any port".into(), |host| format!("did you mean {host}?"));
        return Err(source.mistake_at(&table.get_ref().name, format!("no flow uses {}", unused.host)).hint(hint));
    }
    Ok((flows, tcp_flows))
}

impl Plan {
    /// Names the line of any mistake.
    pub fn parse(text: &str) -> Result<Self> {
        let source = Source::new(text);
        let root = source.parse::<PlanKeys, FlowKeys>("[defaults], or a [[flow]]")?;
        let time = |key| source.get(key, parse_positive_duration);
        let start_utc_ns = source.get(&root.start, utc)?;
        let (flows, tcp_flows) = flows(&source, &root)?;
        let mut plan = Plan {
            start_utc_ns,
            flows,
            tcp_flows,
            duration_ns: time(&root.duration)?.ok_or_else(|| {
                Failure::input("`duration` is missing").hint("begin the plan with a line like duration = \"18h\"")
            })?,
            repeat: None,
            interval_ns: 0,
        };
        // One key at a time, so that the line named is the one at fault.
        plan.interval_ns = plan.usual_interval_ns();
        plan.check_schedule().map_err(|why| source.mistake_at(&root.duration, why))?;
        if let Some(table) = &root.repeat {
            let times = time(&table.get_ref().every)?.zip(time(&table.get_ref().r#for)?);
            let (every_ns, for_ns) =
                times.ok_or_else(|| source.mistake(table.span(), "a repeat needs `every` and `for`"))?;
            plan.repeat = Some(Repeat { every_ns, for_ns });
            plan.interval_ns = plan.usual_interval_ns();
            plan.check_schedule().map_err(|why| source.mistake(table.span(), why))?;
        }
        plan.interval_ns = time(&root.interval)?.unwrap_or(plan.interval_ns);
        plan.check_schedule().map_err(|why| source.mistake_at(&root.interval, why))?;
        Ok(plan)
    }
}
