//! `--metrics`: a page for Prometheus to scrape.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use clap::Args;
use wirepace_core::Result;
use wirepace_engine::scrape;
use wirepace_report::export::metrics::{CONTENT_TYPE, Metrics, ProcessMetric};

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct MetricsOptions {
    /// Serve Prometheus metrics at ADDRESS:PORT, or at PORT on loopback
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
}

fn parse_address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost").unwrap_or(text).trim_start_matches(':').parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse::<SocketAddr>());
    address
        .ok()
        .filter(|address| address.port() != 0)
        .ok_or("write a port like 9230, or 0.0.0.0:9230 for every address")
}

impl MetricsOptions {
    /// The metrics for the caller to fill, if they are wanted.
    pub fn wanted(&self) -> Option<SharedMetrics> {
        self.metrics.map(|_| SharedMetrics::default())
    }

    /// `own` gives the figures of the process as a whole.
    pub fn serve(
        &self,
        metrics: Option<SharedMetrics>,
        own: impl Fn() -> Vec<ProcessMetric> + Send + Sync + 'static,
    ) -> Result<()> {
        let Some((address, metrics)) = self.metrics.zip(metrics) else { return Ok(()) };
        scrape::serve(address, CONTENT_TYPE, move || metrics.lock().page(&own()))
    }
}

#[derive(Clone, Default)]
pub struct SharedMetrics(Arc<Mutex<Metrics>>);

impl SharedMetrics {
    pub fn lock(&self) -> MutexGuard<'_, Metrics> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
