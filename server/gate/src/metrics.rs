//! The metrics that Prometheus scrapes. No label contains text that an agent wrote.

use countersign_core::action::Action;
use countersign_runtime::{Error, Result};
use countersign_types::Tenant;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use crate::GateParts;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    steps: Family<Labels<3>, Counter>,
    waiting: Family<Labels<1>, Gauge>,
    unsealed: Gauge,
    proposals: Histogram,
}

/// Records the time since its creation in a histogram, when it is dropped.
pub(crate) struct ProposalTimer<'a>(&'a Histogram, Instant);

impl Metrics {
    pub fn new() -> Self {
        let (steps, waiting, unsealed) = Default::default();
        let registry = Registry::with_prefix("countersign");
        let proposals = Histogram::new(exponential_buckets(0.00025, 2.0, 18));
        let mut metrics = Self { registry, steps, waiting, unsealed, proposals };
        metrics.registry.register(
            "steps",
            "Steps of actions that this gate has logged",
            metrics.steps.clone(),
        );
        metrics.registry.register(
            "waiting",
            "Actions that wait for people",
            metrics.waiting.clone(),
        );
        metrics.registry.register(
            "unsealed_entries",
            "Entries that are not yet in a tree",
            metrics.unsealed.clone(),
        );
        metrics.registry.register(
            "proposal_seconds",
            "From a proposal to its answer",
            metrics.proposals.clone(),
        );
        metrics
    }

    /// Counts the last step of `action`.
    pub fn count_step(&self, action: &Action) {
        let reason =
            action.last_step().detail.reason.map(|reason| reason.to_string()).unwrap_or_default();
        self.steps
            .get_or_create(&[
                ("tenant", action.envelope().tenant.to_string()),
                ("status", action.status().to_string()),
                ("reason", reason),
            ])
            .inc();
    }

    pub fn set_waiting(&self, tenant: &Tenant, count: u64) {
        self.waiting.get_or_create(&[("tenant", tenant.to_string())]).set(count.cast_signed());
    }

    pub fn time_proposal(&self) -> ProposalTimer<'_> {
        ProposalTimer(&self.proposals, Instant::now())
    }
}

impl Drop for ProposalTimer<'_> {
    fn drop(&mut self) {
        self.0.observe(self.1.elapsed().as_secs_f64());
    }
}

impl GateParts {
    /// Returns the metrics in the OpenMetrics text format.
    pub async fn render_metrics(&self) -> Result<String> {
        let metrics =
            self.metrics.as_ref().ok_or_else(|| Error::NotFound("metrics are off".to_owned()))?;
        let mut text = String::new();
        let sealed = self.store.latest_sequenced_id().await?;
        metrics.unsealed.set(self.store.latest_entry_id().await? - sealed);
        encode(&mut text, &metrics.registry).map(|()| text).map_err(Error::internal)
    }
}
