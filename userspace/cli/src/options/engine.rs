//! How packets are sent, received and stamped.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use wirepace_core::trial::{
    Capture, ClockChoice, Ecn, EndChoice, Engine, FlowSettings, SocketMode, TimestampChoice, XdpMode, parse_dscp,
    parse_ecn, parse_spread,
};
use wirepace_core::units::{parse_cpus, parse_duration};
use wirepace_core::{Failure, Result};
use wirepace_engine::agent;

/// One of a type's names, or `auto`.
#[derive(Clone, Copy)]
pub struct Choice<T>(pub Option<T>);

pub fn choice<T: Copy + Send + Sync>(names: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = Choice<T>> {
    PossibleValuesParser::new(["auto"].into_iter().chain(names.iter().map(|(name, _)| *name)))
        .map(|text| Choice(names.iter().find(|(name, _)| *name == text).map(|(_, value)| *value)))
}

pub fn chosen<T>(choice: Option<Choice<T>>) -> Option<T> {
    choice?.0
}

#[derive(Args)]
#[command(next_help_heading = "This host")]
pub struct HostOptions {
    /// The interface for test traffic
    ///
    /// It is used even if the routes prefer another. Naming it allows native XDP, which may reset its link.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub interface: Vec<String>,
    /// Run the workers on these CPUs, like 2 or 2,4-6 [default: near the NIC, away from its interrupts]
    #[arg(long, value_name = "LIST", value_parser = parse_cpus, hide_short_help = true)]
    pub cpus: Option<::std::vec::Vec<usize>>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "This host")]
pub struct XdpOptions {
    /// Have AF_XDP workers poll the driver, in place of its interrupts
    #[arg(long, hide_short_help = true)]
    busy_poll: bool,
    /// Receive buffers of 4 KiB for each AF_XDP queue, a power of two [default: up to 8192]
    #[arg(long, value_name = "N", value_parser = parse_ring, hide_short_help = true)]
    pub ring: Option<u32>,
}

fn parse_ring(text: &str) -> std::result::Result<u32, &'static str> {
    let is_allowed = |buffers: &u32| buffers.is_power_of_two() && (32..=1 << 18).contains(buffers);
    text.parse().ok().filter(is_allowed).ok_or("a ring is a power of two from 32 to 262144")
}

impl HostOptions {
    pub fn for_agent(&self, &XdpOptions { busy_poll, ring }: &XdpOptions) -> agent::HostOptions {
        agent::HostOptions { cpus: self.cpus.clone(), interfaces: self.interface.clone(), busy_poll, ring }
    }
}

/// Options that only some commands' flows have.
pub trait FlowGroup: Args {
    fn apply(&self, _settings: &mut FlowSettings) {}
}

/// Takes the place of a group that a command has no use for.
#[derive(Args)]
#[group(skip)]
pub struct Without {}

impl FlowGroup for Without {}

#[derive(Args)]
pub struct EndOptions {
    /// The engine that sends
    #[arg(long, value_name = "ENGINE", value_parser = choice(Engine::NAMED), hide_possible_values = true, hide_short_help = true)]
    tx_engine: Option<Choice<Engine>>,
    /// The engine that receives
    #[arg(long, value_name = "ENGINE", value_parser = choice(Engine::NAMED), hide_possible_values = true, hide_short_help = true)]
    rx_engine: Option<Choice<Engine>>,
}

impl FlowGroup for EndOptions {
    fn apply(&self, settings: &mut FlowSettings) {
        settings.sender.engine = self.tx_engine.map_or(settings.sender.engine, |choice| choice.0);
        settings.receiver.engine = self.rx_engine.map_or(settings.receiver.engine, |choice| choice.0);
    }
}

#[derive(Args)]
pub struct PacingOptions {
    /// Share each flow among N sub-flows, each with its own port, on as many queues and CPUs as there are; over 64
    /// needs AF_XDP [default: auto, the fewest that safely reach the rate]
    #[arg(long, value_name = "auto|N", value_parser = |text: &str| parse_spread(text).map(Choice), hide_short_help = true)]
    spread: Option<Choice<u32>>,
    /// The most lateness that the sender makes up [default: 10ms]
    #[arg(long, value_name = "D", value_parser = parse_duration, hide_short_help = true)]
    catch_up: Option<i64>,
}

impl FlowGroup for PacingOptions {
    fn apply(&self, settings: &mut FlowSettings) {
        settings.spread = chosen(self.spread);
        settings.catch_up_ns = self.catch_up.unwrap_or(settings.catch_up_ns);
    }
}

