//! `wirepace soak`: several flows, for days.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use clap::{ArgGroup, Args};
use wirepace_core::findings::Note;
use wirepace_core::plan::{LARGEST_PLAN_BYTES, Plan, Site};
use wirepace_core::replay::Replay;
use wirepace_core::results::record::Record;
use wirepace_core::soak::timeline::Conclusion;
use wirepace_core::time::utc_of_ns;
use wirepace_core::trial::{EndChoice, Engine};
use wirepace_core::units::parse_positive_duration;
use wirepace_core::{Failure, Result};
use wirepace_engine::coordinator::Remote;
use wirepace_engine::coordinator::soak::{self, Route};
use wirepace_report::store::file::Resumed;
use wirepace_report::store::read;
use wirepace_report::views::Summary;

use crate::console::Console;
use crate::input::read_text;
use crate::options::{Choice, KeyOptions, LiveOptions, MetricsOptions, ThresholdOptions, choice, read_key};

/// What happens to several flows over days?
///
/// Ctrl-C stops the flows. If this process is killed they go on, and --resume collects what they measured, from the file
/// that --output wrote. Options override the plan.
#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true), after_long_help = "A plan is TOML:

  duration = \"18h\"

  [[flow]]
  name = \"onsala\"
  from = \"sender.example.org\"    # each host runs `wirepace serve`
  to = \"correlator.example.org\"
  rate = \"1G\"

Examples:
  wirepace soak night.toml --check
  wirepace soak night.toml --output night.jsonl --deadline 50ms --metrics 9230
  wirepace soak --resume night.jsonl")]
#[command(after_help = "  wirepace soak night.toml --check
  wirepace soak night.toml --output night.jsonl --deadline 50ms --metrics 9230
  wirepace soak --resume night.jsonl")]
pub struct Arguments {
    /// The flows, and how long they run
    #[arg(value_name = "PLAN.toml", group = "source")]
    plan: Option<PathBuf>,
    /// Set every flow up and say what is wrong, but send no load
    #[arg(long, conflicts_with_all = ["resume", "output", "html", "force", "live", "quiet", "metrics"])]
    check: bool,
    /// Pick up the soak in this result file, and append to it
    #[arg(long, value_name = "FILE", group = "source", conflicts_with_all = ["output", "deadline", "interval", "engine", "max_loss", "max_delay"])]
    resume: Option<PathBuf>,
    /// Count packets whose one-way delay is longer than this, as a correlator's buffer would
    #[arg(long, value_name = "D", value_parser = parse_positive_duration)]
    deadline: Option<i64>,
    /// How often to report [default: the plan's, or 1s, or longer if there would be over 25,000]
    #[arg(long, value_name = "D", value_parser = parse_positive_duration, hide_short_help = true)]
    interval: Option<i64>,
    /// The engine at both ends of every flow [default: the plan's]
    #[arg(long, value_parser = choice(Engine::NAMED), hide_short_help = true)]
    engine: Option<Choice<Engine>>,
    #[command(flatten)]
    key: KeyOptions,
    #[command(flatten)]
    thresholds: ThresholdOptions,
    #[command(flatten)]
    output: LiveOptions,
    #[command(flatten)]
    metrics: MetricsOptions,
}

