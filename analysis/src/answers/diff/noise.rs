//! How much a figure may differ between two profiles by chance.

use super::typical::LEAST_STEPS;

/// Two runs differ by about this share of a figure, even where the steps of each run agree.
const DRIFT: f64 = 0.02;
/// A change below this share of a step is never significant, however small the figure itself is.
const LEAST_SHARE_OF_STEP: f64 = 0.005;
/// One or two steps do not show how steps vary, so they are taken to deviate by these shares. Kernels repeat their
/// times closely. All else depends on a CPU, a network or other workers.
const KERNEL_DEVIATION: f64 = 0.015;
const OTHER_DEVIATION: f64 = 0.06;
/// This many deviations cover 99.5% of a normal distribution, and a little more.
const DEVIATIONS: f64 = 3.0;

/// A figure over the typical steps of one profile.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub(super) mean_ns: f64,
    /// The part of the mean that is work on a device.
    pub(super) on_device_ns: f64,
    pub(super) variance: f64,
    pub(super) steps: usize,
}

/// What sets the noise of all figures of one comparison.
#[derive(Clone, Copy)]
pub(super) struct Noise {
    /// The whole job's earlier step.
    pub(super) step_ns: f64,
    /// The share by which the workers' compute deviates. It shows batches of uneven size even in a single step.
    pub(super) worker_deviation: f64,
}

/// Close to Student's t at 99.5%.
fn critical_t(steps: usize) -> f64 {
    DEVIATIONS + 12.0 / (steps as f64).powf(1.5)
}

impl Noise {
    pub(super) fn between_ns(self, before: Estimate, after: Estimate) -> f64 {
        let steps = before.steps.min(after.steps);
        let scatter_ns = if steps >= LEAST_STEPS {
            critical_t(steps) * (before.variance / before.steps as f64 + after.variance / after.steps as f64).sqrt()
        } else {
            pooled_scatter_ns(before, after).max(self.assumed_scatter_ns(before, after))
        };
        let drift_ns = DRIFT * before.mean_ns.max(after.mean_ns);
        scatter_ns.max(drift_ns).max(LEAST_SHARE_OF_STEP * self.step_ns)
    }

    fn assumed_scatter_ns(self, before: Estimate, after: Estimate) -> f64 {
        let variance_of_mean = |estimate: Estimate| {
            let other_ns = estimate.mean_ns - estimate.on_device_ns;
            let usual_ns = KERNEL_DEVIATION * estimate.on_device_ns + OTHER_DEVIATION * other_ns;
            usual_ns.max(self.worker_deviation * estimate.mean_ns).powi(2) / estimate.steps.max(1) as f64
        };
        DEVIATIONS * (variance_of_mean(before) + variance_of_mean(after)).sqrt()
    }
}

/// The steps of both profiles are taken to vary alike, so that one with many steps speaks for one with few.
fn pooled_scatter_ns(before: Estimate, after: Estimate) -> f64 {
    let [before_freedom, after_freedom] = [before, after].map(|estimate| estimate.steps.saturating_sub(1));
    let freedom = before_freedom + after_freedom;
    let squares = before.variance * before_freedom as f64 + after.variance * after_freedom as f64;
    let variance = squares / freedom.max(1) as f64;
    let weight = 1.0 / before.steps.max(1) as f64 + 1.0 / after.steps.max(1) as f64;
    critical_t((freedom + 1).max(LEAST_STEPS)) * (variance * weight).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEADY: Noise = Noise { step_ns: 1000.0, worker_deviation: 0.0 };
    const ONE_ON_A_CPU: Estimate = Estimate { mean_ns: 1000.0, on_device_ns: 0.0, variance: 0.0, steps: 1 };
    const ONE_ON_A_DEVICE: Estimate = Estimate { on_device_ns: 1000.0, ..ONE_ON_A_CPU };

    #[test]
    fn steady_steps_leave_only_the_drift_between_runs() {
        let three = Estimate { steps: 3, ..ONE_ON_A_CPU };
        assert_eq!(STEADY.between_ns(three, three).round(), 20.0);
    }

    #[test]
    fn single_steps_show_a_smaller_change_on_a_device_than_on_a_cpu() {
        assert_eq!(STEADY.between_ns(ONE_ON_A_DEVICE, ONE_ON_A_DEVICE).round(), 64.0);
        assert_eq!(STEADY.between_ns(ONE_ON_A_CPU, ONE_ON_A_CPU).round(), 255.0);
    }

    #[test]
    fn uneven_workers_or_the_other_profiles_steps_raise_the_noise_of_a_single_step() {
        let uneven = Noise { worker_deviation: 0.1, ..STEADY };
        assert_eq!(uneven.between_ns(ONE_ON_A_DEVICE, ONE_ON_A_DEVICE).round(), 424.0);
        let many = Estimate { variance: 100.0 * 100.0, steps: 16, ..ONE_ON_A_DEVICE };
        assert_eq!(STEADY.between_ns(many, ONE_ON_A_DEVICE).round(), 329.0);
    }
}
