//! Quantities as users type them, in configs and on the command line.

use std::time::Duration;

/// Parses a bit rate such as "10G", "2.5 Gbit/s" or "100Mbps". Prefixes are powers of ten.
pub fn bit_rate(text: &str) -> Option<f64> {
    // The unit is case-sensitive, because "MB/s" means bytes.
    let unit = ["bit/s", "bps", "b/s", "bit"].iter().find_map(|unit| text.strip_suffix(unit));
    scaled(unit.unwrap_or(text)).filter(|rate| (1e3..=1e13).contains(rate))
}

/// Parses a number with an optional k, M, G or T after it.
pub fn scaled(text: &str) -> Option<f64> {
    let (number, unit) = split(text)?;
    let power = ["", "k", "m", "g", "t"].iter().position(|it| unit.eq_ignore_ascii_case(it))?;
    Some(number * 1000f64.powi(power as i32))
}

/// Parses a whole number of bytes, such as "256K" or "4 MiB". Prefixes are powers of two.
pub fn bytes(text: &str) -> Option<u64> {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// Parses a time such as "5ms", "100 us" or "1.5s". A bare number other than 0 is in
/// `default_unit`, and is refused if there is none.
pub fn duration(text: &str, default_unit: Option<&str>) -> Option<Duration> {
    let (number, unit) = split(text)?;
    let unit =
        if unit.is_empty() { default_unit.or((number == 0.0).then_some("s"))? } else { unit };
    let seconds = match unit {
        "ns" => 1e-9,
        "us" | "µs" | "μs" => 1e-6,
        "ms" => 1e-3,
        "s" => 1.0,
        "min" => 60.0,
        "h" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number * seconds).ok()
}

/// Parses a percentage as a fraction: "0.1%" gives 0.001.
pub fn share(text: &str) -> Option<f64> {
    split(text).filter(|(number, unit)| *unit == "%" && *number <= 100.0).map(|it| it.0 / 100.0)
}

fn split(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let number = text[..digits].parse().ok().filter(|number: &f64| number.is_finite())?;
    Some((number, text[digits..].trim()))
}

#[test]
fn quantities_are_read_and_doubtful_ones_refused() {
    for text in ["2.5G", "2500 Mbit/s", "2.5gbit", "2500000kbps", "2500000000"] {
        assert_eq!(bit_rate(text), Some(2.5e9), "{text}");
    }
    for text in ["", "G", "10GB/s", "10GB", "1,5G", "-1G", "0", "10"] {
        assert_eq!(bit_rate(text), None, "{text}");
    }
    assert_eq!(duration("1.5 ms", None), Some(Duration::from_micros(1500)));
    assert_eq!([duration("5", None), duration("5", Some("s"))], [None, duration("5s", None)]);
    assert_eq!(["4194304", "4096k", " 4 MiB"].map(bytes), [Some(4 << 20); 3]);
    assert_eq!(["", "M", "1.5M", "1T", "99999999999G"].map(bytes), [None; 5]);
    assert_eq!(["50 %", "0.5", "101%"].map(share), [Some(0.5), None, None]);
}
