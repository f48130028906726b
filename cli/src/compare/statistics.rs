//! Whether two sets of measurements differ by more than their noise.

use serde::Serialize;

/// A smaller change is no news, however certain: the order of runs or the size of the environment can make one.
const LEAST_CHANGE: f64 = 0.01;
/// Student's t for a two-sided interval of 99%, by degrees of freedom from 1. The last also serves for any more.
const T_99: [f64; 30] = [
    63.657, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250, 3.169, 3.106, 3.055, 3.012, 2.977, 2.947, 2.921,
    2.898, 2.878, 2.861, 2.845, 2.831, 2.819, 2.807, 2.797, 2.787, 2.779, 2.771, 2.763, 2.756, 2.750,
];

#[derive(Serialize)]
pub struct Sample {
    pub mean: f64,
    /// `None` for a single value.
    pub standard_deviation: Option<f64>,
    pub min: f64,
    pub max: f64,
    pub values: Vec<f64>,
}

impl Sample {
    /// There is at least one value.
    pub fn new(values: Vec<f64>) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let [min, max] = [f64::min, f64::max].map(|pick| values.iter().copied().fold(values[0], pick));
        Self { mean, standard_deviation: (count > 1.0).then(|| (squares / (count - 1.0)).sqrt()), min, max, values }
    }

    /// The variance of the mean, and its degrees of freedom.
    fn uncertainty(&self) -> Option<(f64, f64)> {
        let count = self.values.len() as f64;
        Some((self.standard_deviation?.powi(2) / count, count - 1.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Lower,
    Higher,
    WithinNoise,
}

/// From stock to Ferry, as shares of stock's mean.
#[derive(Serialize)]
pub struct Change {
    pub direction: Direction,
    pub relative: f64,
    /// Half the width of Welch's 99% interval. `None` with a single run.
    pub margin: Option<f64>,
}

impl Change {
    pub fn between(stock: &Sample, ferry: &Sample) -> Self {
        let relative = (ferry.mean - stock.mean) / stock.mean;
        let margin = stock.uncertainty().zip(ferry.uncertainty()).map(|((first, m), (second, n))| {
            // Welch and Satterthwaite's degrees of freedom. Rounding them down widens the interval.
            let degrees = (first + second).powi(2) / (first.powi(2) / m + second.powi(2) / n);
            let row = ((degrees + 1e-9) as usize).clamp(1, T_99.len());
            T_99[row - 1] * (first + second).sqrt() / stock.mean
        });
        let direction = match margin.is_some_and(|margin| relative.abs() > margin.max(LEAST_CHANGE)) {
            true if relative < 0.0 => Direction::Lower,
            true => Direction::Higher,
            false => Direction::WithinNoise,
        };
        Self { direction, relative, margin }
    }
}

#[cfg(test)]
mod tests {
    use super::Direction::*;
    use super::*;

    fn change(stock: &[f64], ferry: &[f64]) -> Change {
        Change::between(&Sample::new(stock.to_vec()), &Sample::new(ferry.to_vec()))
    }

    #[test]
    fn a_sample_has_the_unbiased_deviation() {
        let sample = Sample::new(vec![4.0, 1.0, 7.0]);
        assert_eq!((sample.mean, sample.standard_deviation, sample.min, sample.max), (4.0, Some(3.0), 1.0, 7.0));
    }

    #[test]
    fn the_margin_is_welchs() {
        // The means have variances of 1/3 and 4/3, which gives 2.94 degrees of freedom.
        let unequal = change(&[9.0, 10.0, 11.0], &[3.0, 5.0, 7.0]);
        assert!((unequal.margin.unwrap() - 9.925 * (5f64 / 3.0).sqrt() / 10.0).abs() < 1e-12);
        assert_eq!((unequal.relative, unequal.direction), (-0.5, WithinNoise));
        // Equal variances give all four.
        let equal = change(&[9.0, 10.0, 11.0], &[4.0, 5.0, 6.0]);
        assert!((equal.margin.unwrap() - 4.604 * (2f64 / 3.0).sqrt() / 10.0).abs() < 1e-12);
        assert_eq!(equal.direction, Lower);
    }

    #[test]
    fn a_loss_is_told_as_a_gain_is() {
        assert_eq!(change(&[4.0, 5.0, 6.0], &[9.0, 10.0, 11.0]).direction, Higher);
    }

    #[test]
    fn one_slow_run_of_stocks_is_no_gain() {
        assert_eq!(change(&[1.0, 1.01, 0.99, 1.0, 9.0], &[0.98, 0.97, 0.98, 0.97, 0.98]).direction, WithinNoise);
    }

    #[test]
    fn a_certain_change_counts_only_above_one_percent() {
        assert_eq!(change(&[1000.0; 3], &[991.0; 3]).direction, WithinNoise);
        assert_eq!(change(&[1000.0; 3], &[989.0; 3]).direction, Lower);
    }

    #[test]
    fn a_single_run_shows_nothing() {
        let single = change(&[10.0], &[1.0]);
        assert_eq!((single.direction, single.margin), (WithinNoise, None));
    }

    #[test]
    fn equal_sides_are_told_apart_at_most_once_in_a_hundred_times() {
        let mut random = fastrand::Rng::with_seed(1);
        for runs in [2, 3, 5, 40] {
            let mut sample = || -> Vec<f64> { (0..runs).map(|_| (0..12).map(|_| random.f64()).sum()).collect() };
            let false_claims = (0..10_000).filter(|_| change(&sample(), &sample()).direction != WithinNoise).count();
            assert!(false_claims <= 100, "{false_claims} with {runs} runs");
        }
    }
}
