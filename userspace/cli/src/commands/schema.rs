//! `wirepace schema`: the JSON Schema of the results.

use clap::Args;
use wirepace_core::Result;
use wirepace_report::export::schema;

use crate::console::Console;

/// Print the JSON Schema of the results
#[derive(Args)]
#[command(after_help = "Examples:
  wirepace schema > document.schema.json
  wirepace schema --records > record.schema.json")]
pub struct Arguments {
    /// Describe a line of a result file, in place of what --json prints
    #[arg(long)]
    records: bool,
    /// Give a usage error as JSON too
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, console: &mut Console) -> Result<()> {
    console.json = true;
    console.answer = Some(if arguments.records { schema::record() } else { schema::document() });
    Ok(())
}
