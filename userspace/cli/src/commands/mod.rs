//! One file for each command, with its `Arguments` and its `run`.

mod accept;
mod analyze;
mod burst;
mod compare;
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
mod serve;
mod soak;
mod sweep;
mod tcp;

use crate::console::Console;

macro_rules! commands {
    ($($variant:ident($module:ident),)+) => {
        /// Measures throughput, loss, one-way delay and jitter of every packet, over AF_XDP or kernel sockets
        #[derive(clap::Parser)]
        #[command(name = "wirepace", version, max_term_width = 100, after_help = "Examples:
  sudo wirepace run --lab
  sudo wirepace serve
  sudo wirepace run far.example.org --key-file far.key --rate 10G")]
        pub enum Command {
            $($variant(Box<$module::Arguments>),)+
        }

        impl Command {
            pub fn run(&self, console: &mut Console) -> wirepace_core::Result<()> {
                match self {
                    $(Self::$variant(arguments) => $module::run(arguments, console),)+
                }
            }
        }
    };
}

commands! {
    Serve(serve),
    Run(run),
    Sweep(sweep),
    Latency(latency),
    Search(search),
    Burst(burst),
    Tcp(tcp),
    Compare(compare),
    Inspect(inspect),
    Profile(profile),
    Locate(locate),
    Accept(accept),
    Soak(soak),
    Listen(listen),
    Analyze(analyze),
    Report(report),
    Schema(schema),
    Manual(manual),
    Pscheduler(pscheduler),
}