impl Arguments {
    /// Options override the plan.
    fn read_plan(&self, path: &Path) -> Result<Plan> {
        let mut plan = Plan::parse(&read_text(path, LARGEST_PLAN_BYTES)?)?;
        let now_ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
        if let Some(start_ns) = plan.start_utc_ns.filter(|start_ns| *start_ns < now_ns) {
            return Err(Failure::input(format!("its start, {}, has passed", utc_of_ns(start_ns)))
                .hint("set a later `start`, or leave it out to start now"));
        }
        plan.interval_ns = self.interval.unwrap_or(plan.interval_ns);
        let (given, folder) = (self.thresholds.thresholds(), path.parent().unwrap_or(path));
        for flow in &mut plan.flows {
            flow.settings.deadline_ns = self.deadline.or(flow.settings.deadline_ns);
            if let Some(Choice(engine)) = self.engine {
                let end = EndChoice {
                    engine,
                    xdp_mode: flow.settings.sender.xdp_mode.filter(|_| engine != Some(Engine::Kernel)),
                    socket_mode: None,
                };
                (flow.settings.sender, flow.settings.receiver) = (end, end);
            }
            flow.thresholds.max_loss = given.max_loss.or(flow.thresholds.max_loss);
            flow.thresholds.max_delay_ns = given.max_delay_ns.or(flow.thresholds.max_delay_ns);
        }
        let of_tcp = plan.tcp_flows.iter_mut().flat_map(|flow| [&mut flow.from, &mut flow.to]);
        let sites = plan.flows.iter_mut().flat_map(|flow| [&mut flow.from, &mut flow.to]).chain(of_tcp);
        // Absolute, so that --resume finds them from anywhere.
        for file in sites.filter_map(|site| site.key_file.as_mut()) {
            let beside = folder.join(&file);
            *file = std::path::absolute(&beside).unwrap_or(beside).display().to_string();
        }
        plan.check_schedule().map(|()| plan)
    }

    fn routes(&self, plan: &Plan) -> Result<Vec<Route>> {
        let usual = self.key.key()?;
        let remote = |Site { host, port, key_file, data_address }: &Site| {
            let key = key_file.as_ref().map(|file| read_key(Path::new(file))).transpose()?.or(usual.clone());
            Ok(Remote { name: host.clone(), port: *port, key, data_address: *data_address })
        };
        plan.ends().map(|(_, [from, to])| Ok([remote(from)?, remote(to)?])).collect()
    }
}

fn resume(path: &Path, arguments: &Arguments, console: &mut Console) -> Result<Conclusion> {
    let file = Resumed::open(path)?;
    let mut replay = Replay::default();
    let mut has_end = false;
    console.files_in_use.push(path.into());
    console.open(&arguments.output)?;
    console.serve_metrics(&arguments.metrics)?;
    let extent = read::records(read::decoded(file.contents()), |record| {
        replay.add(&record);
        console.recall(&record);
        has_end = matches!(record, Record::End { .. });
    });
    let (extent, timeline) = (extent.map_err(|why| why.at(path.display()))?, replay.into_timeline());
    let timeline = timeline.ok_or_else(|| {
        Failure::input(format!("{} holds no soak", path.display())).hint("name the --output of `wirepace soak`")
    })?;
    timeline.plan.check_schedule()?;
    if timeline.is_over() && has_end {
        return Err(Failure::input(format!("the soak in {} ran to its end", path.display()))
            .hint("see it with `wirepace report`"));
    }
    let routes = arguments.routes(&timeline.plan)?;
    soak::check_access(&routes, console)?;
    console.file = Some(file.after(extent)?);
    soak::resume(timeline, &routes, console)
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    let Conclusion { trial, summary, .. } = match (&arguments.plan, &arguments.resume) {
        (Some(path), _) => {
            let plan = arguments.read_plan(path).map_err(|why| why.at(path.display()))?;
            let routes = arguments.routes(&plan)?;
            if arguments.check {
                let checked = soak::check(&plan, &routes, console)?;
                let readiness = checked.all_ready();
                console.summary = Some(Summary::SoakCheck(checked));
                return readiness;
            }
            console.files_in_use.push(path.into());
            console.open(&arguments.output)?;
            if arguments.output.files.output.is_none() {
                console.note(Note::NotStored {});
            }
            console.serve_metrics(&arguments.metrics)?;
            soak::begin(plan, &routes, console)?
        }
        (None, path) => resume(path.as_deref().unwrap_or(Path::new("")), arguments, console)?,
    };
    console.summary = Some(Summary::Soak(summary.into()));
    trial.failure().map_or(Ok(()), Err)
}