#[derive(Args)]
pub struct DscpOptions {
    /// Mark packets with this DSCP: 0 to 63, or a name like EF, AF41 or CS1
    #[arg(long, value_name = "DSCP", default_value_t = 0, hide_default_value = true, value_parser = parse_dscp, hide_short_help = true)]
    pub dscp: u8,
}

impl FlowGroup for DscpOptions {
    fn apply(&self, settings: &mut FlowSettings) {
        settings.dscp = self.dscp;
    }
}

#[derive(Args)]
#[command(next_help_heading = "Engines and measurement")]
pub struct FlowOptions<E: FlowGroup = EndOptions, P: FlowGroup = PacingOptions, D: FlowGroup = DscpOptions> {
    /// The engine at both ends
    #[arg(long, value_parser = choice(Engine::NAMED), hide_short_help = true)]
    engine: Option<Choice<Engine>>,
    #[command(flatten)]
    ends: E,
    /// The AF_XDP engine's mode
    #[arg(long, value_name = "MODE", value_parser = choice(XdpMode::NAMED), hide_short_help = true)]
    xdp_mode: Option<Choice<XdpMode>>,
    /// The kernel engine's mode
    #[arg(long, value_name = "MODE", value_parser = choice(SocketMode::NAMED), hide_short_help = true)]
    socket_mode: Option<Choice<SocketMode>>,
    /// How much of each frame reaches the receiving worker
    #[arg(long, value_name = "PART", value_parser = choice(Capture::NAMED), hide_short_help = true)]
    capture: Option<Choice<Capture>>,
    /// Check every payload byte
    #[arg(long, hide_short_help = true)]
    verify: bool,
    /// Where arrivals are stamped
    #[arg(long, value_name = "SOURCE", value_parser = choice(TimestampChoice::NAMED), hide_short_help = true)]
    timestamps: Option<Choice<TimestampChoice>>,
    /// How the two hosts' clocks are related
    #[arg(long, value_name = "SOURCE", value_parser = choice(ClockChoice::NAMED), hide_short_help = true)]
    pub clock: Option<Choice<ClockChoice>>,
    /// A packet is lost once it is this much overdue [default: 1s more than the path's delay]
    #[arg(long, value_name = "D", value_parser = parse_duration, hide_short_help = true)]
    wait: Option<i64>,
    /// Send packets as ECN-capable, so that a congested hop can mark them
    #[arg(long, value_name = "ect0|ect1", value_parser = parse_ecn, hide_short_help = true)]
    ecn: Option<Ecn>,
    #[command(flatten)]
    marks: D,
    #[command(flatten)]
    pacing: P,
    #[command(flatten)]
    pub xdp: XdpOptions,
}

impl<E: FlowGroup, P: FlowGroup, D: FlowGroup> FlowOptions<E, P, D> {
    /// Just what was said, with no engine implied by a mode.
    pub fn as_given(&self) -> FlowSettings {
        let end = EndChoice {
            engine: chosen(self.engine),
            xdp_mode: chosen(self.xdp_mode),
            socket_mode: chosen(self.socket_mode),
        };
        let mut settings = FlowSettings {
            sender: end,
            receiver: end,
            capture: chosen(self.capture),
            timestamp: chosen(self.timestamps),
            verify: self.verify,
            ecn: self.ecn,
            wait_ns: self.wait,
            ..FlowSettings::default()
        };
        self.ends.apply(&mut settings);
        self.pacing.apply(&mut settings);
        self.marks.apply(&mut settings);
        settings
    }

    pub fn settings(&self) -> Result<FlowSettings> {
        let mut settings = self.as_given();
        let EndChoice { xdp_mode, socket_mode, .. } = settings.sender;
        // A mode that is named is never stepped down from, so it names its engine too.
        let implied = socket_mode.filter(|_| xdp_mode.is_none()).map(|_| Engine::Kernel);
        settings.sender.engine = settings.sender.engine.or(implied);
        settings.receiver.engine = settings.receiver.engine.or(implied);
        let uses =
            |engine| [settings.sender, settings.receiver].iter().any(|end| end.engine.unwrap_or(Engine::Xdp) == engine);
        for (is_named, option, engine) in [
            (xdp_mode.is_some(), "--xdp-mode", Engine::Xdp),
            (self.xdp.ring.is_some(), "--ring", Engine::Xdp),
            (socket_mode.is_some(), "--socket-mode", Engine::Kernel),
        ] {
            if is_named && !uses(engine) {
                return Err(Failure::input(format!("{option} is for the {engine} engine, which neither end uses"))
                    .hint(format!("leave out {option}")));
            }
        }
        settings.validate().map(|()| settings)
    }
}
