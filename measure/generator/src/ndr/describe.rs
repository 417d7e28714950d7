//! The report of a search.

use std::cmp::Ordering::Equal;

use fastsock_report::result::ResultFile;
use fastsock_report::{Audience, Block, Cell, Report, Section, Table};

use super::outcome::{Config, Goal, Limit, NdrResult, SizeResult, compare_load};
use super::plots;
use crate::results::figures::{self, CPU_COLUMNS, LATENCY_COLUMNS, RATE_COLUMNS, millions};
use crate::trials::{Shortfall, Trial};

pub fn describe(file: &ResultFile<NdrResult>) -> Report {
    let result = &file.body;
    let mut sections = vec![
        Section::new("Summary", summary(result)),
        Section::new("Plots", plots::all(result)),
        Section::new("Rates, loss, latency and CPU", details(result)),
        Section::new("Method", method(&result.config)),
        Section::provenance(&file.header),
    ];
    sections.extend(result.setup.sections());
    sections.extend(result.sizes.iter().map(|size| trials(size, &result.config)));
    Report { title: file.header.title.clone(), sections }
}

impl Limit {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Loss => "loss",
            Self::Backlog => "a growing queue",
            Self::Latency => "latency",
            Self::LineRate => "line rate",
            Self::GeneratorCpu => "generator's CPU",
            Self::GeneratorPort => "generator's port",
            Self::GeneratorReceiver => "generator's receiver",
            Self::Unknown => "not known",
        }
    }

    /// Completes "the generator was the limit: ".
    fn generator_cause(self) -> Option<&'static str> {
        match self {
            Self::GeneratorCpu => Some(figures::shortfall_cause(Shortfall::Cpu)),
            Self::GeneratorPort => Some(figures::shortfall_cause(Shortfall::Port)),
            Self::GeneratorReceiver => {
                Some("its own ports dropped frames that it did not read in time")
            }
            Self::Loss | Self::Backlog | Self::Latency | Self::LineRate | Self::Unknown => None,
        }
    }
}

impl Config {
    /// A trial's outcome in a few words.
    pub fn verdict(&self, trial: &Trial) -> String {
        match (self.failure(trial, 0.0), self.failure(trial, self.pdr)) {
            _ if trial.load_pps.is_none() => "maximum".to_owned(),
            (None, _) => "passes".to_owned(),
            (_, None) if trial.total.lost == 0 => "passes PDR: loss in warm-up".to_owned(),
            (_, None) => "passes PDR".to_owned(),
            (_, Some(limit)) => format!("fails: {}", limit.name()),
        }
    }
}

impl SizeResult {
    pub fn trial_of(&self, goal: &Goal) -> Option<&Trial> {
        self.trials.get(goal.trial?)
    }

