//! Quantiles of a list of figures.

/// The value that is nearest to the quantile `share`, or NaN if there are no values.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let index = (values.len().saturating_sub(1) as f64 * share).round() as usize;
    values.get(index).copied().unwrap_or(f64::NAN)
}

/// The middle value, or the upper of the middle two. NaN if there are no values.
pub fn median(values: Vec<f64>) -> f64 {
    quantile(values, 0.5)
}
