//! Our own results, as sides and as what a run prints.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::comparison::{Comparison, KIND};
use super::explain::names::rate_of;
use super::facts::{config_facts, machine_facts};
use super::sample::{Interval, Metric, Run, Sample};
use super::workload::Workload;
use crate::result::ResultFile;
use crate::{ndr, run};

pub fn is_ours(text: &str) -> bool {
    text.contains("\"format_version\"")
}

/// The runs of every result in `text`, with the workload that would repeat them, if that is known.
pub fn read(text: &str) -> Result<(Sample, Option<Workload>)> {
    let mut results = ResultFile::parse_all(text)?.into_iter().map(read_one);
    let (mut sample, workload) = results.next().expect("a text with no result is refused")?;
    for result in results {
        sample.extend(result?.0).context("it mixes tests: give each kind a file of its own")?;
    }
    Ok((sample, workload))
}

fn read_one(file: ResultFile) -> Result<(Sample, Option<Workload>)> {
    let (mut sample, workload) = match file.header.kind.as_str() {
        // It stands for its new side, so that today's result is tomorrow's baseline.
        KIND => {
            let Comparison { metric, new, workload, .. } = file.decode()?.body;
            (Sample { metric, runs: new.runs, facts: new.facts, warnings: Vec::new() }, workload)
        }
        run::KIND => (described(generated(&file.body), &file)?, None),
        ndr::KIND => (described(searched(&file.body), &file)?, None),
        kind => {
            bail!("a {kind:?} result has no figure to compare: give one of compare, gen or ndr")
        }
    };
    let is_sound = |run: &Run| (0.0..1e30).contains(&run.value);
    ensure!(!sample.runs.is_empty() && sample.runs.iter().all(is_sound), "its runs are damaged");
    for run in &mut sample.runs {
        run.intervals.retain(|it| it.seconds() > 0.0 && (0.0..1e30).contains(&it.value));
    }
    Ok((sample, workload))
}

/// What came back to `fastsock gen`.
fn generated(result: &Value) -> Option<Sample> {
    let trial = &result["trial"];
    let mut run = Run::of(trial["total"]["rx"]["pps"].as_f64()?);
    let mut start = 0.0;
    for sample in result["samples"].as_array()? {
        let (end, value) = (sample["seconds"].as_f64()?, sample["rx"]["pps"].as_f64()?);
        run.intervals.push(Interval { start, end, value });
        start = end;
    }
    let seconds = trial["seconds"].as_f64().filter(|seconds| *seconds > 0.0)?;
    for (name, count) in result["setup"]["device"]["drops"].as_object()? {
        run.counters.insert(rate_of(name), count.as_f64()? / seconds);
    }
    let mut sample = Sample::new(Metric::rate("the receive rate", "pps"), run);
    sample.note("test: frame size", result["size"].as_str()?);
    if trial["generator_limit"] == "cpu" {
        sample.warn("the generator could send no faster, so the device may do more");
    }
    Some(sample)
}

/// The partial-drop rate, since one rare pause decides the no-drop rate.
fn searched(result: &Value) -> Option<Sample> {
    let (first, others) = result["sizes"].as_array()?.split_first()?;
    let run = Run::of(first["pdr"]["rate"]["pps"].as_f64()?);
    let mut sample = Sample::new(Metric::rate("the partial-drop rate", "pps"), run);
    sample.note("test: frame size", first["size"].as_str()?);
    if !others.is_empty() {
        sample.warn("only the first frame size is compared");
    }
    Some(sample)
}

fn described(sample: Option<Sample>, file: &ResultFile) -> Result<Sample> {
    let mut sample = sample.context("it holds no rate: measure again")?;
    let config = file.body["setup"]["config"].as_str().and_then(|text| text.parse().ok());
    sample.facts.extend(config.iter().flat_map(config_facts));
    sample.facts.extend(machine_facts(&file.header.machine));
    sample.note("build: fastsock", &file.header.machine.fastsock);
    sample.note("build: type", &file.header.machine.build);
    if file.body["interrupted"] == true {
        sample.warn("the measurement was interrupted");
    }
    Ok(sample)
}

#[test]
fn results_appended_to_one_file_are_its_runs() {
    use serde_json::json;

    let result =
        |kind, body| ResultFile { header: crate::result::Header::new(kind, ""), body }.to_json();
    let search =
        |pps| result("ndr", json!({"sizes": [{"size": "64", "pdr": {"rate": {"pps": pps}}}]}));
    let (sample, _) = read(&[1e6, 2e6, 3e6].map(search).concat()).unwrap();
    assert_eq!(sample.runs, [1e6, 2e6, 3e6].map(Run::of));

    let trial = json!({"seconds": 1, "total": {"rx": {"pps": 1e6}}});
    let setup = json!({"device": {"drops": {}}});
    let run = result("gen", json!({"size": "64", "trial": trial, "samples": [], "setup": setup}));
    assert!(read(&(search(1e6) + &run)).unwrap_err().to_string().contains("it mixes tests"));
}
