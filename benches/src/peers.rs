//! Programs under the shim, beside the same programs on Linux, on VPP or on another build.

use std::path::Path;

use clap::ValueEnum;
use fastsock_compare::Comparison;
use fastsock_tests::build_folder;
use tempfile::NamedTempFile;

use crate::sides::{Choices, LINUX, RunPlan, lab, temporary_toml, two_hosts};
use crate::workloads::Workload;
use crate::{plot, row};

const VPP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/stands/vpp.toml");

/// A row for the lab on default settings, beside Linux or the other build.
pub(crate) fn usual_row(workload: Workload, plan: RunPlan, choices: &Choices) -> String {
    let on_lab = |build| stand(build, "auto", &lab(), choices);
    let (other, ours) = (choices.against.as_deref().map(on_lab), on_lab(build_folder()));
    let theirs = other.as_ref().map_or(LINUX.as_ref(), NamedTempFile::path);
    let comparison = plan.compare([theirs, ours.path()], &workload.options(), &[]);
    let (unit, size) = workload.unit();
    row::beside_peer(&format!("{}, {unit}", workload.name()), &comparison, size)
}

/// Returns the table of ratios to VPP, all over memif, and draws them into `picture`.
pub(crate) fn beside_vpp(plan: RunPlan, choices: &Choices, picture: &Path) -> String {
    let memif = |number, role, folder| {
        let socket = format!("socket=$WORK/{folder}/cable.sock,socket-abstract=no");
        format!("device = 'net_memif{number},role={role},{socket},rsize=11'")
    };
    let hosts = two_hosts([&memif(0, "server", "."), &memif(1, "client", "again")]);
    let (mut rows, mut groups) = (Vec::new(), Vec::new());
    for &workload in choices.workloads_or(Workload::value_variants()) {
        let fifo = format!("VPP_FIFO={}", workload.vpp_fifo());
        let ratios = choices.engines.iter().map(|engine| {
            let ours = stand(build_folder(), engine, &hosts, choices);
            match plan.try_compare([VPP.as_ref(), ours.path()], &workload.options(), &[&fifo]) {
                Ok(comparison) => {
                    rows.push(engine_row(workload, engine, &comparison));
                    advantages(&comparison)
                }
                // VPP's shim does not run every program, and that must not lose the other rows.
                Err(error)
                    if error.contains(&format!("measure {VPP}: the client"))
                        || error.contains(&format!("measure {VPP}: the server")) =>
                {
                    eprintln!("{error}");
                    rows.push(format!(
                        "| {}, {engine} | | It failed under VPP | |",
                        workload.name()
                    ));
                    Vec::new()
                }
                Err(error) => panic!("{error}"),
            }
        });
        groups.push((workload.name(), ratios.collect()));
    }
    plot::draw(picture, "Times as fast as VPP", &choices.engines, &groups)
        .expect("the plot can be written");
    row::table(&row::columns("VPP"), rows)
}

/// The lab, beside Linux with its offloads on.
pub(crate) fn beside_offloads(plan: RunPlan, choices: &Choices) -> String {
    let rows = choices.workloads_or(&[Workload::Bulk]).iter().flat_map(|&workload| {
        choices.engines.iter().map(move |engine| {
            let ours = stand(build_folder(), engine, &lab(), choices);
            let sides = [LINUX.as_ref(), ours.path()];
            engine_row(
                workload,
                engine,
                &plan.compare(sides, &workload.options(), &["OFFLOADS=on"]),
            )
        })
    });
    row::table(&row::columns("Linux with offloads"), rows)
}

fn engine_row(workload: Workload, engine: &str, comparison: &Comparison) -> String {
    let (unit, size) = workload.unit();
    row::beside_peer(&format!("{}, {engine}, {unit}", workload.name()), comparison, size)
}

/// A stand file for a daemon with these hosts, and both programs on CPU 1.
fn stand(build: &Path, engine: &str, hosts: &str, choices: &Choices) -> NamedTempFile {
    let fastsock = format!("'{}'", build.join("fastsock").display());
    let run = match choices.mixed {
        // A socket that stays in the kernel then has no route, and cannot pass for the stack's.
        true => format!("unshare --map-current-user --net {fastsock} run"),
        false => format!("{fastsock} run --strict"),
    };
    // One process holds both ends of a memif's socket, and needs a name for each.
    temporary_toml(&format!(
        "address = '198.18.0.2'
         client = '''taskset -c 1 {run} --host a --'''
         server = '''taskset -c 1 {run} --host b --'''
         setup = '''
         cd \"$WORK\"
         ln -s . again
         cat > fastsock.toml <<END\n{hosts}[tcp]\nengine = '{engine}'\nEND
         {fastsock} up fastsock.toml'''
         teardown = '''{fastsock} down'''"
    ))
}

/// How many times better the new side did, in each round.
fn advantages(comparison: &Comparison) -> Vec<f64> {
    let power = if comparison.metric.lower_is_better { -1 } else { 1 };
    let rounds = comparison.old.runs.iter().zip(&comparison.new.runs);
    rounds.map(|(old, new)| (new.value / old.value).powi(power)).collect()
}
