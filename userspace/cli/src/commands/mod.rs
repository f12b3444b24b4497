//! One file for each command, with its `Arguments` and its `run`.

mod accept;
mod analyze;
mod burst;
mod compare;
mod diagnose;
mod inspect;
mod latency;
mod listen;
mod locate;
mod manual;
mod profile;
mod pscheduler;
mod report;
mod run;
mod schema;
mod search;
mod selftest;
mod serve;
mod soak;
mod sweep;
mod tcp;

use crate::console::Console;

macro_rules! commands {
    ($($question:literal => [$($variant:ident($module:ident)),+],)+) => {
        const GROUPS: &[(&str, &[&str])] = &[$(($question, &[$(stringify!($module)),+])),+];

        /// Measures throughput, loss, one-way delay and jitter of every packet, over AF_XDP or kernel sockets
        #[derive(clap::Parser)]
        #[command(name = "wirepace", version, max_term_width = 100)]
        #[command(after_help = "Start with serve at the far end and run at this one. If the result is poor, diagnose says why.
  sudo wirepace serve
  sudo wirepace run far.example.org --key-file far.key --rate 1G
  sudo wirepace diagnose far.example.org --key-file far.key --rate 1G
With no second host, try `sudo wirepace run --lab`.")]
        pub enum Command {
            $($($variant(Box<$module::Arguments>),)+)+
        }

        impl Command {
            pub fn run(&self, console: &mut Console) -> wirepace_core::Result<()> {
                match self {
                    $($(Self::$variant(arguments) => $module::run(arguments, console),)+)+
                }
            }
        }
    };
}

commands! {
    "How does this path perform?" => [Serve(serve), Run(run), Tcp(tcp), Latency(latency), Sweep(sweep)],
    "Where is its limit, and what is wrong?" => [Diagnose(diagnose), Search(search), Burst(burst), Locate(locate), Profile(profile)],
    "Is it good enough, and does it stay so?" => [Accept(accept), Soak(soak), Listen(listen)],
    "What can these hosts do?" => [Inspect(inspect), Compare(compare), Selftest(selftest)],
    "What do these files say?" => [Report(report), Analyze(analyze), Schema(schema)],
    "For other programs" => [Manual(manual), Pscheduler(pscheduler)],
}

/// The program's own help, with its commands under the questions that they answer.
pub fn overview(root: &clap::Command) -> String {
    let mut text = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (question, names) in GROUPS {
        let shown = names.iter().filter_map(|name| root.find_subcommand(name)).filter(|command| !command.is_hide_set());
        let row = |command: &clap::Command| {
            format!("  {:<9}{}\n", command.get_name(), command.get_about().cloned().unwrap_or_default())
        };
        let rows: String = shown.map(row).collect();
        if !rows.is_empty() {
            text += &format!("\n{question}\n{rows}");
        }
    }
    text + "\n{options}{after-help}"
}