    /// Each result's name, its trial, and its limit.
    fn rows(&self) -> [(&'static str, Option<&Trial>, Option<Limit>); 3] {
        [
            ("NDR", self.trial_of(&self.ndr), Some(self.ndr.limit)),
            ("PDR", self.trial_of(&self.pdr), Some(self.pdr.limit)),
            ("MRR", self.trials.first(), None),
        ]
    }

    /// For the NDR and the PDR: how many of the trials at that rate passed, such as "4 of 5".
    pub(crate) fn pass_counts(&self, config: &Config) -> [Cell; 2] {
        [(&self.ndr, 0.0), (&self.pdr, config.pdr)].map(|(goal, loss_percent)| {
            match config.count_passes(&self.trials, goal.lower_bound_pps, loss_percent) {
                [_, 0] => Cell::Empty,
                [passed, run] => format!("{passed} of {run}").into(),
            }
        })
    }

    fn is_dead(&self) -> bool {
        self.trials.iter().all(|trial| trial.total.received == 0)
    }
}

fn summary(result: &NdrResult) -> Vec<Block> {
    let row = |size: &SizeResult| {
        let [pps, l1, _, share] = figures::rate_cells(size.ndr.rate, result.setup.line_rate_bps);
        let (pdr, mrr) = (millions(size.pdr.rate.map(|it| it.pps)), millions(Some(size.mrr.pps)));
        let limit = match (size.ndr.limit.name(), size.pdr.limit.name()) {
            (ndr, pdr) if ndr == pdr => ndr.to_owned(),
            (ndr, pdr) => format!("{ndr}; PDR: {pdr}"),
        };
        let [ndr_trials, pdr_trials] = size.pass_counts(&result.config);
        vec![
            size.size.as_str().into(),
            pps,
            l1,
            share,
            ndr_trials,
            pdr,
            pdr_trials,
            mrr,
            limit.into(),
        ]
    };
    let columns = [
        "Size",
        "NDR Mpps",
        "L1 Gbit/s",
        "% of line",
        "NDR trials",
        "PDR Mpps",
        "PDR trials",
        "MRR Mpps",
        "Limited by",
    ];
    let ways = if result.config.bi_dir { "Both ways, added up" } else { "One way" };
    let ndr = match result.config.ndr_vote {
        true => "no loss in half of its trials or more",
        false => "no loss in any trial at or under it",
    };
    let key = format!(
        "{ways}. NDR: {ndr}. PDR: up to {}% lost in half of its trials or more. Trials: how \
         many at that rate passed. MRR: received under full load.",
        result.config.pdr
    );
    let table = Table::new(&columns, result.sizes.iter().map(row).collect());
    let blocks = [Block::Table(table), Block::Paragraph(key)];
    blocks.into_iter().chain(warnings(result).into_iter().map(Block::Warning)).collect()
}

fn warnings(result: &NdrResult) -> Vec<String> {
    // Each remark is made once, with the sizes that it concerns.
    let mut remarks: Vec<(String, Vec<&str>)> = Vec::new();
    for size in &result.sizes {
        for remark in remarks_on(size, &result.config) {
            match remarks.iter_mut().find(|(made, _)| *made == remark) {
                Some((_, sizes)) if sizes.last() == Some(&size.size.as_str()) => {}
                Some((_, sizes)) => sizes.push(&size.size),
                None => remarks.push((remark, vec![&size.size])),
            }
        }
    }
    let interrupted = "The search was interrupted, and has only the trials until then.";
    let remarks =
        remarks.iter().map(|(remark, sizes)| format!("At {}, {remark}.", sizes.join(", ")));
    result.interrupted.then(|| interrupted.to_owned()).into_iter().chain(remarks).collect()
}

fn remarks_on(size: &SizeResult, config: &Config) -> Vec<String> {
    let unrecognized =
        size.trials.iter().all(figures::has_unrecognized_frames).then_some(figures::UNRECOGNIZED);
    if size.is_dead() {
        let dead = "no frame came back: check the link, and the device's routes and MTU";
        return [dead].into_iter().chain(unrecognized).map(str::to_owned).collect();
    }
    let mut remarks = Vec::from_iter(unrecognized.map(str::to_owned));
    let is_outvoted = |it: &Trial| {
        it.total.lost > 0 && compare_load(it, size.ndr.lower_bound_pps).is_some_and(|it| it.is_le())
    };
    if size.trials.iter().any(is_outvoted) {
        remarks.push("a trial at or under the NDR lost frames, and was outvoted".into());
    }
    let over_ndr =
        size.trials.iter().filter(|it| compare_load(it, size.ndr.upper_bound_pps) == Some(Equal));
    if over_ndr.clone().any(Trial::has_loss) && over_ndr.clone().all(|it| it.total.lost == 0) {
        remarks.push("the load over the NDR lost frames only while a trial rose to it".into());
    }
    for (name, goal) in [("NDR", &size.ndr), ("PDR", &size.pdr)] {
        let fault = goal.limit.generator_cause();
        remarks.extend(
            fault.map(|it| {
                format!("the generator was the limit: {it}. The device may forward more")
            }),
        );
        if !goal.settled {
            remarks.push("the search ended before its bounds had met and been confirmed".into());
        } else if goal.rate.is_none() {
            remarks.push(format!("not even the lowest load passed as the {name}"));
        }
    }
    let just_above = size.trials.iter().filter(|it| it.load_pps == size.pdr.upper_bound_pps);
    let mut lossy = just_above.filter(|it| config.failure(it, config.pdr) == Some(Limit::Loss));
    if size.pdr.limit == Limit::Loss && lossy.all(|it| figures::doubt_about_loss(it).is_some()) {
        remarks
            .push("the generator was fully busy receiving, and may have lost frames itself".into());
    }
    if 2 * size.trials.iter().filter(|trial| trial.cpu_was_shared()).count() > size.trials.len() {
        remarks.push(figures::CPU_SHARED.into());
    }
    if size.trials.iter().any(|trial| trial.total.duplicates > 0) {
        remarks.push("frames came back more than once. Each counts once".into());
    }
    remarks
}

fn details(result: &NdrResult) -> Vec<Block> {
    let (mut rates, mut latencies, mut records) = (Vec::new(), Vec::new(), Vec::new());
    for size in &result.sizes {
        for (name, trial, limit) in size.rows() {
            let total = trial.map(|trial| &trial.total);
            let label: [Cell; 2] = [size.size.as_str().into(), name.into()];
            let rate = figures::rate_cells(total.map(|it| it.rx), result.setup.line_rate_bps);
            let loss = total.map_or(Cell::Empty, |it| figures::loss_cell(it.loss_percent));
            let limit = limit.map_or(Cell::Empty, |limit| limit.name().into());
            let row = [&label[..], &rate, &[loss], &figures::cpu_cells(trial), &[limit]].concat();
            let latency = total.and_then(|it| it.latency.as_ref());
            let times = figures::latency_cells(latency);
            latencies.extend(latency.map(|_| [&label[..], &times].concat()));
            records.push([&row[..], &times].concat());
            rates.push(row);
        }
    }
    let label = ["Size", "Result"];
    let columns = [&label[..], &RATE_COLUMNS, &["Loss %"], &CPU_COLUMNS, &["Limited by"]].concat();
    let tables = [
        Table::new(&columns, rates),
        Table::new(&[&label[..], &LATENCY_COLUMNS].concat(), latencies),
        Table::new(&[&columns[..], &LATENCY_COLUMNS].concat(), records)
            .meant_for(Audience::Programs),
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).map(Block::Table).collect()
}

fn method(config: &Config) -> Vec<Block> {
    let Config { pdr_error, q_full_resolution, iteration_duration, trials, .. } = config;
    let latency =
        config.max_latency.map(|most| format!(" A probe that takes over {most} µs fails it too."));
    let ndr = match config.ndr_vote {
        true => String::new(),
        false => format!(" The NDR gets all {trials}, and one lost frame at or under it fails it."),
    };
    let text = format!(
        "MLRsearch, to within {pdr_error}%. A load passes if {} of {trials} trials of \
         {iteration_duration} s do.{ndr} A trial fails if the generator needs over {q_full_resolution}% \
         more time to send its frames.{} Rates are those received. Sizes and L2 rates count the \
         FCS, and L1 rates the preamble and gap too. Latency is one way, timed in software. CPU is \
         the generator's time on frames, in percent of one core.",
        trials.div_ceil(2),
        latency.unwrap_or_default()
    );
    vec![Block::Paragraph(text)]
}

fn trials(size: &SizeResult, config: &Config) -> Section {
    let row = |trial: &Trial| {
        let total = &trial.total;
        let rates = [trial.load_pps, Some(total.tx.pps), Some(total.rx.pps)].map(millions);
        let counts = [total.unsent, total.reordered, total.duplicates, total.lost].map(Cell::count);
        let outcome = [figures::loss_cell(total.loss_percent), config.verdict(trial).into()];
        [&[Cell::Number(trial.seconds, 2)], &rates[..], &counts, &outcome].concat()
    };
    let rates = ["Seconds", "Asked Mpps", "Sent Mpps", "Received Mpps"];
    let counts = ["Unsent", "Reordered", "Duplicates", "Lost", "Loss %", "Verdict"];
    let table = Table::new(&[&rates[..], &counts].concat(), size.trials.iter().map(row).collect());
    Section::detail(
        format!("Trials at {}", size.size),
        vec![Block::Table(table), plots::of_search(size)],
    )
}
